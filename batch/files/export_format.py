"""The Parquet files of `daypart export`, and the conversion of messages to their rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic_core import to_json

from daypart.ranking.context import to_epoch_ms
from daypart.ranking.features import FeatureSet
from daypart.ranking.profiles.events import get_message_zone
from daypart.schemas.messages import CatalogTrack, ListeningEvent
from daypart.schemas.served import ServedList

EVENTS_FILE, SERVED_FILE, TRACKS_FILE = "events.parquet", "served.parquet", "tracks.parquet"

_TEXT, _NUMBER, _TIME = pa.string(), pa.float64(), pa.timestamp("ms", "UTC")
_EVENT_SCHEMA = pa.schema(
    {"user_id": _TEXT, "track_id": _TEXT, "timestamp": _TIME, "ms_played": _NUMBER}
    | dict.fromkeys(["type", "event_id", "request_id", "time_zone", "context", "features"], _TEXT)
)
# The prefix keeps a reader of requests from taking the response's fields for the request's.
_RESPONSE_COLUMNS = {
    "track_ids": pa.list_(_TEXT),
    **dict.fromkeys(["experiment", "arm", "scorer", "weights_version"], _TEXT),
    **dict.fromkeys(["holdout", "degraded"], pa.bool_()),
}
_SERVED_SCHEMA = pa.schema(
    {
        "request_id": _TEXT,
        "user_id": _TEXT,
        "timestamp": _TIME,
        "candidates": pa.list_(pa.struct({"track_id": _TEXT, "score": _NUMBER, "pin": pa.int32()})),
        **dict.fromkeys(["time_zone", "context", "surface", "scorer"], _TEXT),
        "exclude": pa.list_(_TEXT),
        "lambda": _NUMBER,
        "opposite": pa.bool_(),
        "limit": pa.uint64(),
    }
    | {f"served_{name}": column_type for name, column_type in _RESPONSE_COLUMNS.items()}
)
_TRACK_SCHEMA = pa.schema(
    dict.fromkeys(["track_id", "artist_id", "album_id", "release_date"], _TEXT)
    | {"genres": pa.list_(_TEXT), "explicit": pa.bool_(), "duration_ms": _NUMBER}
    | dict.fromkeys(["title", "artist_name"], _TEXT)
)


def build_event_table(events: Sequence[ListeningEvent]) -> pa.Table:
    """Convert `events` to rows. `context` and `features` become JSON text."""
    rows = [
        _build_row(event, to_epoch_ms(event["timestamp"]))
        | {"features": _encode_object(event.get("features"))}
        for event in events
    ]
    return pa.Table.from_pylist(rows, _EVENT_SCHEMA)


def build_served_table(served_lists: Sequence[ServedList]) -> pa.Table:
    """Convert `served_lists` to rows: the request's fields, and the response's as `served_*`."""
    rows = [
        _build_row(served["request"], _parse_utc_ms(served["timestamp"]))
        | {f"served_{name}": served.get(name) for name in _RESPONSE_COLUMNS}
        for served in served_lists
    ]
    return pa.Table.from_pylist(rows, _SERVED_SCHEMA)


def build_track_table(tracks: Sequence[CatalogTrack], features: FeatureSet) -> pa.Table:
    """Convert `tracks` to rows, with a column for each of `features.columns`."""
    table = pa.Table.from_pylist(list(tracks), _TRACK_SCHEMA)
    raw_values = features.extract_raw([{**t, **(t.get("features") or {})} for t in tracks])
    columns = dict(zip(table.column_names, table.columns, strict=True))
    for name, values in zip(features.columns, raw_values.T, strict=True):
        columns.setdefault(name, pa.array(values, from_pandas=True))
    return pa.table(columns)


def _build_row(message: Mapping[str, Any], time_ms: int) -> dict[str, Any]:
    return {
        **message,
        "timestamp": time_ms,
        "time_zone": get_message_zone(message.get("time_zone"), message.get("timestamp")) or None,
        "context": _encode_object(message.get("context")),
    }


def _parse_utc_ms(timestamp: str) -> int:
    """Parse a response's `timestamp`, whose year may be outside the range of `datetime`."""
    return int(np.datetime64(timestamp.removesuffix("Z"), "ms").astype(np.int64))


def _encode_object(value: Mapping[str, object] | None) -> bytes | None:
    return to_json(value) if value else None
