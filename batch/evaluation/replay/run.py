"""`daypart replay`: from files or DataFrames to a report and the re-ranked lists."""

from contextlib import ExitStack
from datetime import datetime
from math import inf
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from daypart.batch.evaluation.replay.batches import iterate_batches
from daypart.batch.evaluation.replay.comparison import Comparison
from daypart.batch.evaluation.replay.first_stage import FirstStage
from daypart.batch.evaluation.replay.log import open_log
from daypart.batch.evaluation.replay.relevance import Relevance
from daypart.batch.evaluation.replay.report import build_report
from daypart.batch.evaluation.replay.times import parse_time_ms
from daypart.batch.files import ReadOptions, Source, open_output
from daypart.batch.files.reading import DEFAULT_READ_OPTIONS
from daypart.batch.reporting import Report
from daypart.ranking.rerank import Reranking
from daypart.ranking.weights import Weights, load_shipped_weights
from daypart.schemas.errors import DaypartError, format_validation_error
from daypart.schemas.messages import RECOMMENDATION, ScorerName
from daypart.schemas.settings import RankingSettings

_EMPTY_REQUEST = {"request_id": 0, "user_id": 0, "candidates": []}


def replay(
    events: Source,
    tracks: Source | None = None,
    requests: Source | None = None,
    *,
    weights: Weights | Path | str | None = None,
    baseline_weights: Weights | Path | str | None = None,
    surface: str | None = None,
    since: datetime | str | int | None = None,
    k: int = 10,
    out: Path | str | None = None,
    scorer: ScorerName | None = None,
    similarity_weight: float | None = None,
    opposite: bool | None = None,
    settings: RankingSettings | None = None,
    options: ReadOptions = DEFAULT_READ_OPTIONS,
    relevance: Relevance | None = None,
    first_stage: FirstStage | None = None,
) -> Report:
    """Compare all scorers at rank `k` on the requests from `since` on.

    `out` receives each response as a line of JSON, in time order. `scorer`, `similarity_weight` (λ)
    and `opposite` override that field of every request. `surface` does so for the report too.
    `baseline_weights`, a directory or "shipped", are compared with `weights` on the same requests.
    """
    settings = settings or RankingSettings()
    fields = {"scorer": scorer, "lambda": similarity_weight, "opposite": opposite}
    overrides: Any = {name: value for name, value in fields.items() if value is not None}
    try:
        RECOMMENDATION.validate_python(_EMPTY_REQUEST | overrides)
    except ValidationError as error:
        raise DaypartError(format_validation_error(error)) from None
    if not 1 <= k <= 1_000:
        raise DaypartError("the rank k must be from 1 to 1,000")
    blend_weights = _resolve_weights(weights)
    baseline = None
    if baseline_weights is not None:
        baseline = _resolve_weights(None if baseline_weights == "shipped" else baseline_weights)
    pinned = {baseline.version: baseline} if baseline else None
    with ExitStack() as stack:
        inputs = events, tracks, requests, weights, baseline_weights
        file = None if out is None else stack.enter_context(open_output(out, inputs))
        log_context = open_log(
            events,
            tracks,
            requests,
            settings=settings,
            options=options,
            relevance=relevance,
            first_stage=first_stage,
            since=-inf if since is None else parse_time_ms(since),
            surface=surface,
        )
        log = stack.enter_context(log_context)
        report_lambda = overrides.get("lambda", settings.similarity_weight)
        comparison = Comparison(log, blend_weights, report_lambda, k, baseline)
        for batch in iterate_batches(log):
            comparison.add_batch(batch)
            if file is not None:
                for message in batch.lists.messages:
                    message.update(overrides)
                responses = Reranking(
                    log.spec, batch.lists, batch.tracks, blend_weights, pinned_weights=pinned
                ).encode_responses()
                file.write(b"".join(response.value + b"\n" for response in responses))
        return build_report(comparison, None if weights is None else blend_weights.fitted_until)


def _resolve_weights(weights: Weights | Path | str | None) -> Weights:
    """Return `weights`, load them from a directory, or default to the shipped ones."""
    if weights is None:
        return load_shipped_weights()
    if isinstance(weights, Weights):
        return weights
    from daypart.batch.training import load_weights  # deferred: it imports every model

    return load_weights(weights)
