"""Signals from the tracks and artists that other listeners heard next to each other.

Each kernel returns a row for each of the candidates' numbers. `rows` are by number.
"""

import numpy as np
from numpy.typing import NDArray

from daypart.ranking.arrays import Floats32, Records, compile_helper
from daypart.ranking.prefetch import prefetch_item
from daypart.ranking.signals.numbering import Numbering, Numbers, find_slot
from daypart.ranking.signals.timeline import compute_decay
from daypart.ranking.statistics import AFTER, BEFORE, NEXT, ItemTable, Rows, find_rows

TRANSITION_NAMES = ("next", "after", "after_lately", "before_lately", "walk")
NEIGHBOR_NAMES = ("now", "day", "heard", "preceding", "mass")

_TRANSITION_DEPTH = 32  # events
_SHARES = np.square(np.arange(256, dtype=np.float32) / 255)  # by the code in `ItemTable.weights`


@compile_helper
def compute_transitions(
    events: Records, tracks: Numbering, statistics: ItemTable, rows: Rows
) -> Floats32:
    """Return `TRANSITION_NAMES`: how often a candidate was heard next to the latest tracks."""
    history, weights, listed_count = tracks.history, statistics.weights, tracks.listed_count
    recent_rows = np.empty(min(len(events), _TRANSITION_DEPTH), np.uint32)
    for lag in range(len(recent_rows)):
        recent_rows[lag] = rows[history[-1 - lag]]
    bounds, edges, numbers = _match_edges(tracks, statistics, recent_rows)
    values = np.zeros((listed_count + 1, 5), np.float32)  # the last row takes unlisted tracks
    next_decay = fast_decay = slow_decay = 1.0
    for lag in range(len(recent_rows)):
        slow_weight = np.float32(slow_decay * (0.4 + 0.6 * events[-1 - lag]["played"]))
        for i in range(bounds[lag], bounds[lag + 1]):
            edge, number = edges[i], min(numbers[i], np.uint16(listed_count))
            after, before = _SHARES[weights[edge, AFTER]], _SHARES[weights[edge, BEFORE]]
            values[number, 0] += _SHARES[weights[edge, NEXT]] * np.float32(next_decay)
            values[number, 1] += after * np.float32(fast_decay)
            values[number, 2] += after * slow_weight
            values[number, 3] += before * slow_weight
        next_decay, fast_decay, slow_decay = 0.3 * next_decay, 0.6 * fast_decay, 0.92 * slow_decay

    # Follow the most common successor, which recovers an album's or a playlist's order.
    offsets, neighbors = statistics.offsets, statistics.neighbors
    row, successor, probability = recent_rows[0], np.zeros(1, np.int64), 1.0
    excluded_key = np.uint32(tracks.keys[history[max(len(events) - 2, 0)]] >> 32)
    for _ in range(10):
        best_code = np.uint8(0)
        for edge in range(offsets[row], offsets[row + 1]):
            if weights[edge, NEXT] > best_code and neighbors[edge] != excluded_key:
                successor[0], best_code = np.int64(neighbors[edge]) << 32, weights[edge, NEXT]
        if best_code == 0:
            break
        probability *= min(1.0, 0.45 + _SHARES[best_code])
        number = tracks.slots[find_slot(tracks.slots, tracks.keys, successor[0], 32)]
        if number < listed_count:
            values[number, 4] = max(values[number, 4], probability)
        row = find_rows(statistics, successor)[0]
    return values


@compile_helper
def compute_neighbor_shares(
    events: Records, items: Numbering, statistics: ItemTable, rows: Rows
) -> Floats32:
    """Return `NEIGHBOR_NAMES`: the weighted shares of an item's neighbours in the history."""
    history, latest, weights = items.history, items.latest, statistics.weights
    recencies = np.zeros((len(latest), 4), np.float32)
    for number in range(len(latest)):
        if latest[number] >= 0:
            recencies[number, 0] = compute_decay(len(events) - latest[number], 8)
            recencies[number, 1] = events[latest[number]]["day_decay"]
            recencies[number, 2] = 1
    decay = 1.0
    for i in range(len(events) - 1, max(len(events) - 20, 0) - 1, -1):
        recencies[history[i], 3] += decay * (latest[history[i]] == i)
        decay *= 0.7

    values = np.empty((items.listed_count, 5), np.float32)
    bounds, edges, numbers = _match_edges(items, statistics, rows[: len(values)])
    for number in range(len(values)):
        now = day = heard = preceding = np.float32(0)
        for i in range(bounds[number], bounds[number + 1]):
            other, before = numbers[i], _SHARES[weights[edges[i], BEFORE]]
            weight = _SHARES[weights[edges[i], AFTER]] + before
            now += weight * recencies[other, 0]
            day += weight * recencies[other, 1]
            heard += weight * recencies[other, 2]
            preceding += before * recencies[other, 3]
        mass = values[number, 4] = statistics.masses[rows[number]]
        values[number, 0], values[number, 1] = now / (mass + 0.3), day / (mass + 0.3)
        values[number, 2], values[number, 3] = heard / (mass + 0.3), preceding / (mass + 0.3)
    return values


@compile_helper
def _match_edges(
    items: Numbering, statistics: ItemTable, rows: Rows
) -> tuple[NDArray[np.uint64], NDArray[np.uint32], Numbers]:
    """Find the edges of `rows` that lead to a numbered item. Some others remain, with number 0.

    Return bounds, edges and numbers; those of `rows[i]` are at `bounds[i]:bounds[i + 1]`.
    """
    slots, keys = items.slots, items.keys
    offsets, neighbors = statistics.offsets, statistics.neighbors
    capacity, mask = 1, np.uint32(len(slots) - 1)
    for row in rows:
        start, end = np.int64(offsets[row]), np.int64(offsets[row + 1])
        capacity += int(end - start)
        for edge in range(start, end + 15, 16):  # a cache line of each array
            prefetch_item(neighbors, edge)
            prefetch_item(statistics.weights, 3 * edge)
    bounds, edges = np.zeros(len(rows) + 1, np.uint64), np.empty(capacity, np.uint32)
    count = np.uint64(0)
    for i, row in enumerate(rows):
        # Most neighbours hash to a free slot, and are dropped without a branch.
        for edge in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            edges[count] = edge
            count += np.uint64(slots[neighbors[edge] & mask] != 0)
        bounds[i + 1] = count
    numbers = np.empty(np.int64(count), np.uint16)
    for i in range(len(numbers)):
        numbers[i] = slots[find_slot(slots, keys, np.int64(neighbors[edges[i]]) << 32, 32)]
    return bounds, edges, numbers
