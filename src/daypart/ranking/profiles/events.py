"""A batch of listening events as columns, ready to apply to profiles."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Self, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from daypart.ranking.arrays import Bools, Bytes, Floats, Ints, Records, factorize
from daypart.ranking.context import Condition, find_offsets_ms, split_timestamps
from daypart.ranking.keys import compute_identities, hash_ids
from daypart.ranking.spec import ProfileSpec
from daypart.schemas.messages import EventType, ListeningEvent
from daypart.schemas.profile_format import PLAY, RECORD, SKIP, ZONE_BYTES
from daypart.schemas.zones import format_offset

if TYPE_CHECKING:
    import pandas as pd

PLAY_MS = 30_000
MAX_TIME_MS = (1 << 42) - 1  # in the year 2109
TYPE_CODES = {None: PLAY, "": PLAY} | {name: code for code, name in enumerate(get_args(EventType))}

_COLUMNS = ("users", "tracks", "times", "records", "zones", "codes")


def is_skip(ms_played: ArrayLike, min_play_ms: float = PLAY_MS) -> Bools:
    """Return which events are skips. An event whose `ms_played` is NaN is a play."""
    return np.asarray(ms_played, np.float64) < min_play_ms


def encode_types(
    types: Sequence[str | None], ms_played: ArrayLike, min_play_ms: float = PLAY_MS
) -> Bytes:
    """Return each event's type code. A play under `min_play_ms` is a SKIP."""
    codes = np.full(len(types), PLAY, np.uint8)
    if any(types):
        codes[:] = np.fromiter(map(TYPE_CODES.__getitem__, types), np.uint8)
    codes[(codes == PLAY) & is_skip(ms_played, min_play_ms)] = SKIP
    return codes


def get_frame_types(frame: pd.DataFrame, min_play_ms: float = PLAY_MS) -> Bytes:
    """Return the type code of each row of a `frame` from the file reader."""
    types = frame["type"].tolist() if "type" in frame else [""] * len(frame)
    return encode_types(types, frame.get("ms_played", np.nan), min_play_ms)


@dataclass(frozen=True, slots=True)
class EventColumns:
    """One row per event, in arrival order."""

    users: NDArray[Any]  # IDs, or the indices with which their owner has replaced them
    tracks: Ints  # keys
    times: Ints  # epoch milliseconds
    records: Records  # of RECORD, with no artist
    zones: NDArray[np.bytes_]
    codes: Floats  # [events, 1 + contexts]
    own_features: Floats  # [events, width], scaled; or [events, 0] if no event carries any
    conditions: Mapping[float, Condition]  # by code

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: slice | Ints | Bools) -> EventColumns:
        columns = {name: getattr(self, name)[rows] for name in (*_COLUMNS, "own_features")}
        return EventColumns(**columns, conditions=self.conditions)

    @classmethod
    def from_parts(cls, parts: Sequence[EventColumns]) -> EventColumns:
        width = max(part.own_features.shape[1] for part in parts)
        own_features = [
            part.own_features if part.own_features.size else np.full((len(part), width), np.nan)
            for part in parts
        ]
        return cls(
            **{name: _concatenate_columns([getattr(p, name) for p in parts]) for name in _COLUMNS},
            own_features=np.concatenate(own_features),
            conditions={code: name for part in parts for code, name in part.conditions.items()},
        )

    def resolve_features(self, catalog_features: Floats, rows: Ints) -> Floats:
        """Return the `[rows, width]` `catalog_features` or, where NaN, the events' own."""
        if self.own_features.size == 0:
            return catalog_features
        return np.where(np.isnan(catalog_features), self.own_features[rows], catalog_features)

    @classmethod
    def from_messages(cls, spec: ProfileSpec, messages: Sequence[ListeningEvent]) -> Self:
        """Build from validated `messages`."""
        names = ListeningEvent.__annotations__
        return cls.from_fields(spec, {name: [m.get(name) for m in messages] for name in names})

    @classmethod
    def from_fields(cls, spec: ProfileSpec, fields: Mapping[str, list[Any]]) -> Self:
        """Build from a list of validated values for each field of `ListeningEvent`."""
        times, offsets = split_timestamps(fields["timestamp"])
        zones, features = fields["time_zone"], fields["features"]
        if not all(zones):
            zones = (
                list(map(_select_zone, zones, offsets, strict=True))
                if any(offsets)
                else _fill_blanks(zones)
            )
        return cls._from_columns(
            spec,
            users=fields["user_id"],
            track_ids=fields["track_id"],
            event_ids=_fill_blanks(fields["event_id"]),
            times=times,
            zones=zones,
            types=encode_types(fields["type"], np.array(fields["ms_played"], np.float64)),
            context_columns=spec.contexts.extract_columns(fields["context"]),
            raw_features=spec.features.extract_raw(features) if any(features) else None,
        )

    @classmethod
    def from_frame(cls, spec: ProfileSpec, frame: pd.DataFrame) -> Self:
        """Build from a `frame` with the file reader's columns."""
        features = [f"features.{column}" for column in spec.features.columns]
        dimensions = [name for name in spec.contexts.dimensions if f"context.{name}" in frame]
        has_features = all(column in frame for column in features)
        return cls._from_columns(
            spec,
            users=frame["user_id"].tolist(),
            track_ids=frame["track_id"].tolist(),
            event_ids=frame["event_id"].tolist(),
            times=frame["timestamp"].to_numpy(np.int64, copy=True),
            zones=frame["time_zone"].tolist(),
            types=get_frame_types(frame),
            context_columns={name: frame[f"context.{name}"].tolist() for name in dimensions},
            raw_features=frame[features].to_numpy(np.float64) if has_features else None,
        )

    @classmethod
    def _from_columns(
        cls,
        spec: ProfileSpec,
        *,
        users: list[str],
        track_ids: list[str],
        event_ids: list[str],
        times: Ints,
        zones: list[str],
        types: Bytes,
        context_columns: Mapping[str, Sequence[str]],
        raw_features: Floats | None,
    ) -> Self:
        tracks = hash_ids(track_ids)
        zone_names, zone_indices = (
            factorize(zones) if any(zones) else ([""], np.zeros(len(zones), np.int64))
        )
        local_times = times + find_offsets_ms(
            times, zone_names, zone_indices, spec.settings.time_zone
        )
        contexts, indices, codes = spec.contexts.resolve(local_times, context_columns)
        records = np.zeros(len(users), RECORD)
        records["track"], records["type"] = tracks, types
        records["time"] = times.clip(0, MAX_TIME_MS)
        records["identity"] = compute_identities(event_ids, tracks, times, types)
        records["context"] = np.array([context.key for context in contexts])[indices]
        records["time_of_day"] = np.array([context.time_of_day for context in contexts])[indices]
        return cls(
            np.fromiter(users, object, len(users)),
            tracks,
            times,
            records,
            np.array(zone_names, f"S{ZONE_BYTES}").take(zone_indices),
            codes,
            np.empty((len(users), 0))
            if raw_features is None
            else spec.features.scale(raw_features),
            {
                code: name
                for i in np.flatnonzero(np.bincount(indices)).tolist()
                for code, name in contexts[i].conditions.items()
            },
        )


def get_message_zone(time_zone: str | None, timestamp: datetime | None) -> str:
    """Return `time_zone`, else the non-zero offset of `timestamp`, else ""."""
    return _select_zone(time_zone, timestamp.utcoffset() if timestamp else None)


def _select_zone(time_zone: str | None, offset: timedelta | None) -> str:
    return time_zone or format_offset(offset)


def _fill_blanks(values: list[Any]) -> list[str]:
    if not any(values):
        return [""] * len(values)
    return values if all(values) else [value or "" for value in values]


def _concatenate_columns(arrays: list[NDArray[Any]]) -> NDArray[Any]:
    if (dtype := arrays[0].dtype).names:  # numpy would copy records one field at a time
        return np.concatenate([array.view(f"V{dtype.itemsize}") for array in arrays]).view(dtype)
    return np.concatenate(arrays)
