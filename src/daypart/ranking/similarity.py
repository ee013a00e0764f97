"""Re-ranking by audio-feature centroids (Gong, Kaya and Tintarev 2020, Eqs. 1-6).

score = λ · Sim + (1 − λ) · Rec
"""

import numpy as np

from daypart.ranking.arrays import Bools, Floats, Ints, compile_fast_kernel, compile_kernel


def combine_scores(
    similarity: Floats, relevance: Floats, weight: float | Floats, opposite: bool | Bools = False
) -> Floats:
    """Apply Eq. 3 with λ = `weight`, or Eq. 6 where `opposite`."""
    return weight * np.where(opposite, 1 - similarity, similarity) + (1 - weight) * relevance


@compile_kernel
def select_centroids(sums: Floats) -> tuple[Floats, Bools]:
    """Return `[lists, width]` centroids (Eqs. 1, 2) of the most specific condition with a play.

    `sums` is `[lists, 1 + contexts, 1 + width]`. Also returns the mask of lists with a centroid.
    """
    means = np.zeros((len(sums), sums.shape[2] - 1))
    has_centroid = np.zeros(len(sums), np.bool_)
    for i in range(len(sums)):
        for context in range(1, sums.shape[1]):
            if sums[i, context, 0] > 0 and not has_centroid[i]:
                has_centroid[i] = True
                for column in range(means.shape[1]):
                    means[i, column] = sums[i, context, 1 + column] / sums[i, context, 0]
    return means, has_centroid


@compile_kernel
def score_by_position(bounds: Ints) -> Floats:
    """Return scores that decrease linearly from 1 to 0 along each list of `bounds`."""
    scores = np.empty(bounds[-1])
    for i in range(len(bounds) - 1):
        start, end = bounds[i], bounds[i + 1]
        for item in range(start, end):
            scores[item] = 1 - (item - start) / max(end - start - 1, 1)
    return scores


@compile_kernel
def compute_relevance(upstream: Floats, bounds: Ints) -> Floats:
    """Return Rec: `upstream` min-max scaled per list; by position if any is NaN or all tie."""
    relevance = score_by_position(bounds)
    for i in range(len(bounds) - 1):
        low, high, nan_count = _find_range(upstream[bounds[i] : bounds[i + 1]])
        span = high / 2 - low / 2  # halved to prevent overflow
        if not nan_count and span > 0:
            for item in range(bounds[i], bounds[i + 1]):
                relevance[item] = (upstream[item] / 2 - low / 2) / span
    return relevance


@compile_kernel
def compute_similarity(features: Floats, bounds: Ints, means: Floats) -> Floats:
    """Return Sim (Eqs. 4, 5) to `[lists, width]` `means`. NaN `features` get the list's mean."""
    similarity = np.empty(bounds[-1])
    for i in range(len(bounds) - 1):
        start, end = bounds[i], bounds[i + 1]
        for item in range(start, end):
            similarity[item] = np.sqrt(_compute_squared_distance(features, item, means, i))
        low, high, nan_count = _find_range(similarity[start:end])
        values, total = similarity[start:end], 0.0
        for item in range(len(values)):
            if not np.isnan(values[item]):
                values[item] = 1 - (values[item] - low) / (high - low) if high > low else 0.5
                total += values[item]
        mean = total / (len(values) - nan_count) if nan_count < len(values) else 0.5
        for item in range(len(values)):
            values[item] = mean if np.isnan(values[item]) else values[item]
    return similarity


@compile_fast_kernel
def _compute_squared_distance(features: Floats, item: int, means: Floats, i: int) -> float:
    squares = 0.0
    for column in range(means.shape[1]):
        squares += (features[item, column] - means[i, column]) ** 2
    return squares


@compile_kernel
def _find_range(values: Floats) -> tuple[float, float, int]:
    """Return the minimum, the maximum and the number of NaN in `values`."""
    low, high, nan_count = np.inf, -np.inf, 0
    for value in values:
        if np.isnan(value):
            nan_count += 1
        else:
            low, high = min(low, value), max(high, value)
    return low, high, nan_count
