"""The profile body: retained records in about 5 bytes each, and the set of heard tracks.

u32 × 4   the number of records, distinct tracks and fingerprints, and one reserved
i64 × n   the distinct tracks, in order of first appearance; then u32 × n, their artists
bytes     the heard set
bytes     for each record: flags (type | time of day << 3 | _HAS_MS | _NEW_CONTEXT), then as
          varints the seconds since the previous record, the milliseconds and the context key
          if flagged, and 1 + the track's index, or 0 for the next new track
"""

from typing import TYPE_CHECKING

import numpy as np

from daypart.ranking.arrays import Bools, Bytes, Ints, Records, compile_kernel
from daypart.ranking.key_index import factorize_keys
from daypart.ranking.profiles.heard import count_heard_bytes, decode_heard, encode_heard
from daypart.schemas.profile_format import IDENTITY_ONLY, IMPRESSION, RECORD, SKIP

MAX_FEEDBACK = 4_096  # tracks, for each of likes, dislikes and playlist additions
MAX_IMPRESSIONS = 256
CLOCK_SKEW_MS = 300_000

_HAS_MS, _NEW_CONTEXT = 0x40, 0x80
_COUNTS_BYTES = 16
_MAX_RECORD_BYTES = 18
_ONE = np.uint64(1)


if TYPE_CHECKING:
    _widen = int
else:
    _widen = np.int64  # in numba, `int` keeps a number unsigned, and mixed signs give floats


@compile_kernel
def count_records(body: Bytes) -> int:
    """Return the number of records in `body`."""
    return _widen(np.frombuffer(body[:4], np.uint32)[0]) if len(body) else 0


@compile_kernel
def decode_body(body: Bytes, tail: Records) -> tuple[Records, Ints]:
    """Return the records of `body` and `tail` in time order, and the heard fingerprints.

    Ties keep their order of arrival.
    """
    counts = np.frombuffer(body[:_COUNTS_BYTES], np.uint32) if len(body) else np.zeros(4, np.uint32)
    count, track_count, heard_count = _widen(counts[0]), _widen(counts[1]), _widen(counts[2])
    artists_start = _COUNTS_BYTES + 8 * track_count
    heard_start = artists_start + 4 * track_count
    records_start = heard_start + count_heard_bytes(heard_count)
    offset, last = np.uint64(records_start), np.uint64(len(body) - 1)
    tracks = np.frombuffer(body[_COUNTS_BYTES:artists_start], np.int64)
    artists = np.frombuffer(body[artists_start:heard_start], np.uint32)
    heard = decode_heard(body[heard_start:records_start], heard_count)

    # A closure is inlined. Its offsets are unsigned, so that numba need not wrap negative ones.
    def read_varint(start: np.uint64) -> tuple[int, np.uint64]:
        first, second = _widen(body[start]), _widen(body[min(start + _ONE, last)])
        is_long = first >> 7  # the lengths of 1 and 2 bytes alternate, so no branch tells them
        value, shift = first & 0x7F | (second & 0x7F) * is_long << 7, 14
        start += np.uint64(is_long)
        while body[start] >= 0x80:
            start += _ONE
            value, shift = value | (_widen(body[start]) & 0x7F) << shift, shift + 7
        return value, start + _ONE

    records = np.empty(count + len(tail), RECORD)
    second = context = next_track = 0
    for i in range(count):
        flags, record, milliseconds = body[offset], records[i], 0
        elapsed, offset = read_varint(offset + _ONE)
        second += elapsed
        if flags & _HAS_MS:
            milliseconds, offset = read_varint(offset)
        if flags & _NEW_CONTEXT:
            context, offset = read_varint(offset)
        reference, offset = read_varint(offset)
        track = np.uint64(reference + (reference == 0) * (next_track + 1) - 1)
        next_track += reference == 0
        record["track"], record["artist"], record["identity"] = tracks[track], artists[track], 0
        record["time"], record["context"] = 1000 * second + milliseconds, context
        record["type"], record["time_of_day"] = flags & 7, flags >> 3 & 7
    is_sorted = True
    for i in range(count, len(records)):
        records[i] = tail[i - count]
        is_sorted &= i == 0 or records[i - 1]["time"] <= records[i]["time"]
    return (records if is_sorted else _sort_by_time(records)), heard


@compile_kernel
def sort_integers(keys: Ints) -> None:
    """Sort `keys` in place."""
    # A Shell sort is near linear on almost sorted input, and compiles far faster than np.sort.
    for gap in (100_000, 20_000, 5_000, 1750, 701, 301, 132, 57, 23, 10, 4, 1):
        for i in range(gap, len(keys)):
            key, j = keys[i], i
            while j >= gap and keys[j - gap] > key:
                keys[j] = keys[j - gap]
                j -= gap
            keys[j] = key


@compile_kernel
def _sort_by_time(records: Records) -> Records:
    keys = np.empty(len(records), np.int64)
    for i in range(len(keys)):
        keys[i] = records[i]["time"] << 21 | i
    sort_integers(keys)
    ordered = np.empty(len(records), RECORD)
    for i in range(len(keys)):
        ordered[i] = records[keys[i] & ((1 << 21) - 1)]
    return ordered


@compile_kernel
def encode_body(records: Records, retained: Bools, heard: Ints) -> Bytes:
    """Encode the `retained` ones of time-ordered `records`, and sorted `heard` fingerprints."""
    indices, keys = np.empty(len(records), np.int64), np.empty(len(records), np.int64)
    count = 0
    for i in range(len(records)):
        indices[count], keys[count] = i, records[i]["track"]
        count += retained[i]
    rows, track_count = factorize_keys(keys[:count])
    artists_start = _COUNTS_BYTES + 8 * track_count
    heard_start = artists_start + 4 * track_count
    offset = heard_start + count_heard_bytes(len(heard))
    body = np.zeros(offset + _MAX_RECORD_BYTES * count, np.uint8)
    counts = np.frombuffer(body[:_COUNTS_BYTES], np.uint32)
    counts[0], counts[1], counts[2] = count, track_count, len(heard)
    tracks = np.frombuffer(body[_COUNTS_BYTES:artists_start], np.int64)
    artists = np.frombuffer(body[artists_start:heard_start], np.uint32)
    encode_heard(heard, body[heard_start:offset])

    second = context = next_track = 0
    for i in range(count):
        record, track = records[indices[i]], rows[i]
        elapsed, milliseconds = divmod(record["time"] - 1000 * second, 1000)
        is_new_context = record["context"] != context
        body[offset] = record["type"] | record["time_of_day"] << 3
        body[offset] |= _HAS_MS * (milliseconds > 0) | _NEW_CONTEXT * is_new_context
        offset = _write_varint(body, offset + 1, elapsed)
        second, context = second + elapsed, _widen(record["context"])
        if milliseconds:
            offset = _write_varint(body, offset, milliseconds)
        if is_new_context:
            offset = _write_varint(body, offset, context)
        offset = _write_varint(body, offset, 0 if track == next_track else track + 1)
        next_track += track == next_track
        tracks[track] = record["track"]
        artists[track] = record["artist"] or artists[track]
    return body[:offset]


@compile_kernel
def _write_varint(out: Bytes, offset: int, value: int) -> int:
    # Not a closure: inlining one makes numba drop the stores through `np.frombuffer` views.
    while value >= 0x80:
        out[offset] = value & 0x7F | 0x80
        offset, value = offset + 1, value >> 7
    out[offset] = value
    return offset + 1


@compile_kernel
def select_retained(records: Records, history_size: int, now_ms: int) -> Bools:
    """Return which of time-ordered `records` a profile keeps, whatever their order of arrival.

    It keeps the latest `history_size` plays and skips, each track's latest feedback of each kind,
    and the latest impressions. Future-dated plays and skips have a quota of their own, so that
    they cannot evict real ones.
    """
    retained = np.zeros(len(records), np.bool_)
    indices, keys = np.empty(len(records), np.int64), np.empty(len(records), np.int64)
    past_count = impression_count = feedback_count = 0
    for i in range(len(records) - 1, -1, -1):
        kind = records[i]["type"]
        if kind <= SKIP:
            past_count += records[i]["time"] <= now_ms + CLOCK_SKEW_MS
            retained[i] = 0 < past_count <= history_size
        elif kind == IMPRESSION:
            impression_count += 1
            retained[i] = impression_count <= MAX_IMPRESSIONS
        elif kind != IDENTITY_ONLY:
            # A type and its undoing differ in the last bit.
            indices[feedback_count], keys[feedback_count] = i, records[i]["track"] ^ (kind >> 1)
            feedback_count += 1
    first_future = len(records)
    while first_future and records[first_future - 1]["time"] > now_ms + CLOCK_SKEW_MS:
        first_future -= 1
    for i in range(first_future, min(first_future + history_size, len(records))):
        retained[i] |= records[i]["type"] <= SKIP
    rows, kind_counts, next_row = factorize_keys(keys[:feedback_count])[0], np.zeros(4), 0
    for i in range(feedback_count):
        if rows[i] == next_row:
            next_row += 1
            kind_counts[records[indices[i]]["type"] >> 1] += 1
            retained[indices[i]] = kind_counts[records[indices[i]]["type"] >> 1] <= MAX_FEEDBACK
    return retained
