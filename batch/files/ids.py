"""Read ID columns, and undo the number formats that spreadsheets give them."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from daypart.batch.files.rows import Array, Rows
from daypart.batch.files.text_search import contains_any_byte, matches_all
from daypart.batch.files.values import (
    MAX_EXACT_INTEGER,
    is_text,
    map_distinct,
    read_labels,
    to_list,
)

_GROUPED_INTEGER = r"^([1-9]\d{0,2}([%s\x{A0}\x{202F}]\d{3})*|0)?$"
_SCIENTIFIC_NUMBER = r"^\d\.\d+[eE]\+\d+$"


def read_ids(rows: Rows, name: str, *, required: bool = True) -> Array:
    """Read the column `name` as text IDs. An integer is read as its digits."""
    array, column = read_labels(rows, name), rows.cells[name]
    if required:
        rows.reject_values(pc.equal(array, ""), name, "is empty")
    if not rows.is_typed:
        return _strip_number_format(rows, name, array)
    if isinstance(column, list) or not (is_text(column) or pa.types.is_integer(column.type)):
        cells = to_list(column)
        if set(map(type, cells)) & {bool, float, list, dict}:
            is_invalid = [not _is_id(cell) for cell in cells]
            rows.reject_values(is_invalid, name, "is not text or an exact integer")
    return array


def _strip_number_format(rows: Rows, name: str, array: Array) -> Array:
    """Remove number formatting such as `7.0` or `1,000`, if the whole column has it."""
    if pc.all(pc.or_(pc.ascii_is_alnum(array), pc.equal(array, ""))).as_py() is not False:
        return array
    if contains_any_byte(array, b"+"):
        array = expand_exponents(array)
        is_rounded = pc.match_substring_regex(array, _SCIENTIFIC_NUMBER)
        rows.reject_values(is_rounded, name, "has lost digits in a spreadsheet; store IDs as text")
    grouped_pattern = _GROUPED_INTEGER % (".," if rows.report.decimal_comma else ",")
    for pattern, formatting in ((r"^(\d{1,15}\.0)?$", r"\.0"), (grouped_pattern, r"\D")):
        if matches_all(array, pattern):
            digits = pc.replace_substring_regex(array, formatting, "")
            label = f"{name} formatted as a number, read as digits"
            rows.count_rows(pc.not_equal(digits, array), label)
            return digits
    return array


def _is_id(value: object) -> bool:
    if isinstance(value, float):
        return value.is_integer() and abs(value) <= MAX_EXACT_INTEGER
    return not isinstance(value, bool | list | dict)


def expand_exponents(cells: Array) -> Array:
    """Rewrite each integer such as `1.123E+03` as its digits, unless it lacks some of them."""

    def expand_exponent(text: str) -> str:
        match = re.fullmatch(r"([1-9])\.(\d+)[eE]\+(0*\d|1[0-4])", text)
        if not match or not len(match[2].rstrip("0")) <= int(match[3]) <= len(match[2]):
            return text
        return match[1] + match[2][: int(match[3])]

    has_exponents = pc.any(pc.match_substring_regex(cells, _SCIENTIFIC_NUMBER)).as_py()
    return map_distinct(cells, expand_exponent) if has_exponents else cells
