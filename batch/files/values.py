"""Convert columns to text and JSON values. An invalid cell rejects its row."""

import contextlib
import itertools
from collections.abc import Callable
from datetime import date, time
from typing import Any

import orjson
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from daypart.batch.files.header import ESCAPED_FORMULA
from daypart.batch.files.reading import ReadReport
from daypart.batch.files.rows import Array, Column, Rows
from daypart.schemas import limits
from daypart.schemas.field_values import compose_accents, get_separator

MAX_EXACT_INTEGER = 2**53
_MAX_JSON_KEYS = 8_192


def format_cell(value: object) -> str | None:
    """Format `value` as CSV text. Spreadsheets store the ID 7 as 7.0."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, float) and value.is_integer() and abs(value) <= MAX_EXACT_INTEGER:
        return str(int(value))
    if isinstance(value, bool | list | dict):
        return orjson.dumps(value, default=str).decode()
    return str(value)


def to_list(column: Column) -> list[Any]:
    """Convert `column` to Python values."""
    return column if isinstance(column, list) else column.to_pylist(maps_as_pydicts="lossy")


def to_array(column: Column) -> Array:
    """Convert `column` to an array of its values' common type, or else of text."""
    if not isinstance(column, list):
        return column
    if set(map(type, column)) - {type(None)} in ({str}, {int}, {float}, {int, float}):
        with contextlib.suppress(pa.ArrowException, OverflowError):
            return pa.array(column)
    return pa.array([format_cell(value) for value in column], pa.string())


def transpose_records(records: list[dict[str, Any]], report: ReadReport) -> dict[str, Column]:
    """Convert `records` to columns, with None for a missing key."""
    names = dict.fromkeys(itertools.chain.from_iterable(records))
    if len(names) > _MAX_JSON_KEYS:
        raise report.build_error(f"the objects have more than {_MAX_JSON_KEYS:,} different keys")
    return {name: [record.get(name) for record in records] for name in names}


def normalize_array(array: Array) -> Array:
    """Convert `array` to the canonical type for its values, with null for NaN."""
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if pa.types.is_large_string(array.type) or pa.types.is_string_view(array.type):
        return array.cast(pa.string())
    if pa.types.is_floating(array.type):
        array = array.cast(pa.float64())
        return pc.if_else(pc.is_nan(array), None, array)
    return array


def is_text(array: Array) -> bool:
    return bool(array.type == pa.string())


def is_numeric(array: Array) -> bool:
    return bool(pa.types.is_integer(array.type) or pa.types.is_floating(array.type))


def try_cast(array: Array, data_type: object) -> Array | None:
    """Cast `array` to `data_type`, or return None if a value is invalid."""
    with contextlib.suppress(pa.ArrowInvalid):
        array[:8].cast(data_type, safe=False)  # a failing cast is slow, so fail on a sample
        return array.cast(data_type, safe=False)
    return None


def map_distinct(
    array: Array, convert: Callable[[str], object], data_type: object = "string"
) -> Array:
    """Map `array` to `data_type`, calling `convert` once for each distinct value."""
    encoded = array.dictionary_encode(null_encoding="encode")
    distinct = [convert(value) for value in encoded.dictionary.to_pylist()]
    return pa.array(distinct, data_type).take(encoded.indices)


def read_text(rows: Rows, name: str) -> Array:
    """Read the column `name` as text, with "" for null."""
    array = to_array(rows.cells[name])
    if pa.types.is_integer(array.type):
        array = array.cast(pa.string())
    elif not is_text(array):
        array = pa.array([format_cell(value) for value in to_list(array)], pa.string())
    array = array.fill_null("") if array.null_count else array
    if rows.is_typed:
        return array
    array = pc.utf8_trim_whitespace(array)
    if pc.any(pc.starts_with(array, "'")).as_py():
        array = pc.replace_substring_regex(array, ESCAPED_FORMULA, r"\1")
    return array


def make_blanks(rows: Rows) -> Array:
    """Return "" for each of `rows`."""
    return pa.repeat("", len(rows))


def fill_blanks(cells: Array, defaults: Array) -> Array:
    """Replace each "" in `cells` with the value in `defaults`."""
    is_blank = pc.equal(cells, "")
    return pc.if_else(is_blank, defaults, cells) if is_blank.true_count else cells


def join_columns(rows: Rows, names: list[str], field: str) -> Array:
    """Join the columns `names` into `field`. The result is empty where any part is."""
    rows.report.used_columns |= dict.fromkeys(names, field)
    return join_arrays([read_text(rows, name) for name in names], field)


def compose_names(array: Array) -> Array:
    """Apply `compose_accents` to the text `array`."""
    is_ascii = pc.all(pc.string_is_ascii(array)).as_py() is not False
    return array if is_ascii else map_distinct(array, compose_accents)


def join_arrays(arrays: list[Array], field: str) -> Array:
    """Apply `field_values.join_values` to the text `arrays`, with "" for None."""
    parts = [fill_blanks(compose_names(array), None) for array in arrays]
    joined = pc.binary_join_element_wise(*parts, get_separator(field)).fill_null("")
    return pc.utf8_slice_codeunits(joined, 0, limits.ID_LENGTH)


def read_labels(rows: Rows, name: str) -> Array:
    """Read the column `name` as text, and reject values longer than `limits.ID_LENGTH`."""
    array = read_text(rows, name)
    if (pc.max(pc.binary_length(array)).as_py() or 0) > limits.ID_LENGTH:
        is_too_long = pc.greater(pc.utf8_length(array), limits.ID_LENGTH)
        rows.reject_values(is_too_long, name, f"is longer than {limits.ID_LENGTH} characters")
    return array


def read_optional_labels(rows: Rows, name: str) -> Array:
    """Read the column `name` as text, with "" for a value too long to be a condition."""
    array = read_text(rows, name)
    return pc.if_else(pc.greater(pc.utf8_length(array), limits.ID_LENGTH), "", array)


def read_json_values(rows: Rows, name: str) -> list[Any]:
    """Read the column `name` as lists or objects, parsing any JSON text."""
    values = list(to_list(rows.cells[name]))
    for index, value in enumerate(values):
        if isinstance(value, str):
            try:
                values[index] = orjson.loads(value) if value.strip() else None
            except orjson.JSONDecodeError:
                values[index] = None
                rows.reject_row(index, f"{name} {value[:60]!r} is not JSON", f"{name} is not JSON")
    return values


def build_records(columns: dict[str, list[Any]]) -> list[dict[str, Any] | None]:
    """Convert `columns` to one dict a row, without None values. An empty row is None."""
    columns = {name: cells for name, cells in columns.items() if cells.count(None) < len(cells)}
    rows = zip(*columns.values(), strict=True)
    if not any(None in cells for cells in columns.values()):
        return [dict(zip(columns, row, strict=False)) for row in rows]
    return [
        {k: v for k, v in zip(columns, row, strict=False) if v is not None} or None for row in rows
    ]


def concat_frames(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate `frames`, with "" in a text column that only some of them have."""
    table = pd.concat(frames, ignore_index=True)
    partial_columns = [name for name in table if any(name not in frame for frame in frames)]
    return table.fillna({name: "" for name in partial_columns if table[name].dtype == "str"})
