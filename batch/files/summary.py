"""Summarize a file for `daypart validate`, in one full pass."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NotRequired, TypedDict

import numpy as np
import pandas as pd

from daypart.batch.files.events import read_events
from daypart.batch.files.ratings import read_ratings
from daypart.batch.files.reading import ReadOptions, ReadReport, Source
from daypart.batch.files.requests import read_requests
from daypart.batch.files.tables import Kind, detect_kind
from daypart.batch.files.times import convert_datetime
from daypart.batch.files.tracks import read_tracks
from daypart.schemas.epoch import to_datetime
from daypart.schemas.settings import RankingSettings

_MAX_DISTINCT = 5_000_000


class ColumnSummary(TypedDict):
    """`distinct` is for text, up to 5 million values. `least` and `most` are for numbers."""

    filled: int
    first: str | float
    distinct: NotRequired[int]
    least: NotRequired[str | float]
    most: NotRequired[str | float]


class Summary(TypedDict):
    kind: Kind
    format: str
    layout: str | None
    rows: int
    bad_rows: int
    columns: dict[str, ColumnSummary]
    renamed: dict[str, str]
    ignored: list[str]
    notes: list[str]
    examples: list[str]  # of bad rows


def summarize_file(
    source: Source,
    settings: RankingSettings,
    options: ReadOptions,
    kind: Kind | None = None,
    contexts: Sequence[str] | None = None,
) -> Summary:
    """Read `source` as `kind`, detected by default. Invalid rows are counted, not raised."""
    reports: list[ReadReport] = []
    options = replace(options, skip_bad_rows=True, report=reports.append)
    kind = kind or detect_kind(source, options)
    frames: Iterable[pd.DataFrame]
    if kind == "ratings":
        frames = [read_ratings(source, contexts, options, settings=settings)]
    elif kind == "requests":
        frames = (
            pd.DataFrame(map(_flatten_request, chunk)) for chunk in read_requests(source, options)
        )
    else:
        frames = (read_events if kind == "events" else read_tracks)(source, settings, options)
    row_count, columns = _summarize_columns(frames)
    (report,) = reports
    return Summary(
        kind=kind,
        format=report.format,
        layout=report.layout or None,
        rows=row_count,
        bad_rows=report.bad_row_count,
        columns=columns,
        renamed={n: f for n, f in report.used_columns.items() if n != f and n in report.header},
        ignored=report.ignored_columns,
        notes=report.notes,
        examples=report.examples,
    )


def _flatten_request(message: Any) -> dict[str, Any]:
    message["candidates"] = len(message["candidates"])
    if "timestamp" in message:
        message["timestamp"] = convert_datetime(message["timestamp"])
    context = message.pop("context", {})
    return dict(message) | {f"context.{name}": value for name, value in context.items()}


def _summarize_columns(frames: Iterable[pd.DataFrame]) -> tuple[int, dict[str, ColumnSummary]]:
    row_count, columns = 0, dict[str, Any]()
    distinct: dict[str, set[str]] = {}
    for frame in frames:
        row_count += len(frame)
        for name in map(str, frame.columns):
            is_numeric = frame[name].dtype.kind in "if"
            cells = frame[name].dropna()
            if name in {"genres", "exclude"}:
                cells = cells.map(", ".join)
            cells = cells if is_numeric else cells[cells != ""].astype("str")
            if cells.empty:
                continue
            column = columns.setdefault(name, {"filled": 0, "first": cells.head(1).tolist()[0]})
            column["filled"] += len(cells)
            if is_numeric:
                column["least"] = min(column.get("least", np.inf), cells.to_numpy().min().item())
                column["most"] = max(column.get("most", -np.inf), cells.to_numpy().max().item())
            elif len(seen_values := distinct.setdefault(name, set())) < _MAX_DISTINCT:
                seen_values.update(cells.unique().tolist())
                column["distinct"] = min(len(seen_values), _MAX_DISTINCT)
    if times := columns.get("timestamp"):
        for key in ("first", "least", "most"):
            times[key] = to_datetime(times[key]).isoformat()
    return row_count, columns
