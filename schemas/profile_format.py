"""The stored profile, format 2. All numbers are little-endian, and times are epoch milliseconds.

Most events rewrite only the small *head*. Every `MAX_TAIL` events, compaction moves its tail into
the other three parts.

    head             HEADER | rows: f64 [code, plays, feature sums…] for each condition
                     | links: f64 [context key, code] | tail: RECORDs in order of arrival
    identity_filter  a Bloom filter of `identities`, so that a new event need not read them
    body             the retained records in time order, and the tracks heard before them
    identities       i64 for each event that Kafka may still hold: identity << DAY_BITS | day

A play whose track had no features has a *context key*. The links map that key to the play's
conditions, so that the play can be added to their rows when the features arrive.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from daypart.schemas.messages import ConditionProfile, Profile

FORMAT = 2
ZONE_BYTES = 32
MAX_TAIL = 64
DAY_BITS = 17
NEVER = -(1 << 62)

CODE, PLAYS, SUMS = range(3)  # the columns of a row
PLAY, SKIP, LIKE, UNLIKE, DISLIKE, UNDISLIKE, PLAYLIST_ADD, IMPRESSION = range(8)
IDENTITY_ONLY = 8  # a tail record that only makes repeats of an erased event duplicates

HEADER = np.dtype(
    [
        ("revision", np.int64),  # random for each write; the operand of compare-and-set
        ("event_count", np.int64),
        ("row_count", np.int64),
        ("link_count", np.int64),
        ("latest_ms", np.int64),
        ("earliest_ms", np.int64),
        ("erased_ms", np.int64),
        ("written_ms", np.int64),  # when an event was last applied
        ("evicted_ms", np.int64),  # the history holds every play and skip after this time
        ("expired_from_ms", np.int64),  # the period in which some identities have expired
        ("expired_until_ms", np.int64),
        ("catalog_version", np.int64),  # the catalogue that the records were last completed from
        ("incomplete_count", np.int64),  # records that lack an artist or features
        ("featureless_count", np.int64),  # plays that left the history without features
        ("zone", np.uint8, ZONE_BYTES),  # of the latest event
    ]
)
RECORD = np.dtype(
    [
        ("track", np.int64),
        ("time", np.int64),
        ("identity", np.int64),  # 47 bits; 0 in the body
        ("artist", np.uint32),  # 0 if unknown
        ("context", np.uint32),  # the context key of a play that awaits features, or 0
        ("type", np.uint8),
        ("time_of_day", np.uint8),  # an index into TIMES_OF_DAY, or 4 for any other value
    ]
)


def _build_empty_head() -> bytes:
    header = np.zeros(1, HEADER)
    for name in ("latest_ms", "erased_ms", "evicted_ms", "expired_until_ms"):
        header[name] = NEVER
    header["earliest_ms"] = header["expired_from_ms"] = -NEVER
    return header.tobytes()


EMPTY_HEAD = _build_empty_head()


class StoredProfile(NamedTuple):
    """A profile's parts, each under its own key. Ranking reads only `head` and `body`."""

    head: bytes = EMPTY_HEAD
    body: bytes = b""
    identity_filter: bytes = b""
    identities: bytes = b""


EMPTY_PROFILE = StoredProfile()


def read_header(head: bytes) -> np.void:
    """Return the read-only `HEADER` record of `head`."""
    header: np.void = np.frombuffer(head, HEADER, 1)[0]
    return header


def has_events(head: bytes) -> bool:
    """Return whether any event counts in `head`, faster than `read_header` could."""
    return head[8:16] != EMPTY_HEAD[8:16]


def read_zone(head: bytes) -> str:
    """Return the time zone of the latest event, or ""."""
    return head[HEADER.itemsize - ZONE_BYTES : HEADER.itemsize].rstrip(b"\0").decode()


def read_rows(head: bytes, width: int) -> NDArray[np.float64]:
    """Return the `[conditions, SUMS + width]` rows of `head`."""
    count = read_header(head)["row_count"] * (SUMS + width)
    return np.frombuffer(head, np.float64, count, HEADER.itemsize).reshape(-1, SUMS + width)


def describe_rows(
    rows: Iterable[Sequence[float]], names: Mapping[float, Sequence[str]], columns: Sequence[str]
) -> dict[str, dict[str, ConditionProfile]]:
    """Return centroids by context and condition. `names` maps a row's code to those two."""
    conditions: dict[str, dict[str, ConditionProfile]] = {}
    for row in rows:
        if row[PLAYS] > 0 and (name := names.get(row[CODE])):
            means = (float(total / row[PLAYS]) for total in row[SUMS:])
            conditions.setdefault(name[0], {})[name[1]] = {
                "plays": int(row[PLAYS]),
                "centroid": dict(zip(columns, means, strict=True)),
            }
    return conditions


def describe_profile(
    user_id: str, head: bytes, names: Mapping[float, Sequence[str]], columns: Sequence[str]
) -> Profile | None:
    """Return the public form of a profile, or None for a user with no events."""
    if event_count := int(read_header(head)["event_count"]):
        conditions = describe_rows(read_rows(head, len(columns)).tolist(), names, columns)
        return {"user_id": user_id, "events": event_count, "conditions": conditions}
    return None
