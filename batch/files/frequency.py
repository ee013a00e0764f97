"""The minimum-frequency filter on users and tracks. Each minimum takes one counting pass."""

from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from daypart.batch.files import carskit, values
from daypart.batch.files.layouts import read_rows
from daypart.batch.files.reading import ReadReport
from daypart.batch.files.rows import Array, Rows

PAPER_FILTER = {"min_user_events": 3_001, "min_track_events": 200}


def build_frequency_filter(report: ReadReport) -> Callable[[Rows], None]:
    """Build a function that drops the rows of users and tracks below `report.options`' minima.

    As in the re-ranking paper, a track's rows are counted among the users who are kept.
    """
    options = report.options
    minima = {"user_id": options.min_user_events, "track_id": options.min_track_events}
    frequent_ids: dict[str, Array] = {}

    def drop_rare_rows(rows: Rows) -> None:
        for field, ids in frequent_ids.items():
            is_rare = pc.invert(pc.is_in(values.read_text(rows, rows.require_column(field)), ids))
            label = f"rows of {field.removesuffix('_id')}s with fewer than {minima[field]:,}"
            rows.drop_rows(is_rare, label)

    for field, minimum in minima.items():
        if minimum > 1:
            counts = [_count_ids(pa.array([], pa.string()))]
            for rows in carskit.convert_to_compact(read_rows(ReadReport(report.source, options))):
                drop_rare_rows(rows)
                counts.append(
                    _count_ids(values.read_text(rows, rows.require_column(field)).filter(rows.kept))
                )
                counts = [_sum_counts(counts)] if len(counts) > 16 else counts  # bounds memory
            frequent_ids[field] = _sum_counts(counts).filter(pc.field("count") >= minimum)["id"]
    return drop_rare_rows


def _count_ids(ids: Array) -> pa.Table:
    return pa.table(ids.value_counts().flatten(), ["id", "count"])


def _sum_counts(counts: list[pa.Table]) -> pa.Table:
    groups = pa.concat_tables(counts).group_by("id", use_threads=False)
    return groups.aggregate([("count", "sum")]).rename_columns({"count_sum": "count"})
