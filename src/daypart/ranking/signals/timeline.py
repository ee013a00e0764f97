"""One listener's history, annotated once with the fields that several signals read."""

from typing import Any

import numpy as np

from daypart.ranking.arrays import Bools, Floats32, Ints, Records, compile_helper, compile_inline
from daypart.ranking.signals.numbering import Numbering, Numbers

HOUR = 3_600
DAY = 24 * HOUR
WEEK = 7 * DAY
SESSION_GAP = HOUR // 2
ONE = np.float32(1)  # a literal would make numba compute in float64

EVENT = np.dtype(
    [
        ("age", np.int32),  # seconds before the request
        ("hour_decay", np.float32),  # `compute_decay` of the age, with a half-life of an hour,
        ("day_decay", np.float32),  # a day,
        ("three_day_decay", np.float32),  # three days
        ("decay", np.float32),  # and a week
        # 1 at the request's time of day on an earlier day, 1/2 two hours off, 0 within 12 hours
        ("proximity", np.float32),
        ("played", np.float32),  # 0 for a skip
        ("in_order", np.float32),  # 1 if the track also follows the same track elsewhere
        ("candidate", np.int16),  # the track's index in the list, or -1
        ("previous", np.int16),  # the track's event before this one, or -1
        ("latest", np.uint16),  # the track's last event
        ("count", np.uint16),  # the track's number of events
        ("sessions_ago", np.int16),  # 0 in the last session
        ("position", np.int16),  # in its session, from 0
        ("remaining", np.int16),  # events after it in its session
    ],
    align=True,
)


@compile_inline
def compute_decay(age: Any, half_life: float) -> np.float32:
    """Return 1 at `age` 0 and 1/2 at `half_life`: cheaper than exp, with a heavier tail."""
    root = ONE / (ONE + np.float32(age) * np.float32(0.41421356 / half_life))
    return root * root


@compile_helper
def annotate_history(
    tracks: Numbering, times: Ints, skipped: Bools, now: int, events: Records
) -> Ints:
    """Fill `[len(times)]` `events`, and return the indices of those whose track is a candidate."""
    numbers, listed_count = tracks.history, tracks.listed_count
    ages = np.empty(len(events), np.int32)
    for i in range(len(ages)):
        ages[i] = min(now - times[i], 2**31 - 1)
    weights = _compute_age_weights(ages)
    latest = np.full(len(tracks.keys), -1, np.int16)
    counts = np.zeros(len(latest), np.uint16)
    hits = np.empty(len(events), np.int64)
    hit_count, position, previous_age = np.uint64(0), 0, ages[0]
    for i in range(len(events)):
        event, number, age = events[i], numbers[i], ages[i]
        position *= previous_age - age <= SESSION_GAP
        event["age"], event["position"], event["played"] = age, position, not skipped[i]
        event["hour_decay"], event["day_decay"] = weights[0, i], weights[1, i]
        event["three_day_decay"], event["decay"] = weights[2, i], weights[3, i]
        event["proximity"], event["previous"] = weights[4, i], latest[number]
        candidate = np.int64(number) * (number < listed_count) - 1  # they are distinct
        event["candidate"] = candidate
        latest[number] = hits[hit_count] = i
        counts[number] += 1
        hit_count += np.uint64(candidate >= 0)
        position, previous_age = position + 1, age
    is_in_order = _mark_repeated_transitions(numbers, counts)
    sessions_ago = remaining = 0
    for lag in range(len(events)):
        index = np.uint64(len(events) - 1 - lag)
        event, number = events[index], numbers[index]
        is_session_start = event["position"] == 0
        event["latest"], event["count"] = latest[number], counts[number]
        event["sessions_ago"], event["remaining"] = sessions_ago, remaining
        event["in_order"] = is_in_order[index]
        sessions_ago += is_session_start
        remaining = (remaining + 1) * (not is_session_start)
    return hits[: np.int64(hit_count)]


@compile_helper
def _compute_age_weights(ages: Any) -> Floats32:
    """Return `[5, events]`: the decays and the proximity, in loops that vectorize."""
    weights = np.empty((5, len(ages)), np.float32)
    for row, half_life in enumerate((HOUR, DAY, 3 * DAY, WEEK)):
        for i in range(len(ages)):
            weights[row, i] = compute_decay(ages[i], half_life)
    for i in range(len(ages)):
        days = ages[i] / DAY
        distance = (days - np.floor(days + 0.5)) * 12  # in units of two hours
        weights[4, i] = (ages[i] > DAY // 2) * compute_decay(distance * distance, 1)
    return weights


@compile_helper
def _mark_repeated_transitions(numbers: Numbers, counts: Numbers) -> Bools:
    """Mark the second event of each transition between two tracks that occurs more than once."""
    offsets, total = np.empty(len(counts), np.uint32), 0
    for number in range(len(counts)):
        offsets[number], total = total, total + counts[number]
    by_track = np.empty(len(numbers), np.uint16)
    for i in range(len(numbers)):
        number = numbers[i]
        offset = offsets[number]
        by_track[offset], offsets[number] = i, offset + 1
    # In this order, equal transitions are consecutive among those from the same track.
    successors, is_repeated = np.zeros(len(counts), np.uint16), np.zeros(len(numbers), np.bool_)
    for event in by_track:
        if event:
            source, target = numbers[np.uint16(event - 1)], numbers[event]
            other, successors[source] = successors[source], event
            is_same = (other > 0) & (numbers[other] == target) & (source != target)
            is_repeated[event] = is_same
            is_repeated[other] |= is_same
    return is_repeated
