"""Read ratings or plays with their contexts, to train or to query a model."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from daypart.batch.files import carskit, nested, numeric, values
from daypart.batch.files.events import read_ms_played, read_types
from daypart.batch.files.frequency import build_frequency_filter
from daypart.batch.files.ids import read_ids
from daypart.batch.files.layouts import find_timestamp, read_rows
from daypart.batch.files.reading import DEFAULT_READ_OPTIONS, ReadOptions, ReadReport, Source
from daypart.batch.files.rows import Array, Rows
from daypart.batch.files.times import read_times, read_zones
from daypart.schemas.settings import RankingSettings

_WEEK_SLOTS = 28


def read_ratings(
    source: Source,
    contexts: Sequence[str] | None = (),
    options: ReadOptions = DEFAULT_READ_OPTIONS,
    *,
    settings: RankingSettings | None = None,
) -> pd.DataFrame:
    """Read `source` as `user_id`, `item_id` and a text column for each of `contexts`.

    `rating`, `timestamp` (epoch milliseconds), `time_zone` and `ms_played` are included if present,
    as are `count` (a float) and `type` in a file with no ratings.
    A missing `time_of_day` or `day_type` is derived from the timestamp, by default in
    `settings.time_zone`. With `contexts=None`, every other column is a context.
    """
    default_zone, frames = (settings or RankingSettings()).time_zone, []
    with ReadReport(source, options) as report:
        drop_rare_rows = build_frequency_filter(report)
        for rows in carskit.convert_to_compact(read_rows(report, contexts or ())):
            drop_rare_rows(rows)
            feedback = _read_feedback(rows, contexts or ())  # first, to drop ignored types
            columns = _read_id_columns(rows, items=True) | feedback
            columns |= read_context_columns(rows, contexts, default_zone)
            missing_names = [name for name in contexts or () if name not in columns]
            if report.is_first_check("contexts") and missing_names:
                raise rows.build_column_error(
                    f"the context {missing_names[0]}", "--column maps one"
                )
            frames.append(rows.to_frame(columns))
    return _concat_chunks(frames, report)


def read_queries(
    source: Source,
    contexts: Sequence[str] = (),
    options: ReadOptions = DEFAULT_READ_OPTIONS,
    *,
    items: bool = True,
    settings: RankingSettings | None = None,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Read the rows to predict or, without `items`, to recommend for.

    Return two aligned frames: the original text, and the columns of `read_ratings` without
    ratings and without any of `contexts` that the file lacks.
    """
    default_zone, originals, frames = (settings or RankingSettings()).time_zone, [], []
    with ReadReport(source, options) as report:
        for rows in carskit.convert_to_compact(read_rows(report, contexts)):
            original = {name: values.read_text(rows, name) for name in rows.cells}
            columns = _read_id_columns(rows, items) | read_context_columns(
                rows, contexts, default_zone
            )
            frames.append(rows.to_frame(columns))
            originals.append(rows.to_frame(original))
    return _concat_chunks(originals, report), _concat_chunks(frames, report)


def _concat_chunks(frames: list[pd.DataFrame], report: ReadReport) -> pd.DataFrame:
    if not any(map(len, frames)):
        raise report.build_no_rows_error()
    if len({"rating" in frame for frame in frames}) > 1:
        raise report.build_error("some rows have a rating, and others have none")
    return values.concat_frames(frames)


def _read_id_columns(rows: Rows, items: bool) -> dict[str, Array]:
    names = {"user_id": rows.require_column("user_id")}
    if items:
        names["item_id"] = rows.require_column("track_id")
    return {field: read_ids(rows, name) for field, name in names.items()}


def _read_feedback(rows: Rows, contexts: Sequence[str]) -> dict[str, Array]:
    columns = {}
    if name := rows.find_column("rating"):
        columns["rating"] = numeric.read_numbers(rows, name)
        rows.reject_values(np.isnan(columns["rating"]), name, "is missing")
    # Beside ratings, a column such as `type` or `weight` describes the item or the context.
    if _is_feedback(rows, "type", contexts):
        columns |= read_types(rows)
    if _is_feedback(rows, "count", contexts):
        name = rows.require_column("count")
        columns["count"] = numeric.read_numbers(rows, name, "count")
        rows.reject_values(~(columns["count"] >= 0), name, "is missing or negative")
    if name := rows.find_column("ms_played"):
        columns["ms_played"] = read_ms_played(rows, name)
    return columns


def _is_feedback(rows: Rows, field: str, contexts: Sequence[str]) -> bool:
    name = rows.lookup_column(field)
    if not name or field in rows.report.column_mapping:
        return bool(name)
    return not rows.lookup_column("rating") and name not in map(rows.lookup_column, contexts)


def read_context_columns(
    rows: Rows, contexts: Sequence[str] | None, default_zone: str
) -> dict[str, Array]:
    """Read the timestamp, the time zone and `contexts`, deriving the clock contexts."""
    from daypart.ranking.context import (  # imports numba, which other readers don't need
        CLOCK_CONDITIONS,
        compute_week_slots,
        get_clock_dimensions,
        to_local_ms,
    )

    nested.expand_objects(rows, "context")
    name = rows.find_column("timestamp")
    if contexts is None:
        contexts = _list_context_columns(rows)
    columns = nested.read_context(rows, contexts)
    clock_contexts = [context for context in contexts if context in CLOCK_CONDITIONS]
    columns |= {name: pc.utf8_lower(columns[name]) for name in clock_contexts if name in columns}
    needs_timestamp = any(context not in columns for context in clock_contexts)
    if not (name := find_timestamp(rows) if needs_timestamp else name):
        has_zones = rows.find_column("time_zone")
        return (
            {"time_zone": read_zones(rows, values.make_blanks(rows))} if has_zones else {}
        ) | columns
    times = read_times(rows, name)
    zones = read_zones(rows, times.zones).fill_null("")
    if clock_contexts:
        slots = compute_week_slots(to_local_ms(times.ms, zones.to_pylist(), default_zone))
    for context in clock_contexts:
        slot_conditions = [get_clock_dimensions(slot)[context] for slot in range(_WEEK_SLOTS)]
        explicit = columns.get(context, values.make_blanks(rows))
        columns[context] = values.fill_blanks(explicit, pa.array(slot_conditions).take(slots))
    has_zones = rows.find_column("time_zone") or pc.any(pc.not_equal(zones, "")).as_py()
    return {"timestamp": times.ms} | ({"time_zone": zones} if has_zones else {}) | columns


def _list_context_columns(rows: Rows) -> list[str]:
    fields = ("user_id", "track_id", "rating", "timestamp", "time_zone", "event_id")
    field_columns = {rows.find_column(field) for field in (*fields, "ms_played")}
    used_columns = rows.report.used_columns.items()  # with the parts of joined columns
    field_columns |= {name for name, field in used_columns if field in (*fields, "count", "type")}
    return [name.removeprefix("context.") for name in rows.cells if name not in field_columns]
