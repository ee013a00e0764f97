"""Re-ranking a request at another hour of the user's local day."""

from contextlib import suppress
from datetime import UTC, datetime
from itertools import compress

import numpy as np
import orjson

from daypart.ranking.context import to_epoch_ms, to_local_ms
from daypart.ranking.keys import hash_ids
from daypart.ranking.profiles.events import get_message_zone
from daypart.schemas.dashboard import Preview
from daypart.schemas.epoch import to_datetime
from daypart.schemas.messages import Recommendation
from daypart.schemas.profile_format import EMPTY_HEAD, NEVER, read_header, read_zone
from daypart.stream.errors import ServiceError
from daypart.stream.serving.served_log import mark_unlogged
from daypart.stream.store.keys import hash_user_id
from daypart.stream.worker import Worker

_QUARTER_MS = 900_000
_QUARTERS_PER_DAY = 96
_MIN_MS, _MAX_MS = to_epoch_ms(datetime.min), to_epoch_ms(datetime.max)


async def build_preview(worker: Worker, message: Recommendation, hour: int | None) -> Preview:
    """Re-rank `message` at `hour`, with explanations."""
    message = await move_to_hour(worker, {**message, "explain": True}, hour)
    timestamp, zone = message["timestamp"], message["time_zone"]
    assert timestamp
    assert zone
    local = to_local_ms(np.array([to_epoch_ms(timestamp)]), [zone], zone).astype("datetime64[ms]")
    response = orjson.loads((await worker.reranker.submit_request(mark_unlogged(message))).value)
    return {
        "local_time": str(np.datetime_as_string(local, "m")[0]),
        "time_zone": zone,
        "answer": response,
        "tracks": None if response["degraded"] else await _read_track_labels(worker, message),
    }


async def move_to_hour(worker: Worker, message: Recommendation, hour: int | None) -> Recommendation:
    """Return `message` with an explicit timestamp and zone, moved to `hour` unless it is None.

    The new timestamp is the next occurrence of that local hour after the message's timestamp,
    else after the user's latest event, else after now.
    """
    head, timestamp = await _read_head(worker, message["user_id"]), message.get("timestamp")
    zone = (
        get_message_zone(message.get("time_zone"), timestamp)
        or read_zone(head)
        or worker.settings.time_zone
    )
    if hour is None:
        return {**message, "time_zone": zone, "timestamp": timestamp or datetime.now(UTC)}
    latest_ms = int(read_header(head)["latest_ms"])
    from_latest = not timestamp and latest_ms > NEVER
    after_ms = latest_ms if from_latest else to_epoch_ms(timestamp or datetime.now(UTC))
    at_ms = min(max(find_next_hour(after_ms, hour, zone), _MIN_MS), _MAX_MS)
    return {
        **message,
        "time_zone": zone,
        "timestamp": to_datetime(at_ms),
        "context": {**(message.get("context") or {}), "time_of_day": None},
    }


def find_next_hour(after_ms: int, hour: int, zone: str) -> int:
    """Return the next epoch ms at local `hour` in `zone`. A DST change can skip it for a day."""
    times = (after_ms // _QUARTER_MS + 1 + np.arange(2 * _QUARTERS_PER_DAY)) * _QUARTER_MS
    quarters = to_local_ms(times, [zone] * len(times), zone) // _QUARTER_MS % _QUARTERS_PER_DAY
    return int(times[np.argmax(quarters == 4 * hour)])


async def _read_track_labels(
    worker: Worker, message: Recommendation
) -> dict[str, dict[str, str]] | None:
    """Read the labels of the candidates that the catalogue has, or None if Redis fails."""
    track_ids = [candidate["track_id"] for candidate in message["candidates"]]
    catalog, keys = worker.generation.catalog, hash_ids(track_ids)
    with suppress(ServiceError):
        # A format-1 entry has no labels, so only `get_tracks` tells which tracks are known.
        tracks = await catalog.get_tracks(keys, await catalog.read_version())
        pairs = zip(track_ids, await catalog.read_labels(keys), strict=True)
        return dict(compress(pairs, tracks.metadata["is_known"]))
    return None


async def _read_head(worker: Worker, user_id: str) -> bytes:
    """Read the profile head. It is empty for an unknown user, and while Redis is down."""
    if worker.reranker.is_redis_up:
        key = worker.generation.store.get_head_key(hash_user_id(user_id))
        with suppress(ServiceError):
            timeout_seconds = worker.settings.redis_timeout_ms / 1000
            (profile,) = await worker.redis.get_values([key], timeout_seconds)
            return profile or EMPTY_HEAD
    return EMPTY_HEAD
