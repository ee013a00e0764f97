"""`daypart retrain`: fit on the retained topics, and publish only a clear gain."""

import asyncio
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq

from daypart.api.export import open_temporary_export
from daypart.api.fitting import fit
from daypart.batch.files import ReadOptions
from daypart.batch.files.export_format import EVENTS_FILE, SERVED_FILE, TRACKS_FILE
from daypart.batch.reporting import Cell, Estimate, Report
from daypart.batch.reporting.content import get_point_value
from daypart.schemas.epoch import get_now_ms
from daypart.schemas.errors import DaypartError
from daypart.schemas.settings import Settings
from daypart.schemas.surfaces import Surface
from daypart.stream.admin.weights import load_live_weights, publish_weights

# Workers accepted every message, so a file's plausibility checks must not stop the job.
_READ_OPTIONS = ReadOptions(skip_bad_rows=True, trust_units=True)


def retrain(settings: Settings | None = None, *, seed: int = 0, dry_run: bool = False) -> Report:
    """Fit on the retained topics, and publish the weights if they clearly beat the live ones.

    The report is `fit`'s, with the facts `has_gain`, `published` and `baseline_version`.
    """
    settings = settings or Settings()
    live_weights = asyncio.run(load_live_weights(settings))
    with open_temporary_export(settings) as (directory, counts):
        if not counts.events:
            raise DaypartError("there is nothing to fit on: the topics hold no events")
        weights, report = fit(
            directory / EVENTS_FILE,
            directory / TRACKS_FILE if counts.tracks else None,
            directory / SERVED_FILE if counts.served else None,
            until=get_now_ms(),  # a future timestamp would move the validation
            baseline=live_weights,
            seed=seed,
            settings=_add_removed_surfaces(settings, directory / SERVED_FILE),
            options=_READ_OPTIONS,
        )
    reason = find_rejection_reason(report)
    is_published = reason is None and not dry_run
    if is_published:
        asyncio.run(publish_weights(settings, weights, live_weights.version))
    action = "Published" if is_published else "Would publish"
    verdict = f"Nothing published: {reason}" if reason else f"{action} weights {weights.version}"
    facts: dict[str, Cell] = {
        "has_gain": reason is None,
        "published": is_published,
        "baseline_version": live_weights.version,
    }
    text = f"{verdict}. {_format_comparison(report)}"
    return replace(report, title="Retrain", text=text, facts=facts | dict(report.facts))


def find_rejection_reason(report: Report) -> str | None:
    """Return why the weights of `fit`'s `report` must not replace its baseline, or None."""
    facts = report.facts
    if not get_point_value(facts["baseline_gain_low"]) > 0:
        if facts["baseline_saw_validation"]:
            return "too few lists are newer than the live weights' training data to compare fairly"
        return "the fit does not clearly beat the live weights"
    ratio = next(r["ratio"] for r in report.tables["validation"].rows if r["scorer"] == "fitted")
    if facts["kept"] != "fitted" or not (isinstance(ratio, Estimate) and ratio.low > 1):
        return "the fit beats the live weights, but does not clearly beat the upstream order"
    return None


def _format_comparison(report: Report) -> str:
    return (
        "On the {validated_requests:,} lists from {validated_from} on, NDCG@10 is "
        "{fitted_ndcg:.4f} for the fit and {baseline_ndcg:.4f} for the live weights: "
        "{baseline_gain:+.4f} [{baseline_gain_low:+.4f}, {baseline_gain_high:+.4f}]."
    ).format_map(report.facts)


def _add_removed_surfaces(settings: Settings, served_path: Path) -> Settings:
    """Give default rules to the logged surfaces that the configuration no longer has."""
    batches = pq.ParquetFile(served_path).iter_batches(columns=["surface"])
    names = {name for batch in batches for name in batch["surface"].unique().to_pylist() if name}
    surfaces = dict.fromkeys(names, Surface()) | dict(settings.surfaces)
    return settings.model_copy(update={"surfaces": surfaces})
