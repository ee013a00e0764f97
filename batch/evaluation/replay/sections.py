"""The tables and plots of the replay report."""

from math import isnan

import numpy as np

from daypart.batch.evaluation.metrics import LAMBDAS, build_metric_columns
from daypart.batch.evaluation.replay.comparison import (
    ALL,
    BASELINE,
    CENTROIDS,
    CONDITION,
    FAMILIAR,
    NEW,
    SCORERS,
    SESSION,
    TRACKS,
    Comparison,
    Split,
)
from daypart.batch.reporting import BarPlot, Cell, Column, Estimate, LinePlot, Section, Table
from daypart.ranking.context import CLOCK_CONDITIONS
from daypart.schemas.epoch import DAY_MS, to_datetime

_VALUE_ORDER = ["start", "middle", "repeat", *(v for vs in CLOCK_CONDITIONS.values() for v in vs)]


def build_sections(comparison: Comparison) -> list[Section]:
    """Build the sections on scorers, splits, periods and, with audio features, λ."""
    columns = build_metric_columns(comparison.k) | {
        "gain": Column("× upstream", ".2f", "high"),
        "lambda": Column("λ", "g"),
        "coverage_percent": Column("Coverage", ".1f", unit="%"),
        "repeat_percent": Column("Repeats", ".1f", unit="%"),
        "novelty_bits": Column("Novelty", ".1f"),
        "artist_diversity_percent": Column("Artist diversity", ".1f", unit="%"),
        "familiar_gain": Column("Familiar music", ".2f", "high", "×"),
        "new_gain": Column("New music", ".2f", "high", "×"),
    }
    builders = [_build_scorer_section, _build_split_section, _build_period_section]
    if comparison.baseline:
        builders.insert(1, _build_weights_section)
    if comparison.has_centroids:
        builders.append(_build_lambda_section)
    return [build_section(comparison, columns) for build_section in builders]


def _build_scorer_section(comparison: Comparison, columns: dict[str, Column]) -> Section:
    summary: list[dict[str, Cell]] = []
    details: list[dict[str, Cell]] = []
    ndcgs, repeats = {}, {}
    for name, estimates in comparison.estimates[ALL].items():
        metrics = dict(estimates)
        ndcgs[name], gain = metrics.pop("ndcg"), metrics.pop("gain")
        exposure = comparison.exposures[name].compute_metrics()
        repeats[name] = exposure["repeat_percent"]
        gains = {
            key: comparison.estimates[split][name]["gain"]
            for key, split in {"familiar_gain": FAMILIAR, "new_gain": NEW}.items()
            if split in comparison.splits
        }
        summary.append({"scorer": name, "ndcg": ndcgs[name], "gain": gain, **gains, **exposure})
        details.append({"scorer": name, **metrics})
    text = (
        f"Coverage is the share of all tracks that reach some top {comparison.k}. Repeats are its "
        "positions that go to a track that the listener has heard before. Novelty is how rarely "
        "its tracks are played, in bits: one more bit is half as often. Artist diversity is its "
        "distinct artists per position."
    )
    if comparison.has_centroids:
        text += f" The centroid scorers use λ = {comparison.similarity_weight:g}."
    tables = [
        Table("scorers", summary, columns),
        Table("metrics", details, columns, "Other metrics", detail=True),
    ]
    plots = [
        BarPlot(columns["ndcg"].label, ndcgs, baseline=("upstream", ndcgs["upstream"].value)),
        BarPlot(f"Repeats in the top {comparison.k}", repeats, "% of positions", ".1f"),
    ]
    return Section("Scorers", text, tables, plots)


def _build_weights_section(comparison: Comparison, columns: dict[str, Column]) -> Section:
    rows: list[dict[str, Cell]] = [
        {
            "music": music,
            "requests": int(comparison.splits[split].requests.sum()),
            "baseline": comparison.estimates[split][BASELINE]["ndcg"],
            "weights": comparison.estimates[split]["blend"]["ndcg"],
            "ratio": comparison.estimate_weights_gain(split),
        }
        for music, split in {"all": ALL, "familiar": FAMILIAR, "new": NEW}.items()
        if split in comparison.splits
    ]
    text = f"{columns['ndcg'].label} of blend with each set of weights, on the same requests."
    table = Table("weights", rows, {"ratio": Column("× baseline", ".3f")})
    return Section("The two sets of weights", text, [table])


def _build_split_section(comparison: Comparison, columns: dict[str, Column]) -> Section:
    summary: list[dict[str, Cell]] = []
    details: list[dict[str, Cell]] = []
    gains: dict[str, dict[str, Estimate]] = {"condition": {}, "session and track": {}}
    for split in sorted(comparison.splits.keys() - {ALL}, key=_get_sort_key):
        name, value = split[0].removeprefix(CONDITION), split[1]
        estimates, requests = comparison.estimates[split], comparison.splits[split].requests.sum()
        row: dict[str, Cell] = {"split": name, "value": value, "requests": int(requests)}
        ndcgs = {key: estimates[key]["ndcg"].value for key in estimates if "," not in key}
        summary.append({**row, **ndcgs, "gain": (gain := estimates["blend"]["gain"])})
        details += [{**row, "scorer": key, **estimates[key]} for key in estimates]
        bars = gains["condition" if split[0].startswith(CONDITION) else "session and track"]
        if len(bars) < 16 and not isnan(gain.value):
            bars[value if split[0] == TRACKS else f"{name} {value}"] = gain
    scorers = {name: Column(name) for name in SCORERS} | {"gain": Column("blend × upstream", ".2f")}
    return Section(
        "Where the gain comes from",
        f"NDCG@{comparison.k} by condition and by session position, and then with only the "
        "repeats, or only the tracks that the listener had never played, counted as relevant.",
        [
            Table("splits", summary, scorers),
            Table("split_metrics", details, columns, "Every metric by split", detail=True),
        ],
        [
            BarPlot(f"Blend's gain by {title}", bars, "× upstream", ".2f", ("upstream", 1))
            for title, bars in gains.items()
            if bars
        ],
    )


def _build_period_section(comparison: Comparison, columns: dict[str, Column]) -> Section:
    time_format = "%Y-%m-%d" if comparison.period_ms >= DAY_MS else "%Y-%m-%d %H:%M"
    periods = np.flatnonzero(comparison.periods[:, 0])
    starts_ms = comparison.first_request_ms + periods * comparison.period_ms
    starts = [to_datetime(time_ms).strftime(time_format) for time_ms in starts_ms.tolist()]
    requests, *sums = comparison.periods[periods].T
    names = [
        name for name in comparison.estimates[ALL] if name in {"upstream", "personal", "blend"}
    ]
    means = {name: (sums[SCORERS.index(name)] / requests).tolist() for name in names}
    rows: list[dict[str, Cell]] = [
        {"from": start, "requests": int(requests[i]), **{name: means[name][i] for name in names}}
        for i, start in enumerate(starts)
    ]
    table = Table("periods", rows, {name: Column(name) for name in names}, "Each period", True)
    plots = [
        LinePlot(columns["ndcg"].label, starts, means),
        LinePlot("Scored requests", starts, {"in each period": requests.tolist()}),
    ]
    return Section("Over time", "", [table], plots)


def _build_lambda_section(comparison: Comparison, columns: dict[str, Column]) -> Section:
    means, label = comparison.grid / comparison.scored_count, columns["ndcg"].label
    curves = list(zip(CENTROIDS, means.tolist(), strict=True))
    rows = [{"lambda": x} | {name: ys[i] for name, ys in curves} for i, x in enumerate(LAMBDAS)]
    columns = columns | {name: Column(name, best="high") for name in CENTROIDS}
    upstream = "upstream", comparison.estimates[ALL]["upstream"]["ndcg"].value
    plots = [
        LinePlot("Similar tracks first", LAMBDAS, dict(curves[:2]), "λ", label, upstream),
        LinePlot("The opposite", LAMBDAS, dict(curves[2:]), "λ", label, upstream),
    ]
    text = f"{label} from λ = 0 (upstream score only) to 1 (audio similarity only)."
    return Section("The centroid's weight", text, [Table("lambda", rows, columns)], plots)


def _get_sort_key(split: Split) -> tuple[str, int, str]:
    name, value = split
    rank = _VALUE_ORDER.index(value) if value in _VALUE_ORDER else len(_VALUE_ORDER)
    return {SESSION: "y", TRACKS: "z"}.get(name, name), rank, value
