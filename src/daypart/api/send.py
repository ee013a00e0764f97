"""Publish a file of events or recommendation messages to Kafka."""

import asyncio
import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pydantic_core import to_json

from daypart.batch import files
from daypart.batch.files import ReadOptions, ReadReport
from daypart.batch.files.ordering import TimeSortedRows
from daypart.batch.files.times import convert_datetime
from daypart.batch.progress import show_progress
from daypart.schemas.epoch import get_now_ms
from daypart.schemas.errors import DaypartError
from daypart.schemas.settings import Settings
from daypart.stream.kafka.protocols import EVENTS, RECOMMENDATIONS, OutgoingMessage, Topic
from daypart.stream.kafka.publish import Publisher

CatalogMode = Literal["new", "all", "none"]
_BATCHES_PER_CHUNK = 4  # a small batch reuses the memory of earlier ones, without page faults


@dataclass
class SendResult:
    """What `send_file` published. `omitted_columns` are those that no setting uses."""

    topic: str
    sent: int = 0
    tracks: int = 0
    omitted_columns: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class _TimedMessages(NamedTuple):
    timestamps: NDArray[np.int64]
    keys: list[bytes]
    values: list[bytes]


def send_file(
    settings: Settings,
    path: Path,
    options: ReadOptions,
    speed: float | None = None,
    catalog: CatalogMode = "new",
) -> SendResult:
    """Publish `path` at `speed` times real time, or at once.

    The tracks that an events file describes are published first: those that the catalogue lacks,
    or, by `catalog`, all or none.
    """
    publisher = Publisher(settings)
    kind = files.detect_kind(path, options)
    if kind == "tracks":
        raise DaypartError(f"{path} holds tracks; load it with `daypart catalog load`")
    topic = RECOMMENDATIONS if kind == "requests" else EVENTS
    result = SendResult(settings.get_topic_name(topic))

    def record_report(report: ReadReport) -> None:
        result.omitted_columns = report.ignored_columns
        options.report(report)

    recording_options = replace(options, report=record_report)
    if kind == "requests":
        frames = _read_request_values(path, settings, recording_options, is_timed=bool(speed))
    else:
        frames = files.read_events(path, settings, recording_options)
    # The whole file is buffered first, so that an invalid row sends nothing.
    with TimeSortedRows(frames) as rows:
        if topic == EVENTS and catalog != "none":
            _send_tracks(publisher, settings, path, options, catalog, result)
        chunks: Iterable[_TimedMessages] = (
            _serialize_rows(frame, settings) for frame in _iter_batches(rows)
        )
        batches = _throttle_messages(chunks, speed) if speed else chunks
        result.sent = publisher.publish_batches(topic, _track_progress(batches, len(rows)))
    return result


def _iter_batches(rows: TimeSortedRows) -> Iterator[pd.DataFrame]:
    for frame in rows.iter_frames():
        batch_size = math.ceil(len(frame) / _BATCHES_PER_CHUNK)
        for start in range(0, len(frame), batch_size):
            yield frame.iloc[start : start + batch_size]


def _send_tracks(
    publisher: Publisher,
    settings: Settings,
    path: Path,
    options: ReadOptions,
    mode: CatalogMode,
    result: SendResult,
) -> None:
    track_columns: list[str] = []
    frames = files.read_embedded_tracks(
        path, settings, options, record_columns=track_columns.extend
    )
    with TimeSortedRows(frame.assign(timestamp=0) for frame in frames) as rows:
        if not len(rows):
            return
        known_keys: set[bytes | None] = set()
        if mode == "new":
            # Imported late, since most files describe no tracks and the store loads slowly.
            from daypart.stream.admin.catalog_keys import UnknownCatalogError, read_catalog_keys

            try:
                known_keys = asyncio.run(read_catalog_keys(settings))
            except UnknownCatalogError as error:
                result.warnings.append(
                    f"the file's {len(rows):,} tracks were not added to the catalogue, because "
                    f"{error}; --catalog all adds them, and replaces any with the same ID"
                )
                return
        batches = (_serialize_new_tracks(f, settings, known_keys) for f in _iter_batches(rows))
        result.tracks = publisher.publish_batches(Topic.CATALOG, batches)
    result.omitted_columns = [name for name in result.omitted_columns if name not in track_columns]


def _serialize_new_tracks(
    frame: pd.DataFrame, settings: Settings, known_keys: set[bytes | None]
) -> list[OutgoingMessage]:
    keys, values = _encode_keys(frame["track_id"]), files.serialize_tracks(frame, settings)
    return [(key, value) for key, value in zip(keys, values, strict=True) if key not in known_keys]


def _read_request_values(
    path: Path, settings: Settings, options: ReadOptions, is_timed: bool
) -> Iterator[pd.DataFrame]:
    """Yield serialized requests. Unless `is_timed`, their sort key keeps the file's order."""
    now_ms = get_now_ms()
    for messages in files.read_requests(path, options, dimensions=settings.dimensions):
        timestamps = (message.get("timestamp") if is_timed else None for message in messages)
        yield pd.DataFrame(
            {
                "timestamp": [convert_datetime(value) if value else now_ms for value in timestamps],
                "user_id": [message["user_id"] for message in messages],
                "value": list(map(to_json, messages)),
            }
        )


def _serialize_rows(frame: pd.DataFrame, settings: Settings) -> _TimedMessages:
    values = (
        frame["value"].tolist() if "value" in frame else files.serialize_events(frame, settings)
    )
    return _TimedMessages(frame["timestamp"].to_numpy(), _encode_keys(frame["user_id"]), values)


def _encode_keys(ids: pd.Series[str]) -> list[bytes]:
    keys: list[bytes] = pa.array(ids).cast(pa.binary()).to_pylist()
    return keys


def _throttle_messages(chunks: Iterable[_TimedMessages], speed: float) -> Iterator[_TimedMessages]:
    """Yield each message at its offset from the first timestamp, divided by `speed`."""
    origin: tuple[int, float] | None = None
    for timestamps, keys, values in chunks:
        origin = origin or (timestamps[0], time.monotonic())
        due_times = origin[1] + (timestamps - origin[0]) / 1000 / speed
        start = 0
        while start < len(keys):
            time.sleep(max(0, due_times[start] - time.monotonic()))
            end = max(start + 1, int(np.searchsorted(due_times, time.monotonic(), "right")))
            yield _TimedMessages(timestamps[start:end], keys[start:end], values[start:end])
            start = end


def _track_progress(
    batches: Iterable[_TimedMessages], total: int
) -> Iterator[Iterable[OutgoingMessage]]:
    with show_progress(description="Sending", total=total, unit=" messages") as bar:
        for batch in batches:
            yield zip(batch.keys, batch.values, strict=True)
            bar.update(len(batch.keys))
