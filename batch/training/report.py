"""The report of a fit."""

import json
from importlib.resources import files
from typing import NamedTuple

from daypart.batch.evaluation.metrics import Bootstrap
from daypart.batch.evaluation.replay import ReplayLog
from daypart.batch.reporting import BarPlot, Cell, Column, Estimate, Report, Section, Table
from daypart.batch.training.examples import NDCG_CUTOFF
from daypart.ranking.arrays import Floats
from daypart.ranking.signals.compute import LINEAR_NAMES
from daypart.ranking.weights import Weights
from daypart.schemas.epoch import to_datetime


class FitOutcome(NamedTuple):
    weights: Weights
    beats_upstream: bool
    uses_features: bool  # whether the catalogue's features and an attached model have any weight
    reorders_unheard: bool  # whether they have any for never-played tracks
    list_count: int
    split_ms: int  # the start of the validation period
    bootstrap: Bootstrap
    ndcgs: dict[str, Floats]  # of `upstream`, `shipped`, `fitted` and any `baseline`, by request
    unheard_gain: Estimate
    baseline_until: int | None  # the baseline's `fitted_until`


def build_fit_report(log: ReplayLog, outcome: FitOutcome) -> Report:
    """Build the tables of validation NDCG and of linear weights."""
    bootstrap, upstream = outcome.bootstrap, outcome.ndcgs["upstream"]
    means = {name: bootstrap.estimate_mean(values) for name, values in outcome.ndcgs.items()}
    facts: dict[str, Cell] = {
        "events": len(log.events),
        "requests": len(log.requests),
        "lists_learned_from": outcome.list_count,
        "validated_from": to_datetime(outcome.split_ms).isoformat(timespec="seconds"),
        "validated_requests": len(upstream),
        "kept": "fitted" if outcome.beats_upstream else "upstream",
        "reorders_never_played": outcome.beats_upstream and outcome.reorders_unheard,
        "model_attached": outcome.weights.model is not None,
        "weights_version": outcome.weights.version,
        "uses_features": outcome.beats_upstream and outcome.uses_features,
        "tracks_learned": len(outcome.weights.statistics.tracks.keys) - 1,
        "artists_learned": len(outcome.weights.statistics.artists.keys) - 1,
        "fitted_ndcg": means["fitted"].value,
    }
    if "baseline" in means:
        gain = bootstrap.estimate_mean(outcome.ndcgs["fitted"] - outcome.ndcgs["baseline"])
        facts |= {
            "baseline_ndcg": means["baseline"].value,
            "baseline_gain": gain.value,
            "baseline_gain_low": gain.low,
            "baseline_gain_high": gain.high,
            "baseline_saw_validation": (outcome.baseline_until or 0) >= outcome.split_ms,
        }
    ratios = {name: bootstrap.estimate_ratio(outcome.ndcgs[name], upstream) for name in means}
    scorers = Table(
        "validation",
        [{"scorer": name, "ndcg": means[name], "ratio": ratios[name]} for name in means],
        {
            "ndcg": Column(f"NDCG@{NDCG_CUTOFF}", best="high"),
            "ratio": Column("To upstream", ".2f", unit="×"),
        },
    )
    rows = zip(LINEAR_NAMES, outcome.weights.network.linear.tolist(), strict=True)
    linear = Table(
        "linear_weights",
        [{"signal": name, "never_played": new, "heard": heard} for name, (new, heard) in rows],
        {"signal": Column("Signal", glosses=_load_signal_glosses())},
    )
    sections = [
        Section("Validation", tables=[scorers], plots=[BarPlot(f"NDCG@{NDCG_CUTOFF}", means)]),
        Section("Linear weights", _format_unheard_gain(outcome), [linear]),
    ]
    return Report("Fit", _format_summary(outcome, means), facts, sections=sections)


def _load_signal_glosses() -> dict[str, str]:
    """Load the description of each linear signal. The file is a link to the dashboard's."""
    glossary = json.loads((files("daypart.batch.reporting") / "glossary.json").read_bytes())
    entries = {name: entry for group in glossary.values() for name, entry in group.items()}
    return {name: entries[name][1] for name in LINEAR_NAMES}


def _format_summary(outcome: FitOutcome, means: dict[str, Estimate]) -> str:
    fitted, upstream, shipped = (means[name].value for name in ("fitted", "upstream", "shipped"))
    comparison = (
        f"the upstream order in validation: NDCG@{NDCG_CUTOFF} {fitted:.4f} against {upstream:.4f}"
    )
    if outcome.beats_upstream:
        summary = f"The fit beats {comparison}. It was then repeated on the whole log."
    else:
        relation = "loses to" if fitted < upstream else "only ties with"
        summary = f"The fit {relation} {comparison}. These weights keep the upstream order."
    if shipped > max(fitted, upstream):
        summary += (
            f" The shipped weights scored {shipped:.4f} there, so you may prefer to keep them."
        )
    return summary


def _format_unheard_gain(outcome: FitOutcome) -> str:
    gain = outcome.unheard_gain.value
    text = f"Among never-played tracks, audio features and model change NDCG by {gain:+.4f}."
    if outcome.beats_upstream and outcome.reorders_unheard:
        return f"{text} That is a clear gain, so they may reorder those tracks."
    return f"{text} They get no weight for those tracks."
