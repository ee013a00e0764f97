"""Signals of what follows, or co-occurs with, the recent tracks: albums, playlists and queues."""

from typing import Any

import numpy as np

from daypart.ranking.arrays import Floats, Floats32, Ints, Records, compile_helper
from daypart.ranking.signals.registry import SIGNALS
from daypart.ranking.signals.timeline import compute_decay

_MAX_SUCCESSORS = 8  # successors sampled per track
_GAP_FACTORS = np.array([0.5, 1])
_HALF = np.float32(0.5)
_RESUME_WEIGHTS = np.array([1, 0.6, 0.36], np.float32)  # of the three events before


@SIGNALS.add("comes_next", "follows", "followed_last_time", "same_run", "same_run_lately")
def compute_successor_signals(events: Records, hits: Ints, out: Records) -> None:
    """Measure how often a track followed the last few tracks, or the same sequence of them."""
    recurrences = _compute_recurrences(events, 10, 0.6)
    follows = _propagate_values(events, recurrences, 0.75)[0]
    runs, run = np.empty(len(events), np.float32), 0.0
    for i in range(len(events)):
        runs[i], run = run, 0.8 * run
        if events[i]["latest"] == len(events) - 1:
            length = _measure_suffix_match(events, i)
            run = max(run, length * length * (length > 1))
    for i in hits:
        event = events[i]
        row = out[event["candidate"]]
        weight = _get_play_weight(event) * event["three_day_decay"]
        follow, run_weight = follows[i], runs[i]
        row["follows"] += follow * weight
        row["followed_last_time"] = follow
        row["same_run"] += run_weight
        row["same_run_lately"] += run_weight * weight
    earlier = events[-1]["previous"]
    while earlier >= 0:
        event = events[earlier + 1]
        if event["candidate"] >= 0:
            out[event["candidate"]]["comes_next"] += event["decay"]
        earlier = events[earlier]["previous"]


@SIGNALS.add("up_next")
def compute_random_walk(events: Records, hits: Ints, out: Records) -> None:
    """Estimate the probability of reaching a track in eight steps of the successor graph."""
    min_mass = 0.01
    capacity = int(1 / min_mass) + 1
    nodes, masses = np.empty((2, capacity), np.int64), np.empty((2, capacity))
    successors, probabilities = np.empty(_MAX_SUCCESSORS, np.int64), np.empty(_MAX_SUCCESSORS)
    nodes[0, 0], masses[0, 0], count = len(events) - 1, 1.0, 1
    for step in range(8):
        source, target, next_count = step % 2, 1 - step % 2, 0
        for walker in range(count):
            edge_count = _find_successors(events, nodes[source, walker], successors, probabilities)
            for edge in range(edge_count):
                event = events[successors[edge]]
                mass = 0.8 * masses[source, walker] * probabilities[edge]
                if event["candidate"] >= 0:
                    out[event["candidate"]]["up_next"] += mass
                if mass >= min_mass:
                    nodes[target, next_count], masses[target, next_count] = event["latest"], mass
                    next_count += 1
        count = next_count


@SIGNALS.add("next_in_order")
def compute_continuation(events: Records, hits: Ints, out: Records) -> None:
    """Score what followed the last tracks before, discounted where it left a repeated order."""
    for lag in range(min(len(events), 6)):
        recent = len(events) - 1 - lag
        earlier, confidence = events[recent]["previous"], 0.7**lag
        while earlier >= 0 and confidence > 0.03:
            mass = confidence
            for i in range(earlier + 1, min(earlier + 11 + lag, recent)):
                mass *= 0.7 + 0.25 * events[i]["in_order"]
                if events[i]["candidate"] >= 0 and events[i]["latest"] < recent:
                    out[events[i]["candidate"]]["next_in_order"] += mass
            earlier, confidence = events[earlier]["previous"], 0.6 * confidence


@SIGNALS.add("played_in_order", "left_off_before")
def compute_resume_signals(events: Records, hits: Ints, out: Records) -> None:
    """Measure whether a track is in a repeated order, just after where a session ended."""
    session_ends = np.empty(len(events), np.float32)
    for i in range(len(events)):
        event = events[i]
        is_session_end = event["remaining"] == 0
        session_ends[i] = (
            is_session_end * event["three_day_decay"] / np.sqrt(np.float32(event["count"]))
        )
    session_ends[0] = 0  # event 0 is later than no other, so its index can mean none
    for i in hits:
        event = events[i]
        resume_score, latest = np.float32(0), event["latest"]
        for lag in range(3):
            predecessor = events[max(i - 1 - lag, 0)]["latest"]
            resume_score += (
                _RESUME_WEIGHTS[lag] * session_ends[predecessor * (predecessor > latest)]
            )
        row = out[event["candidate"]]
        row["played_in_order"] += event["in_order"] * event["decay"]
        row["left_off_before"] += (np.float32(0.3) + event["in_order"]) * resume_score


@SIGNALS.add("company", "shared_sessions")
def compute_co_occurrence(events: Records, hits: Ints, out: Records) -> None:
    """Measure how often the recent tracks occurred near a track's earlier events."""
    recurrences = _compute_recurrences(events, 64, 0.93)
    neighborhood = _propagate_values(events, recurrences, 0.95)
    by_session = np.zeros(events[0]["sessions_ago"] + 1, np.float32)
    total = np.float32(0)
    for i in range(len(events)):
        total = total * (events[i]["position"] > 0) + recurrences[i]
        by_session[events[i]["sessions_ago"]] = total
    by_session[0] = 0
    for i in hits:
        event = events[i]
        row = out[event["candidate"]]
        length = event["position"] + event["remaining"] + 1
        row["company"] += (neighborhood[0, i] + neighborhood[1, i]) / (event["count"] + _HALF)
        row["shared_sessions"] += (
            _get_play_weight(event) * by_session[event["sessions_ago"]] / np.float32(length + 3)
        )


@SIGNALS.add("neighbours_return", "last_neighbours_return")
def compute_neighbor_returns(events: Records, hits: Ints, out: Records) -> None:
    """Measure whether a track's earlier neighbours have recurred in the last day or two."""
    returns = np.empty(len(events), np.float32)
    for i in range(len(events)):
        latest = events[events[i]["latest"]]
        has_returned = latest["sessions_ago"] < events[i]["sessions_ago"]
        returns[i] = latest["day_decay"] * has_returned
    neighborhood = _propagate_values(events, returns, 0.8)
    for i in hits:
        row = out[events[i]["candidate"]]
        row["last_neighbours_return"] = value = neighborhood[0, i] + neighborhood[1, i]
        row["neighbours_return"] += value / (events[i]["count"] + _HALF)


@compile_helper
def _get_play_weight(event: np.void) -> Any:
    return np.float32(0.4) + np.float32(0.6) * event["played"]


@compile_helper
def _compute_recurrences(events: Records, depth: int, decay: float) -> Floats32:
    """Return, for each event, how recently its track recurred in the last `depth` events."""
    recurrences = np.zeros(len(events), np.float32)
    weight = 1.0
    for recent in range(len(events) - 1, max(len(events) - depth, 0) - 1, -1):
        event = events[recent]
        if event["latest"] == recent and event["count"] > 1:
            recurrence, earlier = weight / np.sqrt(event["count"] - 1), event["previous"]
            while earlier >= 0:
                recurrences[earlier] = recurrence
                earlier = events[earlier]["previous"]
        weight *= decay
    return recurrences


@compile_helper
def _propagate_values(events: Records, values: Floats32, decay: float) -> Floats32:
    """Return `[2, events]`: `values` propagated with `decay` to later, and to earlier, events.

    A session gap halves them.
    """
    propagated, last = np.zeros((2, len(events)), np.float32), len(events) - 1
    forward = backward = 0.0
    for i in range(last):
        gap_factor = _GAP_FACTORS[np.uint8(events[i + 1]["position"] > 0)]
        forward = forward * (decay * gap_factor) + values[i] * gap_factor
        propagated[0, i + 1] = forward
        mirror = np.uint64(last - i)
        gap_factor = _GAP_FACTORS[np.uint8(events[mirror]["position"] > 0)]
        backward = backward * (decay * gap_factor) + values[mirror] * gap_factor
        propagated[1, mirror - np.uint64(1)] = backward
    return propagated


@compile_helper
def _measure_suffix_match(events: Records, i: int) -> int:
    """Return how many tracks ending at event `i`, at most four, match the end of the history."""
    length = 0
    while length < min(4, i + 1) and events[i - length]["latest"] == events[-1 - length]["latest"]:
        length += 1
    return length


@compile_helper
def _find_successors(events: Records, latest: int, successors: Ints, probabilities: Floats) -> int:
    """Write the successors of event `latest`'s track, weighted by recency. Returns their count."""
    count, total, i = 0, 0.0, latest
    while i >= 0 and count < len(successors):
        if i + 1 < len(events) and events[i + 1]["latest"] != latest:
            successors[count] = i + 1
            session_factor = 1.0 if events[i]["remaining"] else 0.3
            probabilities[count] = compute_decay(len(events) - i, 300) * session_factor
            total += probabilities[count]
            count += 1
        i = events[i]["previous"]
    for edge in range(count):
        probabilities[edge] /= total
    return count
