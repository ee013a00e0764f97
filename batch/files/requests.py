"""Read recommendation requests, with one row per request or one per candidate."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from datetime import UTC
from typing import Any

from pydantic import ValidationError

from daypart.batch.files import nested, numeric, values
from daypart.batch.files.ids import read_ids
from daypart.batch.files.layouts import find_timestamp, read_rows
from daypart.batch.files.reading import DEFAULT_READ_OPTIONS, ReadOptions, ReadReport, Source
from daypart.batch.files.rows import Rows
from daypart.batch.files.times import read_times
from daypart.schemas import limits
from daypart.schemas.epoch import to_datetime
from daypart.schemas.errors import format_validation_error
from daypart.schemas.field_values import convert_offset
from daypart.schemas.mapping import FieldMapping
from daypart.schemas.messages import RECOMMENDATION, Recommendation
from daypart.schemas.zones import get_zone

type Payload = dict[str, Any]
_PARAMETERS = ("time_zone", "scorer", "lambda", "opposite", "limit", "explain", "surface")
_CHUNK_SIZE = 256


def read_requests(
    source: Source,
    options: ReadOptions = DEFAULT_READ_OPTIONS,
    *,
    dimensions: Sequence[str] | None = None,
) -> Iterator[list[Recommendation]]:
    """Yield chunks of the validated requests in `source`, in file order.

    The context holds `time_of_day` and `dimensions`, or by default every dimension in the file.
    """
    with ReadReport(source, options) as report:
        grouper = _CandidateGrouper(dimensions)
        for rows in read_rows(report):
            if not rows.find_column("candidates") and rows.find_column("track_id"):
                grouper.add_rows(rows)
                continue
            lists = _read_candidates(rows, rows.require_column("candidates"))
            payloads = [
                (line, payload | {"candidates": lists[i]})
                for i, line, payload in _read_payloads(rows, dimensions)
            ]
            yield from _validate_payloads(payloads, report)
        yield from _validate_payloads(grouper.build_payloads(), report)


def _validate_payloads(
    payloads: list[tuple[int, Payload]], report: ReadReport
) -> Iterator[list[Recommendation]]:
    for chunk in itertools.batched(payloads, _CHUNK_SIZE, strict=False):
        messages = []
        for line, payload in chunk:
            try:
                messages.append(RECOMMENDATION.validate_python(payload))
            except ValidationError as error:
                reason = format_validation_error(error)
                report.reject_line(line, reason, re.sub(r"\.\d+", "", reason))
        if messages:
            yield messages


def _read_candidates(rows: Rows, name: str) -> list[Any]:
    mapping = FieldMapping("recommendations", rows.report.column_mapping)
    return list(map(mapping.map_candidates, values.read_json_values(rows, name)))


def _read_payloads(rows: Rows, dimensions: Sequence[str] | None) -> list[tuple[int, int, Payload]]:
    """Return each valid row's index, line number and fields other than the candidates."""
    fields = {
        n: read_ids(rows, rows.require_column(n)).to_pylist() for n in ("request_id", "user_id")
    }
    if name := find_timestamp(rows):
        fields["timestamp"] = _read_datetimes(rows, name)
    for field in _PARAMETERS:
        if name := rows.find_column(field):
            fields[field] = _read_parameter(rows, name, field)
    if name := rows.find_column("exclude"):
        fields["exclude"] = values.read_json_values(rows, name)
    fields["context"] = values.build_records(_read_context(rows, dimensions))
    payloads = enumerate(zip(rows.line_numbers.tolist(), values.build_records(fields), strict=True))
    return [
        (index, line, payload)
        for index, (line, payload) in payloads
        if payload and rows.kept[index]
    ]


def _read_datetimes(rows: Rows, name: str) -> list[Any]:
    times = read_times(rows, name, required=False)
    columns = zip(
        times.ms.tolist(), times.is_present.tolist(), times.zones.to_pylist(), strict=True
    )
    return [
        to_datetime(ms).astimezone(get_zone(zone) if zone else UTC) if is_present else None
        for ms, is_present, zone in columns
    ]


def _read_optional_numbers(rows: Rows, name: str) -> list[Any]:
    return [None if math.isnan(n) else n for n in numeric.read_numbers(rows, name).tolist()]


def _read_parameter(rows: Rows, name: str, field: str) -> list[Any]:
    if field == "time_zone":
        zones = values.read_text(rows, name).to_pylist()
        return [convert_offset(zone, name) or None for zone in zones]
    if rows.is_typed:
        return values.to_list(rows.cells[name])
    if field in {"lambda", "limit"}:
        return _read_optional_numbers(rows, name)
    return [cell or None for cell in values.read_text(rows, name).to_pylist()]


def _read_context(rows: Rows, dimensions: Sequence[str] | None) -> dict[str, list[Any]]:
    """Read `dimensions`. If they are None, each unused column of a table is a dimension."""
    nested.expand_objects(rows, "context")
    names = (
        ["day_type", *nested.list_members(rows, "context")] if dimensions is None else dimensions
    )
    columns = nested.read_context(rows, ["time_of_day", *names])
    if dimensions is None and not rows.report.format.startswith("JSON"):
        for name in rows.list_unused()[: max(limits.CONTEXT_ENTRIES - len(columns), 0)]:
            columns[name] = values.read_optional_labels(rows, name)
    return {name: [cell or None for cell in text.to_pylist()] for name, text in columns.items()}


class _CandidateGrouper:
    """Groups candidate rows by `request_id`. A request's rows needn't be adjacent."""

    def __init__(self, dimensions: Sequence[str] | None) -> None:
        self._dimensions = dimensions
        self._requests: dict[str, tuple[int, Payload, list[tuple[float, Payload]]]] = {}

    def add_rows(self, rows: Rows) -> None:
        fields = {"track_id": read_ids(rows, rows.require_column("track_id")).to_pylist()}
        for key in ("score", "pin"):
            if name := rows.find_column(key):
                fields[key] = _read_optional_numbers(rows, name)
        ranks = [0.0] * len(rows)
        if name := rows.find_column("rank"):
            ranks = numeric.read_numbers(rows, name).tolist()
            rows.reject_values(list(map(math.isnan, ranks)), name, "is empty")
        candidates = values.build_records(fields)
        for index, line, payload in _read_payloads(rows, self._dimensions):
            line, first, items = self._requests.setdefault(
                payload["request_id"], (line, payload, [])
            )
            if payload != first and (field := _merge_payload(first, payload)):
                reason = f"{field} differs from {rows.report.unit} {line}, of the same request"
                rows.reject_row(index, reason, f"{field} differs within a request")
            else:
                items.append((ranks[index], candidates[index] or {}))

    def build_payloads(self) -> list[tuple[int, Payload]]:
        return [
            (
                line,
                payload | {"candidates": [c for _, c in sorted(items, key=lambda item: item[0])]},
            )
            for line, payload, items in self._requests.values()
        ]


def _merge_payload(first: Payload, other: Payload) -> str | None:
    """Merge `other` into `first`, or return the field on which they conflict."""
    for field, value in other.items():
        if field != "context" and first.setdefault(field, value) != value:
            return field
    # A column that varies within a request describes its tracks, and not its context.
    context = other.get("context", {})
    first["context"] = {k: v for k, v in first.get("context", {}).items() if context.get(k, v) == v}
    return None
