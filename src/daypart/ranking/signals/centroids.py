"""Signals from centroids of the learned embeddings, computed from the history at request time."""

import numpy as np
from numpy.typing import NDArray

from daypart.ranking.arrays import Floats32, Records, compile_helper
from daypart.ranking.prefetch import prefetch_item
from daypart.ranking.signals.numbering import Numbering
from daypart.ranking.signals.timeline import compute_decay
from daypart.ranking.statistics import DIMENSIONS, Rows

CENTROID_NAMES = ("last", "session", "days", "time_of_day", "all")
SHORT_TERM_COUNT = 3


@compile_helper
def compute_cosines(
    events: Records,
    items: Numbering,
    embeddings: NDArray[np.int8],
    rows: Rows,
    first_event: int | np.int64,
    centroid_count: np.int64,
) -> Floats32:
    """Return max(cosine, 0)² for each candidate's number and the first `centroid_count` centroids.

    The centroids are of the plays from `first_event` on. `rows` are by number.
    """
    for row in rows[: items.listed_count]:
        prefetch_item(embeddings, row * DIMENSIONS)
    weights = _sum_play_weights(events[first_event:], items.history[first_event:], len(rows))
    played_numbers, played_count = np.empty(len(rows) + 1, np.uint16), 0
    for number in range(len(rows)):
        played_numbers[np.uint64(played_count)] = number
        played_count += weights[number, 4] > 0
    played_rows = np.empty(played_count, np.uint32)
    played_weights = np.empty((played_count, centroid_count), np.float32)
    for i in range(played_count):
        played_rows[i] = rows[played_numbers[i]]
        prefetch_item(embeddings, played_rows[i] * DIMENSIONS)
    for j in range(centroid_count):
        for i in range(played_count):
            played_weights[i, j] = weights[played_numbers[i], j]
    candidates = _gather_vectors(embeddings, rows[: items.listed_count])
    centroids = np.dot(played_weights.T, _gather_vectors(embeddings, played_rows))
    for centroid in centroids:
        squares = np.float32(1e-12)
        for value in centroid:
            squares += value * value
        scale = np.float32(1 / (127 * np.sqrt(squares)))
        for k in range(len(centroid)):
            centroid[k] *= scale
    values: Floats32 = np.dot(candidates, centroids.T)
    cosines = values.reshape(-1)
    for i in range(len(cosines)):
        cosines[i] = max(cosines[i], np.float32(0)) * cosines[i]
    return values


@compile_helper
def _sum_play_weights(events: Records, numbers: NDArray[np.uint16], count: int) -> Floats32:
    """Return the `[count, CENTROID_NAMES]` weight of each number in each centroid."""
    weights = np.zeros((count, len(CENTROID_NAMES)), np.float32)
    for lag in range(min(len(events), 12)):
        weights[numbers[-1 - lag], 0] += events[-1 - lag]["played"] / (1 << lag)
    for lag in range(min(len(events), events[-1]["position"] + 1)):
        weights[numbers[-1 - lag], 1] += events[-1 - lag]["played"] * compute_decay(lag, 10)
    for i in range(len(events)):
        event, number, played = events[i], numbers[i], events[i]["played"]
        weights[number, 2] += played * event["three_day_decay"]
        weights[number, 3] += played * event["proximity"]
        weights[number, 4] += played
    return weights


@compile_helper
def _gather_vectors(embeddings: NDArray[np.int8], rows: Rows) -> Floats32:
    # Copied as words and converted in one loop, since a loop over each short row is scalar.
    words = embeddings.view(np.int64)
    gathered = np.empty((len(rows), DIMENSIONS // 8), np.int64)
    for i in range(len(rows)):
        row = rows[i]
        for k in range(DIMENSIONS // 8):
            gathered[i, k] = words[row, k]
    codes = gathered.reshape(-1).view(np.int8)
    vectors = np.empty(len(codes), np.float32)
    for i in range(len(codes)):
        vectors[i] = codes[i]
    return vectors.reshape(len(rows), DIMENSIONS)
