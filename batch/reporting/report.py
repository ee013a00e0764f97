"""`Report`, and its conversion to text, JSON, HTML and DataFrames."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import orjson

from daypart.batch.reporting.content import Cell, Column, Estimate, Headline, Section, Table
from daypart.batch.reporting.terminal import escape_control_characters, render_text
from daypart.schemas.errors import DaypartError

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class Report:
    """A command's result. `text` is its summary; `facts` is metadata, such as `{"users": 25}`."""

    title: str
    text: str = ""
    facts: Mapping[str, Cell] = field(default_factory=dict)
    headlines: Sequence[Headline] = ()
    sections: Sequence[Section] = ()

    @property
    def tables(self) -> dict[str, Table]:
        return {table.name: table for section in self.sections for table in section.tables}

    def frame(self, name: str | None = None) -> pd.DataFrame:
        """Return the table `name`, by default the first, as a DataFrame."""
        import pandas as pd

        tables = self.tables
        name = next(iter(tables), "") if name is None else name
        if name not in tables:
            raise DaypartError(f"the report has no table {name!r}; it has {', '.join(tables)}")
        return pd.DataFrame([_flatten_row(row) for row in tables[name].rows])

    def to_json(self) -> str:
        """Serialize the facts, and each table's rows under its name. NaN becomes null."""
        document = {
            "title": escape_control_characters(self.title),
            "summary": self.text,
            "facts": _flatten_row(self.facts),
            "tables": {
                name: [_flatten_row(row) for row in table.rows]
                for name, table in self.tables.items()
            },
        }
        return orjson.dumps(
            document, option=orjson.OPT_INDENT_2 | orjson.OPT_SERIALIZE_NUMPY
        ).decode()

    def to_text(self) -> str:
        """Render plain text, without plots and `detail` tables."""
        return render_text(self.title, self.text, self._format_facts(), self.sections)

    def to_html(self) -> str:
        """Render one self-contained HTML page with no scripts."""
        import jinja2

        from daypart.batch.reporting.plots import render_svg

        environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(Path(__file__).parent),
            autoescape=True,
            finalize=lambda item: escape_control_characters(item) if type(item) is str else item,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        return environment.get_template("page.html").render(
            vars(self) | {"facts": self._format_facts()}, render_svg=render_svg
        )

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        """Embed the page in a notebook, in an iframe that isolates their styles."""
        return (
            f'<iframe sandbox title="{escape(self.title)}" srcdoc="{escape(self.to_html())}" '
            'style="width:100%;height:720px;border:0"></iframe>'
        )

    def _format_facts(self) -> dict[str, str]:
        return {
            name.replace("_", " "): Column(name, ".4g").text(value)
            for name, value in self.facts.items()
        }


def _flatten_row(row: Mapping[str, Cell]) -> dict[str, Any]:
    """Expand each `Estimate` `x` of `row` into the keys `x`, `x_low` and `x_high`."""
    flattened: dict[str, Any] = {}
    for key, cell in row.items():
        if isinstance(cell, Estimate):
            flattened |= {key: cell.value, f"{key}_low": cell.low, f"{key}_high": cell.high}
        else:
            flattened[key] = cell
    return flattened
