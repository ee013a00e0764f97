"""Count which items are heard near each other, and factorise the counts into embeddings."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from daypart.ranking.arrays import Floats32, Ints, compile_fast_kernel
from daypart.ranking.statistics import AFTER, BEFORE, DIMENSIONS, NEXT

WINDOW = 10  # events within a session
DISTANCE_DECAY = 0.8


@compile_fast_kernel
def count_neighbors(  # noqa: C901 (a call for each pair of events would cost more than the pair)
    items: Ints, users: Ints, sessions: Ints, order: Ints, starts: Ints, limits: Ints
) -> tuple[Ints, NDArray[np.int32], Floats32]:
    """Return offsets, indices and `[edges, 3]` counts of item i's `limits[i]` strongest neighbours.

    A user counts once for a pair, at their smallest distance. `order[starts[i]:starts[i + 1]]` are
    the indices of item i's events, grouped by user. Items from `len(limits)` on are ignored.
    """
    item_count, capacity = len(limits), limits.sum()
    offsets = np.zeros(item_count + 1, np.int64)
    neighbors, counts = np.empty(capacity, np.int32), np.empty((capacity, 3), np.float32)
    totals, user_maxima = np.zeros((item_count, 3)), np.zeros((item_count, 3))
    last_users, touched = np.full(item_count, -1), np.empty(item_count + 1, np.int64)
    strengths = np.empty(item_count)
    for item in range(item_count):
        touched_count = 0
        for event in order[starts[item] : starts[item + 1]]:
            for column, step in ((AFTER, 1), (BEFORE, -1)):
                weight = 1 / DISTANCE_DECAY
                for distance in range(1, WINDOW + 1):
                    index, weight = event + step * distance, weight * DISTANCE_DECAY
                    if not 0 <= index < len(items) or sessions[index] != sessions[event]:
                        break
                    other = items[index]
                    if other == item or other >= item_count:
                        continue
                    if last_users[other] != users[event]:
                        touched[touched_count] = other
                        touched_count += last_users[other] < 0
                        last_users[other] = users[event]
                        user_maxima[other, :] = 0
                    if weight > user_maxima[other, column]:
                        totals[other, column] += weight - user_maxima[other, column]
                        user_maxima[other, column] = weight
                    if step * distance == 1:
                        totals[other, NEXT] += 1 - user_maxima[other, NEXT]
                        user_maxima[other, NEXT] = 1
        for i in range(touched_count):
            strengths[i] = -totals[touched[i], AFTER] - 0.5 * totals[touched[i], BEFORE]
        end = offsets[item]
        for i in np.argsort(strengths[:touched_count])[: limits[item]]:
            neighbors[end] = touched[i]
            for column in range(3):
                counts[end, column] = totals[touched[i], column]
            end += 1
        offsets[item + 1] = end
        for other in touched[:touched_count]:
            last_users[other] = -1
            totals[other, :] = 0
    return offsets, neighbors[: offsets[-1]], counts[: offsets[-1]]


def compute_embeddings(counts: Any) -> NDArray[np.int8]:
    """Return `[items, DIMENSIONS]` vectors of length 127, or zeros, from sparse square `counts`.

    They are the SVD of the positive pointwise mutual information (Levy and Goldberg 2014), by
    randomised subspace iteration. Its cost is fixed, which that of scipy's `svds` is not.
    """
    counts = (counts + counts.T).tocoo()
    totals = counts.sum(axis=1)
    smoothed = totals**0.75
    pmi = np.log(counts.data * smoothed.sum() / totals[counts.row] / smoothed[counts.col])
    matrix = sparse.csr_array((np.maximum(pmi, 0).astype(np.float32), counts.coords), counts.shape)
    basis = np.random.default_rng(0).standard_normal((matrix.shape[0], DIMENSIONS + 8), np.float32)
    for _ in range(3):
        basis = matrix.T @ (matrix @ basis)
        values, rotation = np.linalg.eigh((basis.T @ basis).astype(np.float64))
        scales = np.sqrt(np.maximum(values, 1e-7 * values[-1] + 1e-30))
        basis = basis @ (rotation / scales).astype(np.float32)
    projected = matrix @ basis
    values, rotation = np.linalg.eigh(projected.T @ projected)
    scales = np.maximum(values[-DIMENSIONS:], 1e-12) ** 0.25
    vectors = projected @ (rotation[:, -DIMENSIONS:] / scales)
    vectors *= 127 / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12)
    return np.asarray(np.rint(vectors), np.int8)
