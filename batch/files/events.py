"""Read listening events."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from daypart.batch.files import nested, numeric, values
from daypart.batch.files.frequency import build_frequency_filter
from daypart.batch.files.identities import derive_event_ids
from daypart.batch.files.ids import read_ids
from daypart.batch.files.layouts import find_timestamp, read_rows
from daypart.batch.files.reading import DEFAULT_READ_OPTIONS, ReadOptions, ReadReport, Source
from daypart.batch.files.rows import Array, Rows
from daypart.batch.files.times import read_times, read_zones
from daypart.batch.files.units import check_ms_played
from daypart.schemas.mapping import EVENT_TYPES, IGNORE, TypeMap
from daypart.schemas.settings import RankingSettings


def read_events(
    source: Source,
    settings: RankingSettings,
    options: ReadOptions = DEFAULT_READ_OPTIONS,
) -> Iterator[pd.DataFrame]:
    """Yield chunks of the events in `source`, in file order.

    The columns are `user_id`, `track_id`, `timestamp` (epoch milliseconds), `event_id`,
    `time_zone`, `ms_played` and, if present, `type`, `request_id`, `context.<dimension>` and
    `features.<column>`. A null is "" or NaN.
    """
    requested_columns = {*settings.dimensions, *settings.feature_columns}
    with ReadReport(source, options) as report:
        drop_rare_rows = build_frequency_filter(report)
        for rows in read_rows(report, requested_columns):
            drop_rare_rows(rows)
            if len(frame := rows.to_frame(_read_event_columns(rows, settings))):
                yield derive_event_ids(frame, is_export=bool(report.layout))


def read_types(rows: Rows) -> dict[str, Array]:
    """Read `type`, if `rows` have it, as an `EventType` or "". Drop the rows of ignored types."""
    if (name := rows.find_column("type")) is None:
        return {}
    type_map = TypeMap(rows.report.options.types)
    types = values.map_distinct(values.read_text(rows, name), type_map.map_type)
    rows.drop_rows(pc.equal(types, IGNORE), "rows of an ignored type")
    is_unknown = pc.invert(pc.is_in(types, pa.array(["", *EVENT_TYPES])))
    hint = "map it with --type VALUE=play or VALUE=ignore, or give --column type= to read no types"
    rows.reject_values(is_unknown, name, f"is not one of {', '.join(EVENT_TYPES)}; {hint}")
    return {"type": types}


def _read_event_columns(rows: Rows, settings: RankingSettings) -> dict[str, Array]:
    user, track = rows.require_column("user_id"), rows.require_column("track_id")
    types = read_types(rows)  # first, since a row of an ignored type may lack other fields
    times = read_times(rows, find_timestamp(rows) or rows.require_column("timestamp"))
    event_id, ms_played = rows.find_column("event_id"), rows.find_column("ms_played")
    columns = {
        "user_id": read_ids(rows, user),
        "track_id": read_ids(rows, track),
        "timestamp": times.ms,
        "event_id": read_ids(rows, event_id, required=False)
        if event_id
        else values.make_blanks(rows),
        "time_zone": read_zones(rows, times.zones),
        "ms_played": read_ms_played(rows, ms_played) if ms_played else np.full(len(rows), np.nan),
    }
    columns |= types
    if name := rows.find_column("request_id"):
        columns["request_id"] = read_ids(rows, name, required=False)
    nested.expand_objects(rows, "context")
    nested.expand_objects(rows, "features")
    context = nested.read_context(rows, dict.fromkeys(["time_of_day", *settings.dimensions]))
    columns |= {f"context.{name}": column for name, column in context.items()}
    if features := nested.read_features(rows, settings.feature_specs):
        features = fill_missing_features(rows, features, settings)
        columns |= {f"features.{name}": column for name, column in features.items()}
    return columns


def read_ms_played(rows: Rows, name: str) -> Array:
    """Read the column `name` as non-negative milliseconds, with NaN for null."""
    ms_played = numeric.read_numbers(rows, name, "ms")
    if rows.report.decimal_comma and not rows.is_typed:
        has_point = pc.match_substring_regex(values.read_text(rows, name), r"^[1-9]\d*\.\d{3}$")
        reason = "may have a thousands separator, which other rows lack; remove it"
        rows.reject_values(np.asarray(has_point) & (ms_played < 1_000), name, reason)
    rows.reject_values(ms_played < 0, name, "is negative")
    check_ms_played(rows, name, ms_played)
    return ms_played


def fill_missing_features(
    rows: Rows, features: dict[str, Array], settings: RankingSettings
) -> dict[str, Array]:
    """Return every column of `settings.feature_columns`, with NaN for those not in `features`."""
    nan_column = np.full(len(rows), np.nan)
    columns = {name: features.get(name, nan_column) for name in settings.feature_columns}
    if features:
        is_incomplete = np.isnan(sum(columns.values()))
        rows.count_rows(is_incomplete, "rows that lack a feature, and so have none")
    return columns
