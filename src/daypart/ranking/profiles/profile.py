"""One whole profile: duplicate checks, completion, compaction and erasure."""

import os
import random
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from daypart.ranking.arrays import Ints, Records
from daypart.ranking.catalog import TrackData
from daypart.ranking.key_index import KeyIndex
from daypart.ranking.keys import SHORT_KEY_BITS
from daypart.ranking.profiles.append import AMBIGUOUS, APPLIED, DUPLICATE, Outcomes
from daypart.ranking.profiles.body import decode_body
from daypart.ranking.profiles.compaction import compact_parts
from daypart.ranking.profiles.head import split_head
from daypart.ranking.profiles.identities import DAY_MASK, build_filter
from daypart.schemas.epoch import DAY_MS
from daypart.schemas.profile_format import (
    DAY_BITS,
    EMPTY_PROFILE,
    SKIP,
    StoredProfile,
    read_header,
)

_NO_TRACKS = np.empty(0, np.int64)
_RANDOM = random.Random()  # seeded by the system, and much faster than asking it each time
os.register_at_fork(after_in_child=_RANDOM.seed)


class RetentionPolicy(NamedTuple):
    """What compaction keeps."""

    history_size: int
    identity_ms: float  # how long an identity is kept; at least the topic's retention


def generate_revision() -> int:
    """Return a random revision, since a counter would repeat after a fail-over."""
    return _RANDOM.getrandbits(62) + 1


def decode_records(stored: StoredProfile, width: int) -> Records:
    """Return the records of a profile whose rows have `width` features, in time order."""
    tail = split_head(_copy_part(stored.head, np.uint8), width)[3]
    return decode_body(_copy_part(stored.body, np.uint8), tail)[0]


def list_incomplete_tracks(stored: StoredProfile, width: int, catalog_version: int | None) -> Ints:
    """Return the tracks to look up for `compact_profile`, if the catalogue has changed."""
    header = read_header(stored.head)
    if not header["incomplete_count"] or header["catalog_version"] == catalog_version:
        return _NO_TRACKS
    records = decode_records(stored, width)
    tracks: Ints = records["track"][(records["context"] != 0) | (records["artist"] == 0)]
    return tracks


def compact_profile(
    stored: StoredProfile,
    tracks: TrackData,
    policy: RetentionPolicy,
    now_ms: int,
    catalog_version: int = 0,
) -> tuple[StoredProfile, bool]:
    """Merge the tail into the other parts, and drop what `policy` does not retain.

    `tracks` are those of `list_incomplete_tracks`, or none. Also return whether any was used.
    """
    head = _copy_part(stored.head, np.uint8)
    head_length, body, words, identities, has_gained = compact_parts(
        head,
        _copy_part(stored.body, np.uint8),
        _copy_part(stored.identity_filter, np.int64),
        _copy_part(stored.identities, np.int64),
        tracks.metadata["artist"].copy(),
        tracks.features,
        catalog_version,
        policy.history_size,
        float(policy.identity_ms),
        now_ms,
        generate_revision(),
    )
    parts = head[:head_length], body, words, identities
    return StoredProfile(*[part.tobytes() for part in parts]), has_gained


def verify_events(stored: StoredProfile, records: Records, width: int) -> Outcomes:
    """Return the outcome of distinct `records` that the head and filter could not classify."""
    index, header = KeyIndex(), read_header(stored.head)
    index.add_keys(np.ascontiguousarray(records["identity"]))
    outcomes = np.full(len(records), APPLIED, np.uint8)
    times = records["time"]
    has_expired = (header["expired_from_ms"] <= times) & (times <= header["expired_until_ms"])
    if has_expired.any():
        history = decode_records(stored, width)
        is_covered = (records["type"] <= SKIP) & (times > header["evicted_ms"])
        is_new = is_covered & ~np.isin(
            _pair_second_and_track(records), _pair_second_and_track(history)
        )
        outcomes[has_expired & ~is_new] = AMBIGUOUS
    identities = np.frombuffer(stored.identities, np.int64).view(np.uint64) >> DAY_BITS
    rows = index.find_rows(identities.view(np.int64))
    outcomes[rows[rows >= 0]] = DUPLICATE
    return outcomes


def list_future_identities(stored: StoredProfile, width: int, now_ms: int) -> list[int]:
    """Return the packed identities of the events that may be stamped after `now_ms`."""
    if not (decode_records(stored, width)["time"] > now_ms).any():
        return []
    no_tracks = TrackData.create_unknown(0, width)
    compacted, _ = compact_profile(stored, no_tracks, RetentionPolicy(0, 0), now_ms)
    packed = np.frombuffer(compacted.identities, np.int64)
    identities: list[int] = packed[packed & DAY_MASK >= now_ms // DAY_MS].tolist()
    return identities


def build_tombstone(erased_ms: int, identities: list[int]) -> StoredProfile:
    """Return an empty profile that ignores events up to `erased_ms`, and packed `identities`."""
    header, packed = read_header(EMPTY_PROFILE.head).copy(), np.array(identities, np.int64)
    header["erased_ms"], header["revision"] = erased_ms, generate_revision()
    return StoredProfile(header.tobytes(), b"", build_filter(packed), packed.tobytes())


def _copy_part[Scalar: np.generic](part: bytes, dtype: type[Scalar]) -> NDArray[Scalar]:
    return np.frombuffer(bytearray(part), dtype)  # numba compiles read-only arrays separately


def _pair_second_and_track(records: Records) -> Ints:
    """Return a key for each record, from only the bits that format 1 also stored."""
    keys: Ints = (records["track"] >> (64 - SHORT_KEY_BITS)) ^ (records["time"] // 1000 << 16)
    return keys
