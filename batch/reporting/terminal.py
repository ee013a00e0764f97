"""Render a report as plain text, for a terminal or a pipe."""

import io
import textwrap
from collections.abc import Mapping, Sequence

from daypart.batch.reporting.content import Section, Table

_PARAGRAPH_WIDTH = 100


def render_text(
    title: str, text: str, facts: Mapping[str, str], sections: Sequence[Section]
) -> str:
    """Render a report's parts, omitting plots and `detail` tables."""
    summary = ", ".join(f"{name}: {value}" for name, value in facts.items())
    blocks = [_format_heading(title, "="), _wrap_paragraph(summary), _wrap_paragraph(text)]
    for section in sections:
        tables = [table for table in section.tables if table.rows and not table.detail]
        if tables or not (section.tables or section.plots):
            blocks += [_format_heading(section.title, "-"), _wrap_paragraph(section.text)]
            blocks += map(_format_table, tables)
    return "\n\n".join(filter(None, blocks))


def escape_control_characters(text: str) -> str:
    """Replace unprintable characters, which could move the cursor or forge a line, by escapes."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _format_heading(title: str, underline: str) -> str:
    from rich.cells import cell_len

    title = escape_control_characters(title)
    return f"{title}\n{underline * cell_len(title)}"


def _wrap_paragraph(text: str) -> str:
    return textwrap.fill(escape_control_characters(text), _PARAGRAPH_WIDTH, break_on_hyphens=False)


def _format_table(table: Table) -> str:
    import rich.table
    from rich.align import Align
    from rich.console import Console
    from rich.text import Text

    columns = []
    for label, is_text, cells in table.format_columns():
        width = max(len(note) for _, note, _ in cells)
        text_width = max(len(text) for text, _, _ in cells) + 1 if is_text else 0
        values = [
            f"{text.ljust(text_width)} {note:{width}}" if width else text for text, note, _ in cells
        ]
        # `Text` is never parsed as markup. `Align`, unlike `justify`, keeps the interval's padding.
        align_cell = Align.left if is_text else Align.right
        texts = map(escape_control_characters, [label, *values])
        columns.append([align_cell(Text(value)) for value in texts])
    grid = rich.table.Table.grid(padding=(0, 2))
    for row in zip(*columns, strict=True):
        grid.add_row(*row)
    # The width is unlimited in effect, so that no cell is wrapped or truncated.
    output = io.StringIO()
    Console(file=output, width=10**9, color_system=None, force_jupyter=False).print(grid)
    lines = [line.rstrip() for line in output.getvalue().splitlines()]
    return "\n".join([escape_control_characters(table.title), *lines] if table.title else lines)
