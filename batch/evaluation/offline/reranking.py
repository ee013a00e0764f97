"""Re-ranking lists by centroids over the paper's grid, and by trained models."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from daypart.batch.evaluation.metrics import LAMBDAS, Bootstrap, compute_hits, compute_list_metrics
from daypart.batch.evaluation.offline.candidates import Candidates
from daypart.batch.evaluation.offline.experiment import Experiment, FoldLabels
from daypart.batch.evaluation.splits import Fold, index_groups
from daypart.batch.progress import show_progress
from daypart.ranking import similarity as centroid
from daypart.ranking.arrays import Bools, Floats, Ints, compute_bounds

SIZES = (25, 50, 100, 200)
CENTROIDS = ("personal", "global")


class GridPoint(NamedTuple):
    """One point of the grid. Only the centroids have a `weight`, which is λ."""

    exclude_heard: bool
    size: int
    ranker: str
    opposite: bool = False
    weight: float | None = None

    @property
    def label(self) -> str:
        return self.ranker if self.weight is None else f"{self.ranker}, λ = {self.weight:g}"


type Grid = dict[GridPoint, dict[str, Any]]  # `gain` is MAP over the upstream's


class CandidatePool(NamedTuple):
    """The lists of one or all folds, with their labels, model scores and centroids."""

    # One row per list: `user`, `length`, and the counts of `relevant` and relevant `unheard` items.
    lists: pd.DataFrame
    items: pd.DataFrame  # one row per candidate: `rank`, `score`, `relevant` and `heard`
    model_scores: pd.DataFrame  # [candidates, models]
    features: pd.DataFrame  # [candidates, width], NaN for unknown tracks
    centroids: pd.DataFrame  # [lists, CENTROIDS × width], NaN where the condition has no play


def build_pool(
    experiment: Experiment,
    candidates: Iterable[Candidates],
    specs: Sequence[str],
    tracks: pd.DataFrame,
) -> CandidatePool:
    """Label each fold's `candidates`, and score them with the models `specs` trained on it."""
    pools = []
    folds = show_progress(experiment.split.folds, "training")
    for fold, (queries, items) in zip(folds, candidates, strict=True):
        if queries.empty:
            continue
        labels, queries = FoldLabels(experiment, fold), queries[experiment.queries.columns]
        users = experiment.user_ids.get_indexer(pd.Index(queries["user_id"]))
        known_queries, list_queries = map(pd.MultiIndex.from_frame, (experiment.queries, queries))
        query_indices = known_queries.get_indexer(list_queries)
        list_indices = queries.index.get_indexer(pd.Index(items["list"]))
        codes, ids = pd.factorize(items["item_id"])
        item_indices = experiment.item_ids.get_indexer(ids)[codes]
        lists = pd.DataFrame({"user": users}).assign(
            length=np.bincount(list_indices, minlength=len(queries)),
            relevant=labels.counts[query_indices],
            unheard=labels.unheard_counts[query_indices],
        )
        labelled_items = items[["score"]].assign(
            rank=items.groupby("list").cumcount(),
            relevant=labels.relevant[query_indices[list_indices], item_indices],
            heard=labels.heard[users[list_indices], item_indices],
        )
        rows = queries.iloc[list_indices].assign(item_id=items["item_id"].array)
        scores = pd.DataFrame({s: experiment.train_model(s, fold).predict(rows) for s in specs})
        centroids = (
            tracks if tracks.empty else _compute_fold_centroids(experiment, fold, queries, tracks)
        )
        pools.append((lists, labelled_items, scores, tracks.reindex(ids).iloc[codes], centroids))
    return CandidatePool(
        *(pd.concat(parts, ignore_index=True) for parts in zip(*pools, strict=True))
    )


def _compute_fold_centroids(
    experiment: Experiment, fold: Fold, queries: pd.DataFrame, tracks: pd.DataFrame
) -> pd.DataFrame:
    """Compute each query's personal and global centroid from the training plays of `fold`."""
    rows = tracks.index.get_indexer(experiment.item_ids)[experiment.items]
    played = fold.train & experiment.is_positive & (rows >= 0)
    combined = pd.concat([queries, experiment.rows.loc[played, list(queries.columns)]])
    rows, weights = rows[played], experiment.weights[played]

    def compute_centroids(keys: list[str]) -> pd.DataFrame:
        query_groups, play_groups = np.split(index_groups(combined, keys), [len(queries)])
        sums = np.zeros((len(queries), 2, 1 + tracks.shape[1]))
        sums[:, 1, 0] = np.bincount(play_groups, weights, len(queries))[query_groups]
        for column, values in enumerate(tracks.to_numpy().T, 1):
            totals = np.bincount(play_groups, values[rows] * weights, len(queries))
            sums[:, 1, column] = totals[query_groups]
        vectors, has_centroid = centroid.select_centroids(sums)
        return pd.DataFrame(np.where(has_centroid[:, None], vectors, np.nan))

    fallback = compute_centroids(experiment.contexts)
    personal = compute_centroids(["user_id", *experiment.contexts]).fillna(fallback)
    return pd.concat([personal, fallback], axis=1, keys=CENTROIDS)


def evaluate_grid(pool: CandidatePool, sizes: Sequence[int], k: int) -> Grid:
    """Estimate the metrics at rank `k` for every grid point, with lists truncated to `sizes`."""
    bootstrap, max_length = Bootstrap(pool.lists["user"]), int(pool.lists["length"].max())
    grid: Grid = {}
    filters = list(product([False, True], sorted({min(size, max_length) for size in sizes})))
    for exclude_heard, size in show_progress(filters, "re-ranking"):
        mask = ((pool.items["rank"] < size) & ~(pool.items["heard"] & exclude_heard)).to_numpy()
        bounds = np.searchsorted(np.flatnonzero(mask), compute_bounds(pool.lists["length"]))
        relevant = pool.items["relevant"].to_numpy()[mask]
        counts = pool.lists["unheard" if exclude_heard else "relevant"].to_numpy()
        upstream = GridPoint(exclude_heard, size, "upstream")
        for point, scores in _iterate_scores(pool, upstream, mask, bounds):
            metrics = compute_list_metrics(compute_hits(scores, relevant, bounds, k), counts, k)
            precisions = metrics.pop("map")
            if point == upstream:  # the first point
                upstream_precisions = precisions
            grid[point] = {
                "map": bootstrap.estimate_mean(precisions),
                "gain": bootstrap.estimate_ratio(precisions, upstream_precisions),
                **{key: float(values.mean()) for key, values in metrics.items()},
            }
    return grid


def _iterate_scores(
    pool: CandidatePool, upstream: GridPoint, mask: Bools, bounds: Ints
) -> Iterator[tuple[GridPoint, Floats]]:
    position_scores = centroid.score_by_position(bounds)
    yield upstream, position_scores
    if not pool.features.empty:
        relevance = centroid.compute_relevance(pool.items["score"].to_numpy()[mask], bounds)
        features = pool.features.to_numpy()[mask]
        for name in CENTROIDS:
            means = np.array(pool.centroids[name], order="C")
            similarity = centroid.compute_similarity(features, bounds, means)
            unscored = np.flatnonzero(np.repeat(np.isnan(means[:, 0]), np.diff(bounds)))
            for opposite, weight in product([False, True], LAMBDAS):
                scores = centroid.combine_scores(similarity, relevance, weight, opposite)
                scores[unscored] = position_scores[unscored]
                yield upstream._replace(ranker=name, opposite=opposite, weight=weight), scores
    for spec, model_scores in pool.model_scores.items():
        yield upstream._replace(ranker=str(spec)), model_scores.to_numpy()[mask]
