"""Top-k selection within each list of a flat array."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from daypart.ranking.arrays import Ints, compile_kernel

# Up to this length, vectorized comparisons of all pairs beat a heap's mispredicted branches.
_MAX_COUNTED_LENGTH = 256


def select_top_k(
    scores: NDArray[np.floating[Any]], bounds: Ints, k: int, floors: NDArray[Any] | None = None
) -> Ints:
    """Return the `[lists, k]` indices into `scores` of each list's best items, padded with -1.

    List i is `scores[bounds[i]:bounds[i + 1]]`. Ties keep their order. Only scores above
    `floors[i]` (by default -inf) are selected, so a tight floor saves most heap operations.
    """
    list_count = len(bounds) - 1
    floors = np.full(list_count, -np.inf, scores.dtype) if floors is None else floors
    heaps, indices = np.full((list_count, k), -np.inf, scores.dtype), np.full((list_count, k), -1)
    if k:
        _fill_heaps(scores, bounds, floors, heaps, indices)
    return indices


@compile_kernel
def _fill_heaps(
    scores: NDArray[Any], bounds: Ints, floors: NDArray[Any], heaps: NDArray[Any], indices: Ints
) -> None:
    for i in range(len(heaps)):
        fill_top_k(scores[bounds[i] : bounds[i + 1]], bounds[i], floors[i], heaps[i], indices[i])


@compile_kernel
def fill_top_k(
    scores: NDArray[Any], start: int, floor: float, heap: NDArray[Any], indices: Ints
) -> None:
    """Sort the best `len(heap)` of `scores` above `floor` into `heap`, best first.

    `heap` must hold -inf, and not be empty. `indices` receives `start` plus each score's index.
    """
    if len(scores) <= min(4 * len(heap), _MAX_COUNTED_LENGTH):
        _fill_by_counting(scores, start, floor, heap, indices)
        return
    for index in range(len(scores)):
        if scores[index] > floor:
            _replace_root(heap, indices, len(heap), scores[index], start + index)
            floor = max(heap[0], floor)
    for size in range(len(heap) - 1, 0, -1):
        score, index = heap[size], indices[size]
        heap[size], indices[size] = heap[0], indices[0]
        _replace_root(heap, indices, size, score, index)


@compile_kernel
def _fill_by_counting(
    scores: NDArray[Any], start: int, floor: float, best_scores: NDArray[Any], indices: Ints
) -> None:
    for index in range(len(scores)):
        score, rank = scores[index], 0
        for other in range(len(scores)):
            rank += scores[other] > score
        if score > floor:
            while rank < len(best_scores) and best_scores[rank] == score:  # ties keep their order
                rank += 1
            if rank < len(best_scores):
                best_scores[rank], indices[rank] = score, start + index


@compile_kernel
def _replace_root(heap: NDArray[Any], indices: Ints, size: int, score: float, index: int) -> None:
    node = 0
    while 2 * node + 1 < size:
        child = 2 * node + 1
        sibling = min(child + 1, size - 1)
        if _is_worse(heap[sibling], indices[sibling], heap[child], indices[child]):
            child = sibling
        if not _is_worse(heap[child], indices[child], score, index):
            break
        heap[node], indices[node] = heap[child], indices[child]
        node = child
    heap[node], indices[node] = score, index


@compile_kernel
def _is_worse(score: float, index: int, other_score: float, other_index: int) -> bool:
    return bool((score < other_score) | ((score == other_score) & (index > other_index)))
