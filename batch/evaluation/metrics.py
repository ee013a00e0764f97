"""The evaluation harness: scores to top-k hits, hits to metrics, metrics to intervals."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from daypart.batch.reporting import Column, Estimate
from daypart.ranking.arrays import Bools, Floats, Ints, compile_kernel
from daypart.ranking.top_k import select_top_k

LIST_METRICS = {
    "ndcg": "NDCG",
    "map": "MAP",
    "precision": "Precision",
    "recall": "Recall",
    "mrr": "MRR",
}
LAMBDAS = tuple(step / 10 for step in range(11))  # the centroid weights that reports sweep


def build_metric_columns(k: int) -> dict[str, Column]:
    """Return a report column for each of `LIST_METRICS` at rank `k`."""
    return {key: Column(f"{label}@{k}", best="high") for key, label in LIST_METRICS.items()}


def compute_hits(scores: Floats, relevant: Bools, bounds: Ints, k: int) -> Bools:
    """Rank each list by `scores`, and return whether the item at `[list, rank < k]` is relevant.

    List i is the slice `bounds[i]:bounds[i + 1]` of `scores` and `relevant`. Ties keep their order.
    """
    floors = np.nextafter(_find_lowest_hit_scores(scores, relevant, bounds, k), -np.inf)
    return np.append(relevant, False)[select_top_k(scores, bounds, k, floors)]


@compile_kernel
def _find_lowest_hit_scores(scores: Floats, relevant: Bools, bounds: Ints, k: int) -> Floats:
    """Few items are relevant, and those that score below every hit needn't be ranked."""
    lowest = np.full(len(bounds) - 1, np.inf, scores.dtype)
    for i in range(len(lowest)):
        list_scores, list_relevant = scores[bounds[i] : bounds[i + 1]], relevant[bounds[i] :]
        for item in range(len(list_scores)):
            if list_relevant[item] and (list_scores > list_scores[item]).sum() < k:
                lowest[i] = min(lowest[i], list_scores[item])
    return lowest


def compute_list_metrics(hits: Bools, relevant: Ints, k: int) -> dict[str, Floats]:
    """Compute each of `LIST_METRICS` at rank `k` from `[lists, ranks]` hits, one value per list.

    `relevant[i]` counts the relevant items of list i, listed or not; with none it scores zero.
    Average precision divides by min(k, relevant), so that a perfect list scores 1.
    """
    hits = hits[:, :k]
    reciprocal_ranks = hits / np.arange(1, hits.shape[1] + 1)
    hit_counts = hits.sum(axis=1)
    return {
        "ndcg": compute_ndcg(hits, relevant, k),
        "map": (hits.cumsum(axis=1) * reciprocal_ranks).sum(axis=1) / np.clip(relevant, 1, k),
        "precision": hit_counts / k,
        "recall": hit_counts / np.maximum(relevant, 1),
        "mrr": reciprocal_ranks.max(axis=1, initial=0),
    }


def compute_ndcg(hits: Bools, relevant: Ints, k: int) -> Floats:
    """Compute only the NDCG of `compute_list_metrics`."""
    discounts = 1 / np.log2(np.arange(k) + 2)
    ideal = discounts.cumsum()[np.clip(relevant, 1, k) - 1]
    return np.asarray(hits[:, :k] @ discounts[: hits.shape[1]] / ideal)


def compute_graded_ndcg(lists: Ints, gains: Floats, scores: Floats, k: int) -> Floats:
    """Compute each list's NDCG at rank `k` from `[rows]` arrays, ordering rows by `scores`.

    `lists` holds each row's list index, and `gains` are non-negative. Tied rows share their mean
    gain, so that file order has no effect. A list with no gain scores zero.
    """

    def compute_dcg(keys: Floats) -> Floats:
        ranks = pd.Series(keys).groupby(lists).rank(method="first", ascending=False)
        tied_gains = pd.Series(gains).groupby([lists, keys]).transform("mean")
        return np.bincount(lists, tied_gains * (ranks <= k) / np.log2(ranks + 1)).astype(float)

    ideal = compute_dcg(gains)
    return compute_dcg(scores) / np.where(ideal > 0, ideal, 1)


def compute_errors(ratings: ArrayLike, predictions: ArrayLike) -> dict[str, float]:
    """Compute the `mae` and the `rmse` of `[rows]` predictions."""
    errors = np.asarray(ratings) - np.asarray(predictions)
    return {"mae": float(np.abs(errors).mean()), "rmse": float(np.sqrt(np.square(errors).mean()))}


class Bootstrap:
    """95% intervals from resampling users, since one user's rows are not independent.

    `users` identifies each row's user. All estimates share the resamples, so they are paired.
    """

    RESAMPLE_COUNT = 1_000
    # Beyond this, users are resampled in random groups: the same variance at a bounded cost.
    MAX_GROUPS = 2_000

    def __init__(self, users: ArrayLike, seed: int = 0) -> None:
        rng = np.random.default_rng(seed)
        unique_users, user_indices = np.unique(users, return_inverse=True)
        group_count = max(1, min(len(unique_users), self.MAX_GROUPS))
        self._groups = (rng.permutation(len(unique_users)) % group_count)[user_indices]
        shares = np.full(group_count, 1 / group_count)
        self._resamples = rng.multinomial(group_count, shares, self.RESAMPLE_COUNT).astype(float)

    def estimate_mean(self, values: ArrayLike) -> Estimate:
        """Estimate the mean of the `[rows]` values."""
        return self.estimate_ratio(values, np.ones(len(self._groups)))

    def estimate_ratio(self, numerators: ArrayLike, denominators: ArrayLike) -> Estimate:
        """Estimate the ratio of two `[rows]` arrays' sums. A single user gives no interval."""
        numerators, denominators = (
            np.bincount(self._groups, np.asarray(values), self._resamples.shape[1])
            for values in (numerators, denominators)
        )
        value = float(numerators.sum() / denominators.sum()) if denominators.sum() else np.nan
        if np.count_nonzero(denominators) < 2:
            return Estimate(value)
        numerators, denominators = self._resamples @ numerators, self._resamples @ denominators
        defined = denominators != 0
        low, high = np.quantile(numerators[defined] / denominators[defined], [0.025, 0.975])
        return Estimate(value, float(low), float(high))
