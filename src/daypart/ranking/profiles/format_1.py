"""Convert a profile of format 1: a 64-byte header, rows of sums, and a ring in order of arrival.

header   u32 format, u32 bytes up to the ring, f64 events, f64 latest time, f64 erasure time, zone
ring     bits 0-31 epoch second | 32-79 short track key | 80 skipped | 81-127 identity
"""

import struct

import numpy as np

from daypart.ranking.catalog import TrackData
from daypart.ranking.context import compute_week_slots, to_local_ms
from daypart.ranking.keys import SHORT_KEY_BITS
from daypart.ranking.profiles.profile import RetentionPolicy, compact_profile
from daypart.ranking.spec import ProfileSpec
from daypart.schemas.profile_format import (
    EMPTY_HEAD,
    NEVER,
    RECORD,
    SUMS,
    ZONE_BYTES,
    StoredProfile,
    read_header,
    read_zone,
)

_HEADER = struct.Struct(f"<IIddd{ZONE_BYTES}s")


def convert_profile(spec: ProfileSpec, data: bytes, written_ms: int, now_ms: int) -> StoredProfile:
    """Return format-1 `data`, last written at `written_ms`, in the current format."""
    _, ring_start, event_count, latest_ms, erased_ms, zone = _HEADER.unpack_from(data)
    width, rows = spec.features.width, data[_HEADER.size : ring_start]
    header = read_header(EMPTY_HEAD).copy()
    header["event_count"], header["written_ms"] = event_count, written_ms
    header["latest_ms"], header["erased_ms"] = max(latest_ms, NEVER), max(erased_ms, NEVER)
    header["row_count"], header["zone"] = len(rows) // (8 * (SUMS + width)), list(zone)

    ring = np.frombuffer(data[ring_start:], np.uint64).reshape(-1, 2)
    first, second = np.roll(ring, -int(event_count), axis=0).T
    records = np.zeros(len(ring), RECORD)
    records["time"] = (first & 0xFFFF_FFFF) * 1000
    records["track"] = ((first >> 32 | second << 32) << (64 - SHORT_KEY_BITS)).view(np.int64)
    records["type"], records["identity"] = second >> 16 & 1, second >> 17
    zones = [read_zone(header.tobytes())] * len(ring)
    local_times = to_local_ms(records["time"], zones, spec.settings.time_zone)
    records["time_of_day"] = compute_week_slots(local_times) % 4
    if len(ring):
        header["earliest_ms"] = records["time"].min()
    if event_count > len(ring):
        # The ring evicted by arrival. If the latest event is gone, a backfill evicted it.
        has_latest = records["time"].max() + 1000 > latest_ms
        until_ms = records["time"][: len(ring) // 8].max() + 999 if has_latest else latest_ms
        header["expired_from_ms"] = 0
        header["expired_until_ms"] = header["evicted_ms"] = min(until_ms, latest_ms)
    stored = StoredProfile(header.tobytes() + rows + records.tobytes())
    policy = RetentionPolicy(spec.settings.history, np.inf)
    return compact_profile(stored, TrackData.create_unknown(0, width), policy, now_ms)[0]
