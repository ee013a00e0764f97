"""Loading a file of tracks into the catalogue."""

from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any

import orjson
import pandas as pd
from pydantic import ValidationError

from daypart.batch.files import ReadOptions, read_tracks, serialize_tracks
from daypart.batch.files.ordering import TimeSortedRows
from daypart.batch.progress import show_progress
from daypart.schemas.errors import DaypartError
from daypart.schemas.messages import CATALOG_TRACK, CatalogTrack
from daypart.schemas.settings import Settings
from daypart.stream.admin.connect import open_generation
from daypart.stream.kafka.protocols import Broker, Topic
from daypart.stream.recovery.maintenance import complete_profiles

type _Fields = dict[tuple[str, ...], Any]


async def load_catalog(
    settings: Settings, path: Path, options: ReadOptions, warn: Callable[[str], object]
) -> dict[str, int]:
    """Publish the tracks in `path`, and return once they are readable and histories are complete.

    A track keeps the fields that the file has no value for, so that two files can be combined.
    Count the tracks `loaded` with features and `without_features`, the size of the `catalog`, and
    the `older_plays` that left their histories without features.
    """
    frames = (_serialize_frame(frame, settings) for frame in read_tracks(path, settings, options))
    # Buffer the whole file first, so that an invalid row changes nothing.
    with TimeSortedRows(frames) as rows:
        async with open_generation(settings) as generation:
            if generation.store.schema.features != settings.features:
                warn(
                    "the stored profiles have other DAYPART_FEATURES, so workers will use the new "
                    "features only after `daypart rebuild`"
                )
            kept = await _read_kept_fields(generation.broker, rows)
            with show_progress(description="Loading", total=len(rows), unit=" tracks") as bar:
                loaded = await _publish_frames(
                    generation.broker, rows.iter_frames(), kept, bar.update
                )
            await generation.follower.sync_topics()
            older_plays = await complete_profiles(generation, in_background=False)
            size, _ = await generation.catalog.count_tracks()
        return {
            "loaded": loaded,
            "without_features": len(rows) - loaded,
            "catalog": size,
            "older_plays": older_plays,
        }


def _serialize_frame(frame: pd.DataFrame, settings: Settings) -> pd.DataFrame:
    has_features = frame[settings.feature_columns].notna().all(axis=1) & bool(settings.features)
    return frame[["track_id"]].assign(
        timestamp=0, value=serialize_tracks(frame, settings), has_features=has_features
    )


async def _read_kept_fields(broker: Broker, rows: TimeSortedRows) -> dict[bytes, _Fields]:
    """Return, by track ID, the published fields that `rows` would otherwise remove."""
    if not any((await broker.describe_log(Topic.CATALOG)).ends.values()):
        return {}
    names: dict[bytes, frozenset[tuple[str, ...]]] = {}
    intern = cache(frozenset[tuple[str, ...]])  # most rows have the same fields
    for frame in rows.iter_frames():
        for track_id, value in zip(
            frame["track_id"].tolist(), frame["value"].tolist(), strict=True
        ):
            names[track_id.encode()] = intern(tuple(_flatten_fields(value)))
    kept: dict[bytes, _Fields] = {}
    async for batch in broker.scan_topic(Topic.CATALOG):
        for key, value in zip(batch.keys, batch.values, strict=True):
            if key is not None and key in names:
                kept[key] = {n: v for n, v in _flatten_fields(value).items() if n not in names[key]}
                if not kept[key]:
                    del kept[key]
    return kept


def _flatten_fields(value: bytes | None) -> _Fields:
    """Return a valid message's values by path, with top-level features under `features`."""
    try:
        message = dict(CATALOG_TRACK.validate_json(value or b""))
    except ValidationError:
        return {}
    features: Any = message.pop("features", None) or {}
    known = CatalogTrack.__annotations__
    fields: _Fields = {(n,) if n in known else ("features", n): v for n, v in message.items()}
    fields |= {("features", name): item for name, item in features.items()}
    return {path: item for path, item in fields.items() if item not in (None, "", [])}


def _add_fields(value: bytes, fields: _Fields) -> bytes:
    message = orjson.loads(value)
    for (name, *members), item in fields.items():
        message[name] = {**message.get(name, {}), members[0]: item} if members else item
    return orjson.dumps(message)


async def _publish_frames(
    broker: Broker,
    frames: Iterable[pd.DataFrame],
    kept: dict[bytes, _Fields],
    on_progress: Callable[[int], object],
) -> int:
    count = 0
    for frame in frames:
        keys = map(str.encode, frame["track_id"].tolist())
        messages = [
            (key, _add_fields(value, kept[key]) if key in kept else value)
            for key, value in zip(keys, frame["value"].tolist(), strict=True)
        ]
        if await broker.send_messages(Topic.CATALOG, messages):
            raise DaypartError("a track is larger than the catalog topic allows")
        count += int(frame["has_features"].sum())
        on_progress(len(frame))
    return count
