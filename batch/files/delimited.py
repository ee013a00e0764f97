"""CSV and TSV, parsed by Arrow one block at a time, so that each row's line number is known."""

import codecs
import csv
import io
import itertools
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from daypart.batch.files.header import (
    HEADER_SEARCH_ROWS,
    find_default_names,
    find_header_index,
    read_header,
)
from daypart.batch.files.reading import ReadReport
from daypart.batch.files.rows import Rows

BLOCK_BYTES = 8 << 20
_UNIT_SEPARATOR = "\x1f"  # replaces `::`, since Arrow takes a single character
_DELIMITERS = {
    ",": "CSV",
    "\t": "TSV",
    ";": "CSV with semicolons",
    "|": "CSV with bars",
    "::": "text with double colons",
    " ": "text with spaces",
}
_MAX_HEADER_LENGTH = 120_000  # below the csv module's field size limit
_OPENING_FENCE = re.compile(rb"(\s*)(`{3,}|~{3,})[\w \t-]*(?=[\r\n])")


class TextReader:
    """A text `file` as blocks of whole lines in UTF-8. `prefix` is the first block.

    The lines of a Markdown code fence around the text are read as blank.
    """

    def __init__(self, file: IO[bytes], encoding: str) -> None:
        stream: Any = file
        if encoding != "utf-8":
            stream = pa.transcoding_input_stream(pa.input_stream(file), encoding, "utf-8")
        self._stream = io.BufferedReader(stream)
        self._fence = b""
        self.prefix = self.read_block(1 << 16).removeprefix(codecs.BOM_UTF8)
        if opening := _OPENING_FENCE.match(bytes(self.prefix)):
            self._fence = opening[2]
            self.prefix = self._remove_closing_fence(self.prefix)
            del self.prefix[opening.end(1) : opening.end()]

    def read_block(self, size: int) -> bytearray:
        """Read `size` bytes and the rest of their last line. Raise if they are not UTF-8."""
        block = bytearray(size)  # filled in place: a copy of each block adds 10% to the time
        del block[self._stream.readinto(block) :]
        block += self._stream.readline()
        if not block.isascii():
            block.decode()
        return self._remove_closing_fence(block)

    def _remove_closing_fence(self, block: bytearray) -> bytearray:
        is_last = self._fence and not self._stream.peek(1).strip()
        return block.rstrip().removesuffix(self._fence) + b"\n" if is_last and block else block


def parse_delimited(text: TextReader, report: ReadReport) -> Iterator[Rows]:
    """Parse `text` as a table with any of the supported delimiters."""
    lines = text.prefix.splitlines(keepends=True)
    delimiter, leading_rows = _detect_delimiter(lines[:HEADER_SEARCH_ROWS], report)
    names, start, has_header = read_header(leading_rows, report)
    if not names:
        raise report.build_error(f"has no header in its first {HEADER_SEARCH_ROWS} lines")
    report.format, report.unit = _DELIMITERS[delimiter], "line"
    report.decimal_comma |= delimiter == ";"
    # A TSV dump with no header, such as Last.fm's, doesn't escape the quotes in its titles.
    is_quoted = delimiter not in {"\t", "::"} or has_header or lines[start].startswith(b'"')
    parser = _BlockParser(
        text,
        report,
        names,
        delimiter.replace("::", _UNIT_SEPARATOR),
        is_quoted,
        next_line=start + 1,
    )
    # A caller that detects the file's kind stops after the first block, so none is read ahead.
    yield parser.parse_block(bytearray().join(lines[start:]) + text.read_block(BLOCK_BYTES))
    with ThreadPoolExecutor(1) as pool:  # Arrow parses the next block while this one is converted
        rows = parser.parse_next_block()
        while rows is not None:
            next_rows = pool.submit(parser.parse_next_block)
            yield rows
            rows = next_rows.result()


def _detect_delimiter(lines: list[bytearray], report: ReadReport) -> tuple[str, list[list[str]]]:
    """Return the delimiter that gives the widest header, and `lines` split by it.

    `csv.Sniffer` fails on a file with a title line, a ragged row or a single column.
    """
    texts = [line.decode()[:_MAX_HEADER_LENGTH] for line in lines]
    splits = {d: [_split_line(text, d) for text in texts] for d in _DELIMITERS}

    def score_split(delimiter: str) -> tuple[bool, bool, bool, int]:
        rows = splits[delimiter]
        index, names = find_header_index(rows, report), find_default_names(rows, report)
        widths = [len(row) for row in rows[index:] if row] or [0]
        width = len(names) if index is None and len(names) in widths else widths[0]
        return width > 1, width == len(names), index is not None, width

    # Spaces also occur in titles and names, so they delimit only where nothing else does.
    delimiter = max((d for d in splits if d != " "), key=score_split)
    is_single_column = not any(score_split(delimiter)[:3])
    delimiter = " " if is_single_column and any(score_split(" ")[1:3]) else delimiter
    return delimiter, splits[delimiter]


def _split_line(line: str, delimiter: str) -> list[str]:
    if delimiter == "::":
        return line.rstrip("\r\n").split(delimiter) if line.strip() else []
    return next(csv.reader([line], delimiter=delimiter), [])


@dataclass
class _BlockParser:
    text: TextReader
    report: ReadReport
    names: list[str]
    delimiter: str
    is_quoted: bool
    next_line: int

    def parse_next_block(self) -> Rows | None:
        block = self.text.read_block(BLOCK_BYTES)
        return self.parse_block(block) if block else None

    def parse_block(self, block: bytearray) -> Rows:
        block = block if block.endswith(b"\n") else block + b"\n"
        if self.delimiter == _UNIT_SEPARATOR:
            block = block.replace(b"::", _UNIT_SEPARATOR.encode())
        column_types = self.report.select_columns(self.names)
        table, ragged_rows = self._read_csv(block, column_types)
        starts = np.arange(table.num_rows + len(ragged_rows) + 1) + self.next_line
        if self.is_quoted and b'"' in block and _has_multiline_record(block, len(starts) - 1):
            block, starts = self._extend_to_record_end(block)
            table, ragged_rows = self._read_csv(block, column_types)
        self.next_line = int(starts[-1])
        cells = {name: _unchunk_array(table[name]) for name in column_types}
        line_numbers = np.delete(starts[:-1], [row.number - 1 for row in ragged_rows])
        rows = Rows(self.report, cells, line_numbers, is_typed=False)
        for row in ragged_rows:
            if row.text.strip(" \t" + self.delimiter):
                reason = f"has {row.actual_columns} cell(s), not {len(self.names)}"
                rows.parse_errors.append((int(starts[row.number - 1]), reason))
        rows.drop_non_data_rows()
        return rows

    def _read_csv(self, block: bytearray, column_types: dict[str, str]) -> tuple[Any, list[Any]]:
        """Return the table, and the rows with too many or too few cells."""
        ragged_rows: list[Any] = []

        def skip_row(row: object) -> str:
            ragged_rows.append(row)
            return "skip"

        read_options = pyarrow.csv.ReadOptions(
            column_names=self.names, use_threads=False, block_size=len(block) + 1
        )
        parse_options = pyarrow.csv.ParseOptions(
            delimiter=self.delimiter,
            quote_char='"' if self.is_quoted else False,
            ignore_empty_lines=False,
            invalid_row_handler=skip_row,
        )
        convert_options = pyarrow.csv.ConvertOptions(
            column_types=column_types,
            include_columns=list(column_types),
            null_values=[""],
            strings_can_be_null=True,
            check_utf8=False,
        )
        try:
            stream = pa.BufferReader(block)
            table = pyarrow.csv.read_csv(stream, read_options, parse_options, convert_options)
        except pa.ArrowInvalid:  # read as text, the invalid cell is later reported with its line
            if set(column_types.values()) == {"string"}:
                raise
            return self._read_csv(block, dict.fromkeys(column_types, "string"))
        return table, ragged_rows

    def _extend_to_record_end(self, block: bytearray) -> tuple[bytearray, Any]:
        """Return `block` extended to the end of its last record, and each record's first line.

        Arrow silently reads the rows after an unclosed quote as one cell; the csv module raises.
        """
        block_lines, starts = block.splitlines(keepends=True), [self.next_line]
        later_lines = iter(lambda: self.text.read_block(0), b"")
        lines, consumed_lines = itertools.tee(itertools.chain(block_lines, later_lines))
        reader = csv.reader(map(bytearray.decode, lines), delimiter=self.delimiter, strict=True)
        while reader.line_num < len(block_lines):
            try:
                next(reader)
            except csv.Error as error:
                if self.next_line + reader.line_num > starts[-1] + 1 or "end of data" in str(error):
                    raise self.report.build_error("a quote is never closed", starts[-1]) from None
            starts.append(self.next_line + reader.line_num)
        return bytearray().join(itertools.islice(consumed_lines, reader.line_num)), np.array(starts)


def _unchunk_array(array: Any) -> Any:
    return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()  # which copies


def _has_multiline_record(block: bytearray, record_count: int) -> bool:
    line_count = int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
    last_line = block[block.rfind(b"\n", 0, -1) + 1 :]
    return record_count != line_count or last_line.count(b'"') % 2 == 1
