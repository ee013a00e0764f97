"""A parsed chunk of a table, with the source line of each row."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from daypart.batch.files.reading import ReadReport
from daypart.schemas.errors import DaypartError
from daypart.schemas.field_names import find_name, match_name

type Array = Any  # a pyarrow array; the library has no type hints
type Column = Any  # an `Array`, or a list of JSON values, which may differ in type
type Mask = NDArray[np.bool_]
_TOTALS_ROW = re.compile(r"\t*(grand )?totals?:?(\t[\d.,+-]*)+", re.IGNORECASE)


@dataclasses.dataclass
class Rows:
    """Columns of equal length. Dropping a row only clears its entry in the mask `kept`."""

    report: ReadReport
    cells: dict[str, Column]
    line_numbers: NDArray[np.int64]
    is_typed: bool = True  # false for CSV and spreadsheets, whose cells are editable text
    parse_errors: list[tuple[int, str]] = dataclasses.field(default_factory=list)  # line, reason

    def __post_init__(self) -> None:
        self.kept: Mask = np.ones(len(self), bool)

    def __len__(self) -> int:
        return len(self.line_numbers)

    def lookup_column(self, field: str, *aliases: str) -> str | None:
        """Look up the column of `field`, by --column, its name or an alias."""
        if field in self.cells and field not in self.report.header:  # derived from other columns
            return field
        return find_name(self.cells, self.report.column_mapping, field, *aliases)

    def find_column(self, field: str, *aliases: str) -> str | None:
        """Look up the column of `field`, and mark it as used."""
        if column := self.lookup_column(field, *aliases):
            self.report.used_columns.setdefault(column, field)
        return column

    def require_column(self, field: str, *aliases: str) -> str:
        """Find the column of `field`, or raise `DaypartError`."""
        if column := self.find_column(field, *aliases):
            return column
        alternative = "--user ID gives the user" if field == "user_id" else "--names gives a header"
        raise self.build_column_error(field, f"--column {field}=NAME maps one; {alternative}")

    def build_column_error(self, field: str, hint: str) -> DaypartError:
        """Build the error for a `field` that has no column."""
        header = ", ".join(repr(name)[1:-1] for name in self.report.header)[:300]
        return self.report.build_error(f"no column for {field} among: {header}. {hint}")

    def match_column(self, name: str) -> str | None:
        """Return the column that equals `name` after normalization."""
        return match_name(self.cells, name)

    def list_unused(self) -> list[str]:
        """List the columns that no field uses."""
        return [name for name in self.cells if name not in self.report.used_columns]

    def reject_values(self, mask: Mask | Array, column: str, reason: str) -> None:
        """Reject the rows in `mask`, quoting their value in `column`."""
        for index in np.flatnonzero(np.asarray(mask) & self.kept).tolist():
            cell = self.cells[column][index]
            try:
                value = cell.as_py() if isinstance(cell, pa.Scalar) else cell
            except OverflowError:  # a time outside the range of `datetime`
                value = cell.value
            quoted_value = "" if value in (None, "") else f" {str(value)[:60]!r}"
            self.reject_row(index, f"{column}{quoted_value} {reason}", f"{column} {reason}")

    def reject_row(self, index: int, reason: str, cause: str = "") -> None:
        """Reject the row at `index`, unless it is already dropped."""
        if self.kept[index]:
            self.kept[index] = False
            self.report.reject_line(int(self.line_numbers[index]), reason, cause)

    def count_rows(self, mask: Mask | Array, label: str) -> None:
        """Add the kept rows in `mask` to the report's counter `label`."""
        self.report.counts[label] += int((np.asarray(mask) & self.kept).sum())

    def drop_rows(self, mask: Mask | Array, label: str) -> None:
        """Drop the valid but unusable rows in `mask`, and count them under `label`."""
        self.count_rows(mask, f"{label}, dropped")
        self.kept[np.asarray(mask)] = False

    def drop_non_data_rows(self) -> None:
        """Drop, uncounted, the rows whose cells are all blank. Drop and count a last totals row."""
        is_blank = np.ones(len(self), bool)
        for column in self.cells.values():
            if is_blank.any():
                is_space = pc.utf8_is_space if column.type == pa.string() else pc.is_null
                is_blank &= np.asarray(is_space(column).fill_null(True))
        self.kept[is_blank] = False
        for index in np.flatnonzero(self.kept)[-1:].tolist():
            cells = [str(column[index].as_py() or "").strip() for column in self.cells.values()]
            if "" in cells and _TOTALS_ROW.fullmatch("\t".join(cells)):
                self.drop_rows(np.arange(len(self)) == index, "totals rows")

    def to_frame(self, columns: Mapping[str, Array]) -> pd.DataFrame:
        """Build a DataFrame from the kept rows of the converted `columns`."""
        table = pa.table(dict(columns))
        table = table if self.kept.all() else table.filter(self.kept)
        frame: pd.DataFrame = table.to_pandas(use_threads=False)
        return frame
