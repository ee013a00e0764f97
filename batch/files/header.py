"""The header of a CSV file or a sheet, which may follow a title."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from daypart.batch.files.reading import ReadReport
from daypart.schemas.features import SPOTIFY_RANGES
from daypart.schemas.field_names import ALIASES, normalize_name

HEADER_SEARCH_ROWS = 20
# Spreadsheets evaluate a cell with this prefix, unless an apostrophe escapes it.
FORMULA = r"'*[=+\-@\t\r]"
ESCAPED_FORMULA = f"^'({FORMULA})"
_FIELDS = {"event_id", "request_id", "candidates"}.union(ALIASES, *ALIASES.values(), SPOTIFY_RANGES)
# Last.fm exports with no header: a pattern for a row's cells joined by tabs, and the column names.
_HEADERLESS_LAYOUTS = {
    r"([^\t]*\t){3}\d\d? \w{3} \d{4},? \d\d?:\d\d": "artist,album,track,timestamp",
    r"\d{4}-\d\d-\d\d\t\d\d:\d\d:\d\d(\t[^\t]*){2}": "date,time,artist,track",
    r"\d{1,10}(\t[^\t]*){3}(\t([\da-f-]{36})?){3}": "timestamp,track,artist,album,,,",
    r"user_\d{6}\t[\dT:-]{19}Z(\t[^\t]*){4}": "user_id,timestamp,,artist,,track",
}
_UNIT = re.compile(
    r"[(\[]?([-–—%#]?|0[-–]1|m?s|m?secs?|(milli)?seconds|db|bpm|utc|stars|plays|count)[)\]]?",
    re.IGNORECASE,
)


class Header(NamedTuple):
    names: list[str]
    data_start: int  # the index of the first data row
    is_present: bool  # false if `names` are from --names or a known export


def _count_cells(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _count_known_names(cells: Iterable[str], extra_names: Iterable[str] = ()) -> int:
    known_names = set(map(normalize_name, _FIELDS.union(extra_names)))
    return len(known_names.intersection(map(normalize_name, cells)))


def find_header_index(rows: Sequence[Sequence[str]], report: ReadReport) -> int | None:
    """Find the row with the most known column names, among those wider than the rows above."""
    max_width, counts = 0, {}
    for index, row in enumerate(rows):
        width = _count_cells(row)
        if width > max_width and (count := _count_known_names(row, report.column_mapping.values())):
            counts[index] = count
        max_width = max(max_width, width)
    return max(counts, key=counts.__getitem__, default=None)


def find_default_names(rows: Sequence[Sequence[str]], report: ReadReport) -> Sequence[str]:
    """Return --names, or else the column names of a known export that `rows` begin."""
    lines = ["\t".join(map(str.strip, row)) for row in rows if _count_cells(row) > 1]
    if report.options.names or not lines:
        return report.options.names
    # The first row may be the track that is playing now, which has no time.
    line = lines[1] if lines[0].endswith("\t") and len(lines) > 1 else lines[0]
    for pattern, names in _HEADERLESS_LAYOUTS.items():
        if match := re.fullmatch(f"{pattern}(?P<trailing>\t*)", line):
            return names.split(",") + [""] * len(match["trailing"])
    return ()


def _is_units_row(row: Sequence[str]) -> bool:
    return all(_UNIT.fullmatch(cell.strip()) for cell in row)


def read_header(rows: Sequence[Sequence[str]], report: ReadReport) -> Header:
    """Find the column names and the first data row in the leading `rows`."""
    non_blank = [index for index, row in enumerate(rows) if "".join(row).strip()]
    if not non_blank:
        return Header([], len(rows), is_present=False)
    index = find_header_index(rows, report) or non_blank[0]
    cells, data_start = rows[index], index + 1
    # A command may read several files, so --names applies only to those without a header.
    default_names = find_default_names(rows, report)
    if default_names and _count_known_names(cells) < min(2, len(cells)):
        cells, min_width = default_names, min(2, len(default_names))  # a title has one cell
        index = next((i for i in non_blank if _count_cells(rows[i]) >= min_width), non_blank[0])
        data_start = index
        if len(cells) != (width := len(rows[index])):
            raise report.build_error(f"--names gives {len(cells)} names for {width} columns")
    elif len(cells) > 1 and data_start in non_blank and _is_units_row(rows[data_start]):
        report.counts["rows of units below the header, dropped"] += 1
        data_start += 1
    report.counts["lines above the header, dropped"] += non_blank.index(index)
    names = [re.sub(ESCAPED_FORMULA, r"\1", cell.strip()) for cell in cells]
    names = [name or f"column {number}" for number, name in enumerate(names, 1)]
    report.record_header(names)
    return Header(names, data_start, is_present=data_start > index)
