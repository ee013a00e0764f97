"""Convert CARSKit's binary and loose layouts to its compact one, with a column per context."""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from daypart.batch.files import numeric, values
from daypart.batch.files.ids import read_ids
from daypart.batch.files.rows import Rows
from daypart.schemas.field_values import fold_spelling

_FLAG = re.compile(r"([^:]+):(?!(?:token|float)(?:_seq)?$)([^:]+)")  # not RecBole's types


def convert_to_compact(chunks: Iterable[Rows]) -> Iterator[Rows]:
    """Yield `chunks` in the compact layout, whichever layout they have."""
    chunks = iter(chunks)
    for rows in chunks:
        if all(map(rows.match_column, ["dimension", "condition"])):
            yield from _merge_loose_rows(itertools.chain([rows], chunks))
            return
        flags = _find_flags(rows)
        named_count = sum(not re.fullmatch(r"column \d+", name) for name in rows.cells)
        has_na_flag = any(flag[2].strip().lower() == "na" for flag in flags)
        if len(flags) > 1 and (has_na_flag or named_count - len(flags) <= 3):
            _merge_flags(rows, flags)
        yield rows


def _find_field_columns(rows: Rows) -> set[str | None]:
    fields = ["user_id", "track_id", "rating", "timestamp", *rows.report.column_mapping]
    return set(map(rows.lookup_column, fields))


def _find_flags(rows: Rows) -> list[re.Match[str]]:
    """Find the columns named like `time:weekend`, other than those that hold a field."""
    field_columns = _find_field_columns(rows)
    return list(filter(None, (_FLAG.fullmatch(n) for n in rows.cells if n not in field_columns)))


def _merge_flags(rows: Rows, flag_names: list[re.Match[str]]) -> None:
    """Merge 0/1 columns such as `time:weekend` into one per dimension. `time:na` is none."""
    rows.report.layout = "CARSKit, binary"
    contexts: dict[str, np.ndarray] = {}
    for flag in flag_names:
        name, dimension, condition = flag[0], flag[1].strip(), flag[2].strip()
        flags = numeric.read_numbers(rows, name)
        rows.reject_values((flags != 0) & (flags != 1), name, "is neither 0 nor 1")
        conditions = contexts.setdefault(dimension, np.full(len(rows), "", object))
        if condition.lower() != "na":
            rows.reject_values((flags == 1) & (conditions != ""), name, f"is a second {dimension}")
            conditions[flags == 1] = condition
        rows.report.used_columns[name] = dimension
        del rows.cells[name]
    rows.cells |= {name: pa.array(column, pa.string()) for name, column in contexts.items()}


def _merge_loose_rows(chunks: Iterable[Rows]) -> Iterator[Rows]:
    """Merge the rows of each rating, one per dimension. A repeated dimension starts a new one."""
    ratings: dict[int, dict[str, str]] = {}  # by first line
    open_ratings: dict[tuple[str, ...], dict[str, str]] = {}
    spellings: dict[str, str] = {}  # a dimension is a column's name, so its case doesn't count
    for rows in chunks:
        pair = [rows.require_column("dimension"), rows.require_column("condition")]
        keys = [name for name in rows.cells if name not in pair]
        is_identifying = [name in _find_field_columns(rows) for name in keys]
        columns = [
            read_ids(rows, pair[0]),
            *(values.read_text(rows, n) for n in pair[1:] + keys),
        ]
        table = pa.table([*columns, rows.line_numbers], [*pair, *keys, ""]).filter(rows.kept)
        for dimension, condition, *cells, line in zip(*table.to_pydict().values(), strict=True):
            name = spellings.setdefault(fold_spelling(dimension), dimension)
            identifying_cells = itertools.compress(cells, is_identifying)
            identity = tuple(unicodedata.normalize("NFKC", cell) for cell in identifying_cells)
            rating = open_ratings.get(identity)
            if rating is None or name in rating:
                rating = open_ratings[identity] = dict(zip(keys, cells, strict=True))
                ratings[line] = rating
            rating[name] = condition
    if ratings:
        rows.report.layout = "CARSKit, loose"
        merged_cells = values.transpose_records(list(ratings.values()), rows.report)
        yield Rows(rows.report, merged_cells, np.array(list(ratings)), rows.is_typed)
