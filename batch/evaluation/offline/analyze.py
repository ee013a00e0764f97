"""`daypart analyze`: how audio features differ between conditions (Gong et al. 2020, Section 3)."""

from collections.abc import Mapping, Sequence
from itertools import starmap
from math import comb
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtr

from daypart.batch.evaluation.offline.arguments import (
    get_source_name,
    read_track_features,
    split_names,
)
from daypart.batch.evaluation.offline.moments import merge_moments, read_moments
from daypart.batch.files import ReadOptions, Source
from daypart.batch.files.reading import DEFAULT_READ_OPTIONS
from daypart.batch.reporting import (
    BarPlot,
    Cell,
    Column,
    Headline,
    LinePlot,
    Plot,
    RadarPlot,
    Report,
    Section,
    Table,
)
from daypart.schemas.errors import DaypartError
from daypart.schemas.settings import RankingSettings

MAX_TESTS = 400_000
# Limits for plots and summary tables. The detail tables hold everything.
_FEATURES_SHOWN, _CONDITIONS_SHOWN, _PAIRS_SHOWN = 12, 8, 30
_MIN_RELATIVE_SD = 1e-12


def analyze(
    data: Source,
    by: str | Sequence[str] = (),
    *,
    tracks: Source | None = None,
    alpha: float = 0.05,
    settings: RankingSettings | None = None,
    options: ReadOptions = DEFAULT_READ_OPTIONS,
) -> Report:
    """Compare the features of labelled tracks, or of a log's plays, between conditions.

    `by` names the dimensions; by default, the time of day or the columns that look like labels.
    `tracks` gives the features where `data` has none.
    """
    if not 0 < alpha < 1:
        raise DaypartError("alpha must be between 0 and 1")
    settings = settings or RankingSettings()
    track_features = None if tracks is None else read_track_features(tracks, settings, options)
    moments = read_moments(data, split_names(by), track_features, settings, options)
    tests = _run_tests(moments, alpha)
    largest = tests.iloc[tests["d"].abs().argmax()]
    significant, tested = int(tests["significant"].sum()), int(tests["t"].count())
    label = f"{largest['feature']}, {largest['first']} against {largest['second']}"
    sections = [section for item in moments.items() for section in _build_sections(*item, tests)]
    return Report(
        f"Audio features by {', '.join(moments)} in {get_source_name(data)}",
        f"{significant:,} of {tested:,} differences are significant. The largest is in {label}.",
        {
            "rows": int(
                max(stats["rows"].groupby("condition").first().sum() for stats in moments.values())
            ),
            "tests": tested,
            "alpha": alpha,
            "threshold": alpha / tested,
        },
        [
            Headline("Significant", f"{significant:,} of {tested:,}", f"p < {alpha / tested:.2g}"),
            Headline("Largest effect", f"d = {largest['d']:.2f}", label),
        ],
        [*sections, _build_detail_section(moments, tests)],
    )


def _run_tests(moments: Mapping[str, pd.DataFrame], alpha: float) -> pd.DataFrame:
    count = sum(
        comb(size, 2) for stats in moments.values() for size in stats.groupby("feature").size()
    )
    if count > MAX_TESTS:
        raise DaypartError(
            f"{count:,} tests exceed {MAX_TESTS:,}; use fewer features or conditions"
        )
    tests = pd.concat(starmap(_compute_t_tests, moments.items()), ignore_index=True)
    if not tests["t"].count():
        raise DaypartError(
            f"there is nothing to test: {', '.join(moments)} needs two conditions, "
            "each with two or more rows, and features that vary"
        )
    tests["p_bonferroni"] = (tests["p"] * tests["t"].count()).clip(upper=1)
    tests["significant"] = tests["p_bonferroni"] < alpha
    return tests


def _compute_t_tests(dimension: str, moments: pd.DataFrame) -> pd.DataFrame:
    """Compute Student's t and Cohen's d for each pair of conditions and each feature."""
    table = moments[moments["rows"] > 1].reset_index()
    table["order"] = pd.factorize(table["condition"])[0]
    pairs = table.merge(table, on="feature", suffixes=("_a", "_b")).query("order_a < order_b")
    pairs = pairs.sort_values(["order_a", "order_b"])
    dof, difference = pairs.rows_a + pairs.rows_b - 2, pairs.mean_a - pairs.mean_b
    pooled_sd = ((pairs.squares_a + pairs.squares_b) / dof) ** 0.5
    d = difference / pooled_sd.where(pooled_sd > _MIN_RELATIVE_SD * abs(pairs.mean_a))
    t = d / np.sqrt(1 / pairs.rows_a + 1 / pairs.rows_b)
    tests = pd.DataFrame(
        {"dimension": dimension, "first": pairs.condition_a, "second": pairs.condition_b}
    )
    return tests.assign(
        feature=pairs.feature, difference=difference, d=d, t=t, p=2 * stdtr(dof, -abs(t))
    )


def _compute_eta_squared(moments: pd.DataFrame) -> pd.Series[float]:
    """Compute η², the share of each feature's variance that is between conditions."""
    total = merge_moments(moments, ["feature"])
    between = merge_moments(moments.assign(squares=0.0), ["feature"])["squares"]
    varies = total["squares"] > total["rows"] * (_MIN_RELATIVE_SD * total["mean"]) ** 2
    return (between / total["squares"]).where(varies)


def _build_sections(dimension: str, moments: pd.DataFrame, tests: pd.DataFrame) -> list[Section]:
    all_features = pd.Index(tests["feature"].unique())
    explained = _compute_eta_squared(moments).reindex(all_features).fillna(0)
    explained = explained.nlargest(_FEATURES_SHOWN)
    features = [name for name in all_features if name in explained]
    counts = moments["rows"].groupby("condition", sort=False).first()
    largest = counts.sort_index().nlargest(_CONDITIONS_SHOWN)
    names = [name for name in counts.index if name in largest]
    means = moments["mean"].unstack().reindex(index=names, columns=features)
    series = dict(zip(names, means.to_numpy().tolist(), strict=True))
    plots: list[Plot] = [LinePlot("Means, by feature", features, series, y_label="mean")]
    if len(features) > 2 and means.clip(0, 1).equals(means):
        plots.insert(0, RadarPlot("Means, by condition", features, series))

    columns = {f"{dimension}={name}": Column(name, ".3f") for name in names}
    rows: list[dict[str, Cell]] = [
        {"feature": feature}
        | dict(zip(columns, means[feature].tolist(), strict=True))
        | {"eta_squared": float(explained[feature])}
        for feature in features
    ]
    columns["eta_squared"] = Column("Variance explained", ".1%", best="high")
    sizes = ", ".join(f"{name} {counts[name]:,.0f}" for name in names)
    text = f"Features are scaled as for ranking. Rows: {sizes}."
    if means.shape != (len(counts), len(all_features)):
        text += " Only the largest conditions and the features with the highest η² are shown."
    overview = Section(
        f"Means by {dimension}", text, [Table(f"{dimension}.overview", rows, columns)], plots
    )
    tests = tests[(tests["dimension"] == dimension) & tests["feature"].isin(features)]
    if not tests["t"].count():
        return [overview]
    return [overview, _build_t_section(dimension, tests, explained)]


def _build_t_section(dimension: str, tests: pd.DataFrame, explained: pd.Series[float]) -> Section:
    by_effect = tests.dropna().sort_values("d", key=abs, ascending=False, kind="stable")
    pairs = by_effect.drop_duplicates(["first", "second"]).head(_PAIRS_SHOWN)
    groups = tests.groupby(["first", "second"])
    rows: list[dict[str, Cell]] = []
    for first, second in zip(pairs["first"], pairs["second"], strict=True):
        pair = groups.get_group((first, second))
        t_values = {f"t.{name}": t for name, t in zip(pair["feature"], pair["t"], strict=True)}
        significant = int(pair["significant"].sum())
        rows.append({"pair": f"{first} – {second}", "significant": significant, **t_values})
    columns = {f"t.{name}": Column(name, ".2f") for name in tests["feature"].unique()}
    bars = {
        f"{test['feature']}: {test['first']} – {test['second']}": test["d"]
        for test in by_effect.head(9).to_dict("records")
    }
    shares = {str(feature): share for feature, share in explained.items()}
    return Section(
        f"t-tests by {dimension}",
        "Student's t for each pair of conditions, largest effect first. Positive means that the "
        "first is higher. In a log, one listener's plays are not independent, so use the effect "
        "size, Cohen's d: 0.2 is small, 0.5 medium and 0.8 large.",
        [Table(f"{dimension}.pairs", rows, columns)],
        [
            BarPlot("The largest effects", bars, "Cohen's d", ".2f"),
            BarPlot("Variance explained", shares, "share between conditions", ".3f"),
        ],
    )


def _build_detail_section(moments: Mapping[str, pd.DataFrame], tests: pd.DataFrame) -> Section:
    table = pd.concat(moments, names=["dimension"]).reset_index()
    table["sd"] = np.sqrt(table["squares"] / (table["rows"] - 1).where(table["rows"] > 1))
    means = table[["dimension", "condition", "rows", "feature", "mean", "sd"]]
    columns = {
        "sd": Column("Standard deviation"),
        "d": Column("Cohen's d", ".2f"),
        "t": Column("t", ".2f"),
        "p": Column("p", ".2g"),
        "p_bonferroni": Column("Corrected p", ".2g"),
    }
    records: list[Any] = [frame.to_dict("records") for frame in (means, tests)]
    tables = [
        Table("means", records[0], columns, "Every mean", detail=True),
        Table("tests", records[1], columns, "Every test", detail=True),
    ]
    return Section(
        "All figures", "The corrected p is p times the number of tests (Bonferroni).", tables
    )
