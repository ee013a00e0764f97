"""The options for reading a file, and the report of one pass over it."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Self

import pandas as pd
import pyarrow as pa

from daypart.schemas.errors import DaypartError
from daypart.schemas.field_names import AmbiguousNameError
from daypart.schemas.mapping import TypeMap, normalize_fields
from daypart.schemas.zones import normalize_zone_name

Source = str | os.PathLike[str] | pd.DataFrame
Dates = Literal["day-first", "month-first", "serial", "epoch"]
_MAX_EXAMPLES = 5
_MAX_CAUSES = 10


def print_notes(report: ReadReport) -> None:
    """Print the notes of `report` to stderr."""
    for note in report.notes:
        print(f"daypart: {report.name}: {note}", file=sys.stderr)


@dataclass(frozen=True)
class ReadOptions:
    """Settings that a file's content doesn't determine. docs/files.md describes each."""

    columns: Mapping[str, str] = field(default_factory=dict)  # field -> column name
    names: tuple[str, ...] = ()  # the header of a file that has none
    user: str | None = None
    sheet: str | None = None
    encoding: str = "utf-8"
    dates: Dates | None = None
    local_times: str | None = None
    decimal_comma: bool = False
    missing: tuple[str, ...] = ()
    trust_units: bool = False
    skip_bad_rows: bool = False
    min_user_events: int = 0
    min_track_events: int = 0
    report: Callable[[ReadReport], None] = print_notes  # called once a file is read to its end
    types: Mapping[str, str] = field(default_factory=dict)  # file's type -> event type or `ignore`

    def __post_init__(self) -> None:
        try:
            "".encode(self.encoding)
            zone = normalize_zone_name(self.local_times or "")
            object.__setattr__(self, "local_times", zone or None)
        except LookupError:
            raise DaypartError(f"--encoding {self.encoding!r} is not a text encoding") from None
        except ValueError as error:
            raise DaypartError(f"--local-times: {error}") from None
        try:
            TypeMap(self.types)
        except ValueError as error:
            raise DaypartError(f"--type: {error}") from None


DEFAULT_READ_OPTIONS = ReadOptions()


class ReadReport:
    """The state of one pass over `source`: its format, its columns and the rows dropped."""

    def __init__(self, source: Source, options: ReadOptions) -> None:
        self.source, self.options = source, options
        self.column_mapping = normalize_fields(options.columns)
        self.name = "the DataFrame" if isinstance(source, pd.DataFrame) else os.fspath(source)
        self.member = self.name  # the current file of a zip or a directory
        self.unit = "row"
        self.format = self.layout = ""
        self.header: dict[str, None] = {}
        self.used_columns: dict[str, str] = {}  # column name -> field
        self.counts: Counter[str] = Counter()
        self.warnings: list[str] = []
        self.bad_row_causes: Counter[str] = Counter()
        self.is_empty = self.has_plausible_times = False
        self.dates = options.dates
        self.decimal_comma = options.decimal_comma
        self.ungrouped_columns: set[str] = set()  # of integers with no thousands separators
        self.examples: list[str] = []
        self._completed_checks: set[str] = set()
        # Maps a header to the columns to parse, each with its expected Arrow type.
        self.select_columns: Callable[[list[str]], dict[str, str]]
        self.select_columns = lambda header: dict.fromkeys(header, "string")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is None:
            self.options.report(self)
        elif isinstance(error, AmbiguousNameError):
            raise self.build_error(f"{error}; choose with --column") from None
        elif isinstance(error, pa.ArrowException | UnicodeError):
            raise self.build_error(f"a column can't be converted: {error}") from None

    @property
    def bad_row_count(self) -> int:
        return self.bad_row_causes.total()

    @property
    def ignored_columns(self) -> list[str]:
        return [name for name in self.header if name not in self.used_columns]

    @property
    def notes(self) -> list[str]:
        notes = [f"{label}: {count:,}" for label, count in self.counts.items() if count]
        notes += self.warnings
        if self.bad_row_count:
            causes = self.bad_row_causes.most_common(_MAX_CAUSES)
            notes.append(f"bad rows, skipped: {self.bad_row_count:,}")
            notes += [f"bad rows ({cause}): {count:,}" for cause, count in causes]
            notes += self.examples
        return ["has no rows"] if self.is_empty and not notes else notes

    def record_header(self, names: Sequence[str]) -> None:
        """Add the column `names` to `header`. Raise `DaypartError` on a duplicate."""
        if duplicates := [name for name, count in Counter(names).items() if count > 1]:
            hint = "if there is no header, give --names"
            raise self.build_error(f"the header has {duplicates[0][:60]!r} twice; {hint}")
        self.header |= dict.fromkeys(names)

    def is_first_check(self, check: str) -> bool:
        """Return true once for each `check`. Whole columns are validated on their first chunk."""
        is_first = check not in self._completed_checks
        self._completed_checks.add(check)
        return is_first

    def build_error(self, reason: str, line: int | None = None) -> DaypartError:
        """Build an error that names the file, the `line` and the `reason`."""
        location = "" if line is None else f", {self.unit} {line}"
        return DaypartError(f"{self.member}{location}: {reason}")

    def build_no_rows_error(self) -> DaypartError:
        """Build the error for a source with no usable rows, with the reasons for any dropped."""
        reasons = "; ".join(self.notes) if self.bad_row_count or self.counts.total() else ""
        return self.build_error(f"has no usable rows ({reasons})" if reasons else "has no rows")

    def reject_line(self, line: int, reason: str, cause: str = "") -> None:
        """Raise for the invalid row at `line`, or count it by `cause` under `skip_bad_rows`.

        `cause` is `reason` without the row's values; by default, its text before a colon.
        """
        if not self.options.skip_bad_rows:
            raise self.build_error(f"{reason} (--skip-bad-rows drops such rows)", line)
        self.bad_row_causes[cause or reason.partition(": ")[0]] += 1
        if len(self.examples) < _MAX_EXAMPLES:
            member = self.member.removeprefix(self.name).lstrip("/")
            self.examples.append(f"{member} {self.unit} {line}: {reason}".lstrip())
