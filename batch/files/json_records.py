"""Parse JSON and JSON Lines, whose records may be wrapped in objects such as an API's pages."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import orjson

from daypart.batch.files import values
from daypart.batch.files.reading import ReadReport
from daypart.batch.files.rows import Rows
from daypart.schemas.field_names import (
    find_joined_names,
    find_name,
    flatten_record,
    list_group_names,
    normalize_name,
)

type NumberedRecords = list[tuple[int, Any]]
_CHUNK_RECORDS = 1 << 14


def parse_json_lines(blocks: Iterator[bytearray], report: ReadReport) -> Iterator[Rows]:
    """Parse `blocks` of whole lines, each of which is a JSON object."""
    report.format, line_numbers = "JSON Lines", itertools.count(1)
    for block in blocks:
        records, errors = [], []
        for line, number in zip(block.splitlines(), line_numbers, strict=False):
            try:
                records.append((number, orjson.loads(line)))
            except orjson.JSONDecodeError as error:
                if line.strip():
                    errors.append((number, f"is not JSON: {error.msg} at column {error.colno}"))
        if records and _is_wrapper(records[0][1], report.column_mapping):
            records = [
                (number, record)
                for number, wrapper in records
                for record in _unwrap_records(wrapper, report.column_mapping)
            ]
        yield _build_rows(records, errors, report)


def parse_json_document(content: bytes, report: ReadReport) -> Iterator[Rows]:
    """Parse `content` as an object or an array of objects."""
    try:
        document = orjson.loads(content)
    except orjson.JSONDecodeError as error:
        raise report.build_error(f"is not JSON: {error.msg}", error.lineno) from None
    report.format, report.unit = "JSON", "record"
    records = document if isinstance(document, list) else [document]
    if records and _is_wrapper(records[0], report.column_mapping):
        records = [r for page in records for r in _unwrap_records(page, report.column_mapping)]
    for chunk in itertools.batched(enumerate(records, 1), _CHUNK_RECORDS, strict=False):
        yield _build_rows(list(chunk), [], report)


def _is_record(value: object, fields: Mapping[str, str]) -> bool:
    """Return whether `value` is an object that identifies a track or a request."""
    if not isinstance(value, dict):
        return False
    names = flatten_record(value, list_group_names(fields)).keys()
    return bool(
        find_joined_names(names, fields, "track_id")
        or find_name(names, fields, "track_id", "id")
        or find_name(names, fields, "request_id")
    )


def _is_wrapper(value: object, fields: Mapping[str, str]) -> bool:
    return not _is_record(value, fields) and bool(_find_record_list(value, fields))


def _find_record_list(value: object, fields: Mapping[str, str]) -> list[Any]:
    """Find the longest list of records nested in `value`."""
    if isinstance(value, list):
        if not value or _is_record(value[0], fields):
            return value
        return [record for page in value for record in _find_record_list(page, fields)]
    members = value.items() if isinstance(value, dict) else ()
    group_names = list_group_names(fields)
    lists = (
        _find_record_list(v, fields) for k, v in members if normalize_name(k) not in group_names
    )
    return max(lists, key=len, default=[])


def _unwrap_records(wrapper: Any, fields: Mapping[str, str]) -> list[Any]:
    """Return the records in `wrapper`, each with the wrapper's user unless it has its own."""
    if _is_record(wrapper, fields):
        return [wrapper]
    records = _find_record_list(wrapper, fields)
    name = find_name(wrapper, fields, "user_id") if isinstance(wrapper, dict) else None
    if not name:
        return records
    return [{name: wrapper[name]} | r if isinstance(r, dict) else r for r in records]


def _build_rows(
    records: NumberedRecords, errors: list[tuple[int, str]], report: ReadReport
) -> Rows:
    errors += [(n, "is not a JSON object") for n, record in records if not isinstance(record, dict)]
    records = [pair for pair in records if isinstance(pair[1], dict)] if errors else records
    cells = values.transpose_records([record for _, record in records], report)
    report.record_header(list(cells))
    # A key that only earlier chunks have is an empty cell, not a missing column.
    cells |= {name: [None] * len(records) for name in report.header if name not in cells}
    line_numbers = np.array([number for number, _ in records], np.int64)
    return Rows(report, cells, line_numbers, parse_errors=sorted(errors))
