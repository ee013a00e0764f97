"""The parser of each file format. To add a format, write a `Parser` and list it in `PARSERS`."""

import io
import itertools
import lzma
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetVisibleEnum

from daypart.batch.files import values
from daypart.batch.files.delimited import TextReader, parse_delimited
from daypart.batch.files.header import HEADER_SEARCH_ROWS, find_header_index, read_header
from daypart.batch.files.json_records import parse_json_document, parse_json_lines
from daypart.batch.files.reading import ReadReport
from daypart.batch.files.rows import Column, Rows

# Yields the chunks of a decompressed file, and records its format and header in the report.
type Parser = Callable[[IO[bytes], ReadReport], Iterator[Rows]]

_JSON_BLOCK_BYTES = 1 << 20  # small, since many live objects slow the garbage collector
_CHUNK_CELLS = 1 << 21
_UNCLOSED_FIRST_LINE = re.compile(rb"[^\r\n]*([\[{]|[^}\s],)[ \t]*[\r\n]")


def parse_text(file: IO[bytes], report: ReadReport, is_json: bool = False) -> Iterator[Rows]:
    """Parse a delimited table, or JSON if `is_json` or if the text starts with `{`."""
    text = TextReader(file, report.options.encoding)
    if not (content := text.prefix.lstrip()):
        return
    if not is_json and not content.startswith(b"{"):
        yield from parse_delimited(text, report)
        return
    blocks = iter(lambda: text.read_block(_JSON_BLOCK_BYTES), b"")
    blocks = itertools.chain([text.prefix + next(blocks, b"")], blocks)
    report.unit = "line"
    if content.startswith(b"[") or _UNCLOSED_FIRST_LINE.match(content):
        yield from parse_json_document(b"".join(blocks), report)
    else:
        yield from parse_json_lines(blocks, report)


def parse_parquet(file: IO[bytes], report: ReadReport) -> Iterator[Rows]:
    """Parse the columns of a Parquet `file` that `report.select_columns` returns."""
    import pyarrow.parquet

    parquet = pyarrow.parquet.ParquetFile(_make_seekable(file), pre_buffer=False)
    names = [name for name in parquet.schema_arrow.names if not name.startswith("__index_level_")]
    report.record_header(names)
    report.format, first_row = "Parquet", 1
    chunk_size = _CHUNK_CELLS // max(len(names), 32)
    for batch in parquet.iter_batches(chunk_size, columns=list(report.select_columns(names))):
        cells = {name: values.normalize_array(batch[name]) for name in batch.schema.names}
        yield Rows(report, cells, np.arange(first_row, first_row + len(batch)))
        first_row += len(batch)


def parse_dataframe(frame: pd.DataFrame, report: ReadReport) -> Iterator[Rows]:
    """Split `frame` into chunks. Rows count from 0, as in `iloc`. A named index is a column."""
    report.format = "DataFrame"
    levels = [name for name in frame.index.names if name is not None and name not in frame]
    frame = frame.reset_index(levels) if levels else frame
    report.record_header([str(name) for name in frame.columns])
    chunk_size = _CHUNK_CELLS // max(len(frame.columns), 8)
    for start in range(0, len(frame), chunk_size):
        chunk = frame.iloc[start : start + chunk_size]
        cells = {str(name): _convert_series(series) for name, series in chunk.items()}
        yield Rows(report, cells, np.arange(start, start + len(chunk)))


def _convert_series(series: pd.Series[Any]) -> Column:
    if series.dtype != object:
        return values.normalize_array(pa.array(series))
    cells = series.where(series.notna(), None)
    return [c.tolist() if isinstance(c, np.ndarray | np.number | np.bool_) else c for c in cells]


def parse_workbook(file: IO[bytes], report: ReadReport) -> Iterator[Rows]:
    """Parse --sheet, or the first visible sheet with a known column, or the first non-empty one."""
    try:
        book = CalamineWorkbook.from_filelike(_make_seekable(file))
        visible = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        if (sheet := report.options.sheet) and sheet not in book.sheet_names:
            raise report.build_error(f"no sheet {sheet!r} among: {', '.join(book.sheet_names)}")
        grids = {n: grid for n in ([sheet] if sheet else visible) if (grid := _read_grid(book, n))}
    except CalamineError as error:
        raise report.build_error(f"is not a readable workbook: {error}") from None
    if not grids:
        raise report.build_error("is empty")
    sheet = min(
        grids, key=lambda name: find_header_index(grids[name][:HEADER_SEARCH_ROWS], report) is None
    )
    report.format, grid = f"workbook, sheet {sheet!r}", grids[sheet]
    report.counts[f"sheets other than {sheet!r}, ignored (see --sheet)"] += len(grids) - 1
    names, start, _ = read_header(grid[:HEADER_SEARCH_ROWS], report)
    cells = {
        name: pa.array([row[index] or None for row in grid[start:]], pa.string())
        for index, name in enumerate(names)
    }
    rows = Rows(report, cells, np.arange(start, len(grid)) + 1, is_typed=False)
    rows.drop_non_data_rows()
    yield rows


def _read_grid(book: CalamineWorkbook, sheet_name: str) -> list[list[str]]:
    """Read a sheet's cells as text, from row 1. An error such as `#REF!` keeps its text."""
    sheet = book.get_sheet_by_name(sheet_name, load_merged_cells=False)
    return [
        [c.value if isinstance(c, CellError) else values.format_cell(c) or "" for c in row]
        for row in sheet.to_python(skip_empty_area=False, preserve_errors=True)
    ]


def _make_seekable(file: IO[bytes]) -> IO[bytes]:
    is_compressed = isinstance(file, pa.CompressedInputStream | lzma.LZMAFile)
    return io.BytesIO(file.read()) if is_compressed else file


PARSERS: dict[str, Parser] = {  # by file suffix; `parse_text` reads any other
    **dict.fromkeys([".csv", ".tsv", ".txt"], parse_text),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], partial(parse_text, is_json=True)),
    **dict.fromkeys([".parquet", ".pq"], parse_parquet),
    **dict.fromkeys([".xlsx", ".xlsm", ".xls", ".ods"], parse_workbook),
}
