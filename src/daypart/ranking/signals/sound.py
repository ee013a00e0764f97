"""Linear signals from the catalogue's features. Each is invariant to their scale."""

import numpy as np

from daypart.ranking.arrays import Bools, Floats, Ints, compile_fast_kernel, compile_kernel
from daypart.ranking.candidates import RECENT, CandidateBatch
from daypart.ranking.similarity import compute_similarity

PRIOR_PLAYS = 10  # the weight, in plays, of a broader centroid in a narrower one


def compute_usual_sound(batch: CandidateBatch, features: Floats) -> Floats:
    """Return each candidate's Sim to the shrunk centroid, centred on zero."""
    return compute_similarity(features, batch.bounds, compute_shrunk_centroids(batch)) - 0.5


def compute_moment_sound(batch: CandidateBatch, features: Floats) -> Floats:
    """Return how much better each candidate fits the shrunk centroid than the overall one."""
    overall = _shrink_centroids(batch.global_sums, batch.personal, 1)
    return _compute_log_odds(features, batch.bounds, compute_shrunk_centroids(batch), overall)


def compute_session_sound(batch: CandidateBatch, features: Floats) -> Floats:
    """Return each candidate's Sim to the last `RECENT` tracks, centred on zero."""
    means = _compute_recent_means(features, batch.history.bounds, batch.history.skipped)
    return compute_similarity(features, batch.bounds, means) - 0.5


SOUND = {
    "usual_sound": compute_usual_sound,
    "moment_sound": compute_moment_sound,
    "session_sound": compute_session_sound,
}


def compute_shrunk_centroids(batch: CandidateBatch, selection: slice = slice(None)) -> Floats:
    """Return `[lists, width]` centroids, shrunk to the user's overall one and the global ones."""
    return _shrink_centroids(
        batch.global_sums[selection], batch.personal[selection], batch.personal.shape[1]
    )


@compile_kernel
def _shrink_centroids(global_sums: Floats, personal: Floats, context_count: int) -> Floats:
    means = np.full((len(personal), personal.shape[2] - 1), np.nan)
    for i in range(len(means)):
        prior = 0
        for level in range(2 * context_count):
            # Broadest first: the overall sums are at index 0, then narrowest first.
            sums = (global_sums if level < context_count else personal)[i, -level % context_count]
            if sums[0] > 0:
                for column in range(means.shape[1]):
                    prior_sum = prior * means[i, column] if prior else 0.0
                    means[i, column] = (sums[1 + column] + prior_sum) / (sums[0] + prior)
                prior = PRIOR_PLAYS
    return means


@compile_kernel
def _compute_recent_means(features: Floats, history_bounds: Ints, skipped: Bools) -> Floats:
    means = np.zeros((len(history_bounds) - 1, features.shape[1]))
    for i in range(len(means) if features.shape[1] else 0):
        first, end = len(features) - (len(means) - i) * RECENT, history_bounds[i + 1]
        total, weight = 0.0, 1.0
        for lag in range(min(RECENT, end - history_bounds[i])):
            if not np.isnan(features[first + lag, 0]):
                event_weight = weight * (0.3 if skipped[end - 1 - lag] else 1.0)
                total += event_weight
                for column in range(means.shape[1]):
                    means[i, column] += event_weight * features[first + lag, column]
            weight *= 0.8
        for column in range(means.shape[1]):
            means[i, column] /= total  # NaN if none has features
    return means


@compile_fast_kernel
def _compute_log_odds(features: Floats, bounds: Ints, current: Floats, overall: Floats) -> Floats:
    """Return the log-likelihood ratio of Gaussians at `current` and `overall`, clipped to ±5.

    The variance is the list's own. The ratio is near zero where context makes no difference.
    """
    odds, width = np.zeros(bounds[-1]), features.shape[1]
    for i in range(len(bounds) - 1 if width else 0):
        squares, known_count = np.zeros(width), 0
        for item in range(bounds[i], bounds[i + 1]):
            if not np.isnan(features[item, 0]):
                known_count += 1
                for column in range(width):
                    squares[column] += (features[item, column] - overall[i, column]) ** 2
        slopes, offset = np.zeros(width), 0.0
        for column in range(width):
            shift = current[i, column] - overall[i, column]
            if abs(shift) > 1e-9 * abs(current[i, column]):  # ignores rounding noise
                slopes[column] = shift * (known_count + 1) / (squares[column] + shift * shift)
                offset += slopes[column] * (overall[i, column] + shift / 2)
        for item in range(bounds[i], bounds[i + 1]):
            total = -offset
            for column in range(width):
                total += slopes[column] * features[item, column]
            odds[item] = 0.0 if np.isnan(total) else max(-5.0, min(total, 5.0))
    return odds
