"""Reading profile summaries. `daypart_profiles` in show.lua returns the same from inside Redis."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import batched
from typing import Any

import numpy as np

from daypart.ranking.arrays import Ints, Records
from daypart.ranking.context import TIMES_OF_DAY
from daypart.ranking.profiles.body import CLOCK_SKEW_MS
from daypart.ranking.profiles.profile import decode_records
from daypart.schemas.epoch import get_now_ms
from daypart.schemas.errors import DaypartError
from daypart.schemas.messages import Profile
from daypart.schemas.profile_format import (
    DISLIKE,
    EMPTY_HEAD,
    FORMAT,
    IMPRESSION,
    LIKE,
    PLAY,
    SKIP,
    UNDISLIKE,
    StoredProfile,
)
from daypart.schemas.settings import Settings
from daypart.schemas.summaries import (
    MAX_USERS,
    ProfileSummaries,
    ProfileSummary,
    TopArtist,
    TrackEvent,
)
from daypart.stream.store.catalog import Catalog
from daypart.stream.store.keys import BODY, HEAD, hash_user_id
from daypart.stream.store.layout import Layout
from daypart.stream.store.lookup import describe_heads
from daypart.stream.store.store import Store


async def read_summaries(
    settings: Settings, user_ids: Sequence[str], limit: int
) -> ProfileSummaries:
    """Connect and summarize any number of `user_ids`, `MAX_USERS` at a time."""
    async with Store.open_stored(settings) as store:
        if isinstance(store.schema, Layout) and store.schema.format < FORMAT:
            raise DaypartError("the stored profiles have format 1; start a worker to migrate them")
        profiles = []
        for chunk in batched(user_ids, MAX_USERS, strict=False):
            profiles += (await find_summaries(store, chunk, limit))["profiles"]
        return {"features": store.columns, "profiles": profiles}


async def find_summaries(store: Store, user_ids: Sequence[str], limit: int) -> ProfileSummaries:
    """Summarize each of `user_ids`, with at most `limit` tracks or artists in each list."""
    head_keys = [store.get_head_key(hash_user_id(user_id)) for user_id in user_ids]
    values = await store.redis.get_values(
        [key + part for key in head_keys for part in (HEAD, BODY)]
    )
    stored = [
        StoredProfile(head or EMPTY_HEAD, body or b"")
        for head, body in batched(values, 2, strict=True)
    ]
    profiles = await describe_heads(store, user_ids, [parts.head for parts in stored])
    summaries = []
    for profile, parts in zip(profiles, stored, strict=True):
        summaries.append(_build_summary(store, profile, parts, limit) if profile else None)
        await asyncio.sleep(0)  # lists that wait to be ranked run between users
    entries = [entry for summary in summaries if summary for entry in _list_entries(summary)]
    keys = list({entry["track_key"] for entry in entries})
    labels = await Catalog(store).read_labels(
        np.array([int(key, 16) for key in keys], np.uint64).view(np.int64)
    )
    labels_by_key = dict(zip(keys, labels, strict=True))
    for entry in entries:
        entry.update(labels_by_key[entry["track_key"]])
    return {"features": store.columns, "profiles": summaries}


def _build_summary(
    store: Store, profile: Profile, stored: StoredProfile, limit: int
) -> ProfileSummary:
    records = decode_records(stored, len(store.columns))
    is_due = records["time"] <= get_now_ms() + CLOCK_SKEW_MS
    records = records[is_due & (records["type"] < IMPRESSION)][::-1]
    history = records[records["type"] <= SKIP][: store.schema.history]
    plays = history[history["type"] == PLAY]
    likes, dislikes = _split_feedback(records)
    return {
        "user_id": profile["user_id"],
        "events": profile["events"],
        "last_seen_ms": int(records["time"][0]) if len(records) else None,
        "conditions": {
            context: {
                value: {"plays": entry["plays"], "vector": list(entry["centroid"].values())}
                for value, entry in conditions.items()
            }
            for context, conditions in profile["conditions"].items()
        },
        "recent_tracks": _list_tracks(plays, limit),
        "times_of_day": {
            name: {
                "recent_tracks": _list_tracks(plays[plays["time_of_day"] == index], limit),
                "top_artists": _list_top_artists(plays[plays["time_of_day"] == index], limit),
            }
            for index, name in enumerate(TIMES_OF_DAY)
        },
        "like_count": len(likes),
        "likes": _list_tracks(likes, limit),
        "dislike_count": len(dislikes),
        "dislikes": _list_tracks(dislikes, limit),
    }


def _split_feedback(records: Records) -> tuple[Records, Records]:
    """Return the likes and the dislikes in force among `records`, which are newest first.

    As in ranking, only a track's latest record of each pair of types counts, and a like undoes an
    earlier dislike.
    """
    feedback = records[(records["type"] >= LIKE) & (records["type"] <= UNDISLIKE)]
    feedback = _select_first(feedback, feedback["track"] ^ (feedback["type"] >> 1))
    in_force = feedback[(feedback["type"] == LIKE) | (feedback["type"] == DISLIKE)]
    latest = _select_first(in_force, in_force["track"])
    return latest[latest["type"] == LIKE], latest[latest["type"] == DISLIKE]


def _select_first(records: Records, keys: Ints) -> Records:
    """Return the first of `records` for each distinct value of `keys`, in order."""
    return records[np.sort(np.unique(keys, return_index=True)[1])]


def _list_tracks(records: Records, limit: int) -> list[TrackEvent]:
    first = _select_first(records, records["track"])[:limit]
    return [
        {"track_key": _format_key(track), "timestamp_ms": time_ms}
        for track, time_ms in first[["track", "time"]].tolist()
    ]


def _list_top_artists(plays: Records, limit: int) -> list[TopArtist]:
    """Rank the artists of `plays`, which are newest first. Of equal counts, the latest is first."""
    plays = plays[plays["artist"] != 0]
    latest_tracks = dict(plays[::-1][["artist", "track"]].tolist())
    return [
        {"track_key": _format_key(latest_tracks[artist]), "plays": count}
        for artist, count in Counter(plays["artist"].tolist()).most_common(limit)
    ]


def _format_key(key: int) -> str:
    return key.to_bytes(8, signed=True).hex()


def _list_entries(summary: ProfileSummary) -> Iterator[Any]:
    yield from (*summary["recent_tracks"], *summary["likes"], *summary["dislikes"])
    for time_of_day in summary["times_of_day"].values():
        yield from (*time_of_day["recent_tracks"], *time_of_day["top_artists"])
