"""`daypart experiment report`, from the topics or from an export."""

from contextlib import ExitStack
from datetime import datetime
from math import inf
from pathlib import Path

from daypart.batch.evaluation.experiments.design import find_design
from daypart.batch.evaluation.experiments.log import ExportedLog
from daypart.batch.evaluation.experiments.ndcg import build_ndcg_section
from daypart.batch.evaluation.experiments.outcomes import METRICS, collect_outcomes
from daypart.batch.evaluation.experiments.report import build_report
from daypart.batch.evaluation.replay.times import parse_time_ms
from daypart.batch.reporting import Report
from daypart.schemas.errors import DaypartError
from daypart.schemas.settings import Settings


def report_experiment(
    export_directory: Path | str | None = None,
    *,
    name: str | None = None,
    control: str | None = None,
    metric: str = "play_rate",
    since: datetime | str | int | None = None,
    window_minutes: float = 60,
    settings: Settings | None = None,
) -> Report:
    """Compare the arms of the experiment `name` with `control`, and decide by `metric`.

    It reads `export_directory`, or else the topics. An event without a `request_id` joins a list
    of the `window_minutes` before it. Lists before `since` are ignored.
    """
    settings = settings or Settings()
    if metric not in METRICS:
        raise DaypartError(f"the metric {metric!r} is not one of {', '.join(METRICS)}")
    if not window_minutes > 0:
        raise DaypartError("window minutes must be above 0")
    since_ms = -inf if since is None else parse_time_ms(since)
    with ExitStack() as stack:
        if export_directory is None:
            from daypart.api.export import open_temporary_export

            export_directory, _ = stack.enter_context(open_temporary_export(settings))
        log = ExportedLog(Path(export_directory), since_ms)
        design = find_design(log, settings, name, control)
        outcomes = collect_outcomes(log, design, window_minutes * 60_000)
        return build_report(design, outcomes, metric, build_ndcg_section(log, design))
