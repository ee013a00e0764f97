"""The count, mean and variance of each condition's features, from one pass over a file."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from daypart.batch.files import ReadOptions, ReadReport, Source, nested, values
from daypart.batch.files.events import read_ms_played, read_types
from daypart.batch.files.frequency import build_frequency_filter
from daypart.batch.files.ids import read_ids
from daypart.batch.files.layouts import find_timestamp, read_rows
from daypart.batch.files.ratings import read_context_columns
from daypart.batch.files.rows import Rows
from daypart.ranking.context import CLOCK_CONDITIONS
from daypart.ranking.features import FeatureSet
from daypart.ranking.profiles.events import is_skip
from daypart.schemas.errors import DaypartError
from daypart.schemas.settings import RankingSettings

MAX_CONDITIONS = 256
_MAX_LABEL_VALUES = 24  # a column with more values is a label only if --by names it


def compute_moments(features: pd.DataFrame, conditions: pd.Series[str]) -> pd.DataFrame:
    """Return `rows`, `mean` and `squares` (summed squared deviations) by condition and feature."""
    groups = features.rename_axis(columns="feature").groupby(pd.Index(conditions, name="condition"))
    counts = groups.count()
    tables = {"rows": counts, "mean": groups.mean(), "squares": groups.var(ddof=0) * counts}
    return pd.DataFrame({name: table.stack() for name, table in tables.items()})


def merge_moments(moments: pd.DataFrame, levels: list[str]) -> pd.DataFrame:
    """Combine the `moments` that share the index `levels`, by Chan's parallel algorithm."""
    totals = moments.assign(sum=moments["rows"] * moments["mean"]).groupby(levels).transform("sum")
    means = totals["sum"] / totals["rows"]
    squares = moments["squares"] + moments["rows"] * (moments["mean"] - means) ** 2
    groups = moments.assign(mean=means, squares=squares).groupby(levels, sort=False)
    return groups.agg({"rows": "sum", "mean": "first", "squares": "sum"})


def read_moments(
    source: Source,
    dimensions: Sequence[str],
    tracks: pd.DataFrame | None,
    settings: RankingSettings,
    options: ReadOptions,
) -> dict[str, pd.DataFrame]:
    """Compute the moments for each of `dimensions`, which are inferred if there are none."""
    moments: dict[str, pd.DataFrame] = {}
    with ReadReport(source, options) as read_report:
        filter_rare_rows = build_frequency_filter(read_report)
        column_names = [*settings.feature_columns, *settings.dimensions, *dimensions]
        for rows in read_rows(read_report, column_names):
            filter_rare_rows(rows)
            features = _read_features(rows, tracks, settings)
            _drop_non_plays(rows, dimensions)
            rows.drop_rows(features.isna().any(axis=1).to_numpy(), "rows with no features")
            dimensions = dimensions or _find_labels(rows, settings)
            columns = read_context_columns(rows, dimensions, settings.time_zone)
            missing = [name for name in dimensions if name not in columns]
            if read_report.is_first_check("contexts") and missing:
                raise rows.build_column_error(
                    missing[0], "--by names the columns that hold the conditions"
                )
            labels = rows.to_frame({name: columns[name] for name in dimensions if name in columns})
            for name in labels.columns if len(labels) else ():
                has_label = (labels[name] != "").to_numpy()
                chunk = compute_moments(features[rows.kept][has_label], labels.loc[has_label, name])
                moments[name] = merge_moments(
                    pd.concat([moments.get(name), chunk]), ["condition", "feature"]
                )
                if len(moments[name].index.unique("condition")) > MAX_CONDITIONS:
                    raise DaypartError(f"{name} has more than {MAX_CONDITIONS} conditions")
    if not moments:
        raise DaypartError("no row is a play with features; do the files use the same track IDs?")
    for name, table in moments.items():
        conditions = set(table.index.unique("condition"))
        clock = [
            condition for condition in CLOCK_CONDITIONS.get(name, ()) if condition in conditions
        ]
        moments[name] = table.loc[clock + sorted(conditions - set(clock))]
    return moments


def _drop_non_plays(rows: Rows, dimensions: Sequence[str]) -> None:
    # In a file of tracks, `type` is not an event type: Spotify's value is "audio_features".
    if "type" not in dimensions and rows.find_column("user_id") and (columns := read_types(rows)):
        is_play = pc.is_in(columns["type"], pa.array(["", "play"]))
        rows.drop_rows(pc.invert(is_play), "events that are not plays")
    if name := rows.find_column("ms_played"):
        rows.drop_rows(is_skip(read_ms_played(rows, name)), "skips")


def _read_features(
    rows: Rows, tracks: pd.DataFrame | None, settings: RankingSettings
) -> pd.DataFrame:
    names = settings.feature_columns
    if tracks is not None:
        ids = read_ids(rows, rows.require_column("track_id")).to_pandas()
        return tracks.reindex(ids).reset_index(drop=True)
    nested.expand_objects(rows, "features")
    columns = nested.read_features(rows, settings.feature_specs)
    if rows.report.is_first_check("features") and not columns:
        hint = "--tracks gives them in another file; DAYPART_FEATURES chooses others"
        raise rows.build_column_error("any audio feature", hint)
    # Each feature is tested by itself, so those that the file has are enough.
    raw = np.column_stack([columns.get(name, np.zeros(len(rows))) for name in names])
    return pd.DataFrame(FeatureSet(settings).scale(raw), columns=names)[list(columns)]


def _find_labels(rows: Rows, settings: RankingSettings) -> list[str]:
    """Return the configured dimensions in `rows`, or else its low-cardinality text columns."""
    nested.expand_objects(rows, "context")
    contexts, timed = nested.read_context(rows, settings.dimensions), find_timestamp(rows)
    names = [n for n in settings.dimensions if n in contexts or (timed and n in CLOCK_CONDITIONS)]
    for identifier in ("user_id", "track_id"):
        rows.find_column(identifier)
    names = names or [name for name in rows.list_unused() if _is_label(rows, name)]
    if not names:
        raise rows.build_column_error("conditions", "--by names the columns that hold them")
    return names


def _is_label(rows: Rows, name: str) -> bool:
    distinct = pd.Series(list(set(values.read_text(rows, name).unique().to_pylist()) - {"", None}))
    is_text = pd.to_numeric(distinct, errors="coerce").isna().any()
    return bool(is_text) and 2 <= len(distinct) <= min(_MAX_LABEL_VALUES, len(rows) // 2)
