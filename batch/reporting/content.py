"""The data model of a report. All strings are plain text, which the renderers escape."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Literal, NamedTuple


class Estimate(NamedTuple):
    """A value and its 95% interval, whose bounds are NaN if it has none."""

    value: float
    low: float = math.nan
    high: float = math.nan


Cell = str | bool | int | float | Estimate | None
# A heading, whether the column holds text, and each cell's (text, interval or gloss, is best).
type FormattedColumn = tuple[str, bool, list[tuple[str, str, bool]]]


def get_point_value(cell: Cell) -> float:
    """Return the numeric value of `cell`, or NaN if it has none."""
    if isinstance(cell, Estimate):
        return cell.value
    return float(cell) if isinstance(cell, Real) else math.nan


@dataclass(frozen=True)
class Column:
    """A column's heading, its float format, and whether high or low values are best.

    `glosses` maps a text cell to a description, which is rendered with it.
    """

    label: str
    format: str = ".4f"
    best: Literal["high", "low"] | None = None
    unit: str = ""
    glosses: Mapping[str, str] = field(default_factory=dict)

    def text(self, cell: Cell) -> str:
        """Format `cell` without its interval."""
        if isinstance(cell, str):
            return cell
        if isinstance(cell, bool):
            return "yes" if cell else "no"
        if isinstance(cell, Integral):
            return f"{cell:,}{self.unit}"
        value = get_point_value(cell)
        return "–" if math.isnan(value) else f"{value:{self.format}}{self.unit}"

    def format_note(self, cell: Cell) -> str:
        """Return the gloss or the interval of `cell`, or "" if it has none."""
        return self.glosses.get(cell, "") if isinstance(cell, str) else self.format_interval(cell)

    def format_interval(self, cell: Cell) -> str:
        """Format the interval of `cell`, or return "" if it has none."""
        if not isinstance(cell, Estimate) or math.isnan(cell.low) or cell.low == cell.high:
            return ""
        return f"[{cell.low:{self.format}}, {cell.high:{self.format}}]"


@dataclass(frozen=True)
class Table:
    """Rows keyed by column name. `name` is its key in JSON, and unique in its report.

    A `detail` table is collapsed in HTML and omitted from plain text.
    """

    name: str
    rows: Sequence[Mapping[str, Cell]]
    columns: Mapping[str, Column] = field(default_factory=dict)
    title: str = ""
    detail: bool = False

    def format_columns(self) -> Iterator[FormattedColumn]:
        """Format each key of `rows`, in order, with a default `Column` if `columns` has none."""
        for key in dict.fromkeys(key for row in self.rows for key in row):
            column = self.columns.get(key) or Column(key.replace("_", " ").capitalize())
            cells = [row.get(key) for row in self.rows]
            values = {value for value in map(get_point_value, cells) if not math.isnan(value)}
            select_best = max if column.best == "high" else min
            best = select_best(values) if column.best and len(values) > 1 else math.nan
            texts = [
                (column.text(c), column.format_note(c), get_point_value(c) == best) for c in cells
            ]
            yield column.label, any(isinstance(cell, str | bool) for cell in cells), texts


@dataclass(frozen=True)
class LinePlot:
    """One line for each series, over numeric or categorical `x`. NaN leaves a gap."""

    title: str
    x: Sequence[float] | Sequence[str]
    series: Mapping[str, Sequence[float]]
    x_label: str = ""
    y_label: str = ""
    baseline: tuple[str, float] | None = None


@dataclass(frozen=True)
class BarPlot:
    """Horizontal bars from zero, with an error bar for each interval."""

    title: str
    bars: Mapping[str, float | Estimate]
    label: str = ""
    format: str = ".4f"
    baseline: tuple[str, float] | None = None


class RadarPlot(LinePlot):
    """One polygon for each series, over three or more axes `x` that run from 0 to 1."""


Plot = LinePlot | BarPlot


@dataclass(frozen=True)
class Section:
    """A titled group of tables and plots. Only HTML has plots, so tabulate their values too."""

    title: str
    text: str = ""
    tables: Sequence[Table] = ()
    plots: Sequence[Plot] = ()


class Headline(NamedTuple):
    """A key metric for the top of the page, already formatted."""

    label: str
    value: str
    note: str = ""
