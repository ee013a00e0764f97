"""Decode what ranking reads from profiles: sums, history, feedback and heard tracks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from daypart.ranking.arrays import Bools, Bytes, Floats, Ints, Records, compile_kernel
from daypart.ranking.key_index import factorize_keys, find_slot, index_keys
from daypart.ranking.keys import SHORT_KEY_BITS
from daypart.ranking.profiles.body import count_records, decode_body, select_retained
from daypart.ranking.profiles.head import RECORD_BYTES, concatenate_parts, select_sums, split_head
from daypart.ranking.profiles.heard import compute_fingerprint
from daypart.schemas.profile_format import RECORD, SKIP, StoredProfile

_LOW_BITS = 64 - SHORT_KEY_BITS


class Histories(NamedTuple):
    """Each list's plays and skips up to its time, oldest first, at `bounds[i]:bounds[i + 1]`."""

    bounds: Ints
    tracks: Ints
    artists: NDArray[np.uint32]  # 0 if unknown
    times: Ints  # epoch seconds
    skipped: Bools
    times_of_day: Bytes


class Feedback(NamedTuple):
    """Each list's other `RECORD`s up to its time, oldest first, at `bounds[i]:bounds[i + 1]`."""

    bounds: Ints
    records: Records


def decode_profiles(
    profiles: Sequence[StoredProfile],
    times: Ints,
    candidates: Ints,
    bounds: Ints,
    codes: Floats,
    sums: Floats,
    history_size: int,
    now_ms: int,
) -> tuple[Histories, Feedback, Bools]:
    """Decode `profiles[i]` as of `times[i]`, and copy its rows for `codes[i]` into `sums[i]`.

    Also return which of `candidates[bounds[i]:bounds[i + 1]]` the user has ever played or skipped.
    """
    parts, part_bounds = concatenate_parts([part for p in profiles for part in (p.head, p.body)])
    history, feedback, heard = _decode_profiles(
        parts, part_bounds, times, candidates, bounds, codes, sums, history_size, now_ms
    )
    return Histories(*history), Feedback(*feedback), heard


@compile_kernel
def _decode_profiles(
    parts: Bytes,
    part_bounds: Ints,
    until_ms: Ints,
    candidates: Ints,
    bounds: Ints,
    codes: Floats,
    sums: Floats,
    history_size: int,
    now_ms: int,
) -> tuple[tuple[Ints, Ints, NDArray[np.uint32], Ints, Bools, Bytes], tuple[Ints, Records], Bools]:
    capacity = 0
    for i in range(len(until_ms)):
        capacity += (part_bounds[2 * i + 1] - part_bounds[2 * i]) // RECORD_BYTES
        capacity += count_records(parts[part_bounds[2 * i + 1] : part_bounds[2 * i + 2]])
    tracks, times = np.empty(capacity, np.int64), np.empty(capacity, np.int64)
    artists, skipped = np.empty(capacity, np.uint32), np.empty(capacity, np.bool_)
    times_of_day, feedback = np.empty(capacity, np.uint8), np.empty(capacity, RECORD)
    history_bounds, feedback_bounds = (
        np.zeros(len(bounds), np.int64),
        np.zeros(len(bounds), np.int64),
    )
    heard, size, feedback_size = np.empty(len(candidates), np.bool_), 0, 0
    for i in range(len(until_ms)):
        head = parts[part_bounds[2 * i] : part_bounds[2 * i + 1]]
        _, rows, _, tail = split_head(head, sums.shape[2] - 1)
        select_sums(rows, codes[i], sums[i])
        records, fingerprints = decode_body(
            parts[part_bounds[2 * i + 1] : part_bounds[2 * i + 2]], tail
        )
        retained = select_retained(records, history_size, now_ms)
        # What the next compaction will evict counts as evicted, so that its timing is invisible.
        evicted, evicted_count = np.empty(len(records), np.int64), 0
        end_ms = 1000 * (until_ms[i] // 1000 + 1)
        for index in range(len(records)):
            record = records[index]
            if not retained[index]:
                evicted[evicted_count] = compute_fingerprint(record["track"])
                evicted_count += record["type"] <= SKIP
            elif record["time"] >= end_ms:
                continue
            elif record["type"] <= SKIP:
                event = np.uint64(size)  # unsigned, so that numba need not wrap a negative index
                tracks[event], artists[event] = record["track"], record["artist"]
                times[event] = np.uint64(record["time"]) // np.uint64(1000)
                skipped[event], times_of_day[event] = record["type"] == SKIP, record["time_of_day"]
                size += 1
            else:
                feedback[feedback_size] = record
                feedback_size += 1
        history_bounds[i + 1], feedback_bounds[i + 1] = size, feedback_size
        items, history = slice(bounds[i], bounds[i + 1]), tracks[history_bounds[i] : size]
        _restore_short_keys(history, candidates[items])
        _mark_heard(candidates[items], history, fingerprints, evicted[:evicted_count], heard[items])
    return (
        (
            history_bounds,
            tracks[:size],
            artists[:size],
            times[:size],
            skipped[:size],
            times_of_day[:size],
        ),
        (feedback_bounds, feedback[:feedback_size]),
        heard,
    )


@compile_kernel
def _restore_short_keys(history: Ints, candidates: Ints) -> None:
    """Give each key migrated from format 1 the low bits of a full key with the same high bits."""
    short_count = 0
    for i in range(len(history)):
        short_count += history[i] << SHORT_KEY_BITS == 0
    if short_count == 0:
        return
    keys = np.empty(len(history) + len(candidates), np.int64)
    high_bits, full_keys = np.empty(len(keys), np.int64), np.zeros(len(keys), np.int64)
    for i in range(len(keys)):
        keys[i] = history[i] if i < len(history) else candidates[i - len(history)]
        high_bits[i] = keys[i] >> _LOW_BITS
    rows = factorize_keys(high_bits)[0]
    for i in range(len(keys)):
        if full_keys[rows[i]] << SHORT_KEY_BITS == 0:
            full_keys[rows[i]] = keys[i]
    for i in range(len(history)):
        if history[i] << SHORT_KEY_BITS == 0:
            history[i] = full_keys[rows[i]]


@compile_kernel
def _mark_heard(
    candidates: Ints, history: Ints, fingerprints: Ints, evicted: Ints, heard: Bools
) -> None:
    slots, keys = index_keys(candidates)  # they are distinct, so they are numbered in order
    is_in_history = np.zeros(1 + len(candidates), np.bool_)
    for track in history:
        is_in_history[slots[find_slot(slots, keys, track)]] = True
    for i in range(len(candidates)):
        fingerprint, is_heard = compute_fingerprint(candidates[i]), is_in_history[i + 1]
        start, size = 0, len(fingerprints)
        while size > 1:
            start += (size >> 1) * (fingerprints[start + (size >> 1)] <= fingerprint)
            size -= size >> 1
        is_heard |= size > 0 and fingerprints[start] == fingerprint
        for index in range(len(evicted)):  # no early exit, so that it vectorizes
            is_heard |= evicted[index] == fingerprint
        heard[i] = is_heard
