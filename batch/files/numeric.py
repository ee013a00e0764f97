"""Convert columns to numbers. An invalid cell rejects its row."""

from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from daypart.batch.files import values
from daypart.batch.files.rows import Array, Rows

type IntegerUnit = Literal["count", "ms"]
NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
_NULL_TOKENS = ["", "na", "n/a", "#n/a", "nan", "null", "none", r"\n"]
_SPACE = r"[ \x{A0}\x{202F}]"
_FULL_WIDTH_DIGIT = r"[\x{FF10}-\x{FF19}]"
_NOTATIONS = (  # a pattern and its replacement
    ("−", "-"),
    (rf"(?i)(\d){_SPACE}?(ms|dB|bpm)$", r"\1"),
    (r"^\((\d[^()]*)\)$|^(\d[^-]*)-$", r"-\1\2"),  # accounting negatives: (5.2) and 5.2-
)
# Such a number shows that its column has decimal marks, or no thousands separators.
_UNGROUPED_NUMBER = r"\d{4}|^-?0[.,]|[.,]\d\d?$|,.*\.|\..*,"


def read_numbers(rows: Rows, name: str, unit: IntegerUnit | None = None) -> NDArray[np.float64]:
    """Read the column `name` as finite numbers, with NaN for null. See `parse_numbers`."""
    array = parse_numbers(rows, name, unit)
    if array.null_count > values.to_array(rows.cells[name]).null_count:
        _reject_non_numbers(rows, name, array.is_null())
    numbers: NDArray[np.float64] = array.to_numpy(zero_copy_only=False)
    rows.reject_values(np.isinf(numbers), name, "is not a finite number")
    return numbers


def _reject_non_numbers(rows: Rows, name: str, is_null: Array) -> None:
    cells = pc.utf8_trim_whitespace(values.read_text(rows, name))
    null_tokens = pa.array([*_NULL_TOKENS, *map(str.lower, rows.report.options.missing)])
    is_invalid = pc.and_not(is_null, pc.is_in(pc.utf8_lower(cells), null_tokens))
    has_comma = pc.and_(is_invalid, pc.match_substring_regex(cells, r"^-?\d+,\d+$"))
    rows.reject_values(has_comma, name, "has a comma; for a decimal mark, give --decimal-comma")
    rows.reject_values(is_invalid, name, "is not a number")


def parse_numbers(rows: Rows, name: str, unit: IntegerUnit | None = None) -> Array:
    """Parse the column `name` as float64, with null for a non-numeric cell.

    `unit` is that of a column of integers, in which `215.000` may have a thousands separator.
    """
    array = values.to_array(rows.cells[name])
    is_grouped = bool(unit) and not rows.is_typed and _is_grouped_column(rows, name, array)
    is_castable = not is_grouped and (values.is_text(array) or values.is_numeric(array))
    if is_castable and (numbers := values.try_cast(array, pa.float64())) is not None:
        return numbers
    cells = pc.utf8_trim_whitespace(values.read_text(rows, name))
    # Either mark groups milliseconds. A count may be a weight, such as 1.250.
    if is_grouped and unit == "ms":
        cells = _remove_separator(cells, "," if rows.report.decimal_comma else r"\.", "")
    return normalize_numbers(rows, cells, is_integral=bool(unit)).cast(pa.float64())


def _is_grouped_column(rows: Rows, name: str, cells: Array) -> bool:
    """Return whether `cells` have separators, and the column `name` no ungrouped number so far."""
    cells, names = cells.cast(pa.string()), rows.report.ungrouped_columns
    if name not in names and pc.any(pc.match_substring_regex(cells, _UNGROUPED_NUMBER)).as_py():
        names.add(name)
    return name not in names and not pc.all(pc.ascii_is_decimal(cells)).as_py()


def normalize_numbers(rows: Rows, cells: Array, is_integral: bool = False) -> Array:
    """Rewrite the text `cells` in the syntax of `NUMBER`, with null for a non-numeric cell.

    A thousands separator is read where it can't be a decimal mark: if it is a space, if a decimal
    mark follows, or if `is_integral` says that the values have no fraction.
    """
    if pc.any(is_full_width := pc.match_substring_regex(cells, _FULL_WIDTH_DIGIT)).as_py():
        cells = pc.if_else(is_full_width, pc.utf8_normalize(cells, "NFKC"), cells)
    if pc.any(pc.match_substring_regex(cells, r"−|\D$")).as_py():
        for pattern, replacement in _NOTATIONS:
            cells = pc.replace_substring_regex(cells, pattern, replacement)
    separator, mark = (r"\.", ",") if rows.report.decimal_comma else (",", r"\.")
    cells = _remove_separator(cells, _SPACE, r"([.,]\d+)?")
    cells = _remove_separator(cells, separator, f"({mark}\\d+){'?' * is_integral}")
    if rows.report.decimal_comma and pc.any(pc.match_substring(cells, ",")).as_py():
        # With decimal commas a point is a thousands separator, so it must not parse.
        cells = pc.replace_substring(pc.replace_substring(cells, ".", " "), ",", ".")
    return pc.if_else(pc.match_substring_regex(cells, f"^{NUMBER}$"), cells, None)


def _remove_separator(cells: Array, separator: str, fraction: str) -> Array:
    """Remove the pattern `separator` from the cells that it groups, before a `fraction`."""
    pattern = rf"^-?[1-9]\d{{0,2}}({separator}\d{{3}})+{fraction}$"
    if not pc.any(is_grouped := pc.match_substring_regex(cells, pattern)).as_py():
        return cells
    return pc.if_else(is_grouped, pc.replace_substring_regex(cells, separator, ""), cells)
