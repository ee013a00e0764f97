"""The public interface of every model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from daypart.batch.models.data import (
    Column,
    Interactions,
    encode_column,
    encode_contexts,
    encode_interactions,
    encode_pairs,
)
from daypart.batch.models.estimator import Estimator, Scorer, Trial
from daypart.batch.models.factor_scorer import FactorScorer
from daypart.batch.models.feedback import drop_skips, is_seen
from daypart.batch.models.top import TopK, select_top_items
from daypart.ranking.arrays import Floats
from daypart.ranking.factor_model.factors import ExportedFactors
from daypart.ranking.factor_model.slots import Sparse
from daypart.ranking.keys import hash_ids
from daypart.schemas.errors import DaypartError

_MAX_BLOCK_SCORES = 1 << 21  # scores held at once while recommending


@dataclass(frozen=True)
class TrainingResult:
    """The result of training."""

    method: Estimator
    trials: list[Trial]
    rows: int
    contexts: list[str]
    rating_range: tuple[float, float] | None  # None if its scores only rank
    users: pd.Index[str]
    items: pd.Index[str]
    seen: Sparse  # (users + untrained_users + 1, items), with skips and dislikes
    untrained_users: pd.Index[str]  # users with seen items but no positive row
    scorer: Scorer


class Recommender:
    """A model that is trained on a DataFrame's rows, and then scores or recommends for others.

    Rows have `user_id`, `item_id` and a column for each context. With a `rating` column they are
    ratings, and without one they are plays, with an optional `count`, `type` and `ms_played`.
    An empty cell is a condition of its own, whereas a missing column is a dimension that is not
    given. Unknown users, items and conditions are valid.
    """

    def __init__(
        self, estimator: Estimator, seed: int = 0, trained: TrainingResult | None = None
    ) -> None:
        if seed < 0:
            raise DaypartError(f"seed must be at least 0, not {seed}")
        self.method, self.seed, self._trained = estimator, seed, trained

    @property
    def trained(self) -> TrainingResult:
        if self._trained is None:
            raise DaypartError("the model is not trained yet")
        return self._trained

    @property
    def items(self) -> pd.Index[str]:
        return self.trained.items

    @property
    def predicts_ratings(self) -> bool:
        return self.trained.rating_range is not None

    def fit(self, rows: pd.DataFrame, contexts: Sequence[str] = ()) -> Self:
        """Train on `rows` with the columns `contexts`. Skips and dislikes only count as seen."""
        if "rating" not in rows and "plays" not in self.method.learns:
            raise DaypartError(f"{self.method.name} needs a rating column")
        all_rows, rows, contexts = rows, drop_skips(rows), list(dict.fromkeys(contexts))
        estimator, trials = self.method.select_estimator(rows, contexts, self.seed)
        dataset = encode_interactions(rows, tuple(contexts), estimator.category_column)
        training_set = dataset.to_implicit_feedback() if estimator.is_ranking_only else dataset
        scorer = estimator.learn(training_set, np.random.default_rng(self.seed))
        ratings = training_set.ratings
        seen = dataset if len(rows) == len(all_rows) else _encode_seen(all_rows, dataset)
        self._trained = TrainingResult(
            method=estimator,
            trials=trials,
            rows=len(dataset),
            contexts=contexts,
            rating_range=None if ratings is None else (float(ratings.min()), float(ratings.max())),
            users=dataset.users.names,
            items=dataset.items.names,
            seen=seen.pairs,
            untrained_users=seen.users.names[len(dataset.users) :],
            scorer=scorer,
        )
        return self

    def predict(self, rows: pd.DataFrame) -> Floats:
        """Return `(rows,)` predicted ratings, or ranking scores where higher is better."""
        trained = self.trained
        users = encode_column(rows, "user_id").find_indices(trained.users)
        items = encode_column(rows, "item_id").find_indices(trained.items)
        contexts = encode_contexts(rows, trained.contexts)
        return trained.scorer.score(users, items, contexts).clip(*trained.rating_range or ())

    def recommend(self, rows: pd.DataFrame, top: int, exclude_seen: bool = False) -> TopK:
        """Return up to `top` items per row. `exclude_seen` omits the user's seen items."""
        if top < 1:
            raise DaypartError(f"top must be at least 1, not {top}")
        trained = self.trained
        user_ids = trained.users.append(trained.untrained_users)
        top, width = min(top, len(trained.items)), len(user_ids) + 1
        users = encode_column(rows, "user_id").find_indices(user_ids).astype(np.int32)
        contexts = encode_contexts(rows, trained.contexts)
        # Each distinct (context, user) query is scored once, in blocks that share a context.
        query_codes, keys = encode_pairs(contexts.codes, len(contexts.distinct), users, width)
        bounds = np.searchsorted(keys, np.arange(len(contexts.distinct) + 1) * width)
        block_size = max(_MAX_BLOCK_SCORES // len(trained.items), 64)
        items, scores = np.empty((len(keys), top), np.int64), np.empty((len(keys), top))
        for index, context in enumerate(contexts.distinct):
            for start in range(bounds[index], bounds[index + 1], block_size):
                block = slice(start, min(start + block_size, bounds[index + 1]))
                scored_users = np.minimum(keys[block] % width, len(trained.users))
                score_matrix = trained.scorer.score_all_items(scored_users, context)
                if exclude_seen:
                    lengths, seen = trained.seen.rows(keys[block] % width)
                    score_matrix[np.repeat(np.arange(len(score_matrix)), lengths), seen] = -np.inf
                items[block], scores[block] = select_top_items(score_matrix, top)
        return TopK(items[query_codes], scores.clip(*trained.rating_range or ())[query_codes])

    def export_factors(self) -> ExportedFactors:
        """Return the factors and effects in the form that the worker scores with."""
        trained = self.trained
        if not isinstance(trained.scorer, FactorScorer) or not trained.method.exports:
            raise DaypartError(
                f"{trained.method.name} can't be exported, as it is not a model of plain factors: "
                "train cbmf, als or bpr instead"
            )
        keys = hash_ids(trained.users.tolist()), hash_ids(trained.items.tolist())
        return ExportedFactors(trained.scorer.factors, trained.scorer.slots, *keys)


def _encode_seen(rows: pd.DataFrame, dataset: Interactions) -> Interactions:
    """Encode the seen `rows` whose items `dataset` has. Other users are numbered after its own."""
    items = encode_column(rows, "item_id").find_indices(dataset.items.names).astype(np.int32)
    mask = is_seen(rows) & (items < len(dataset.items))
    users = encode_column(rows, "user_id")
    user_ids = dataset.users.names.append(users.names.difference(dataset.users.names, sort=False))
    seen_users = Column(users.find_indices(user_ids).astype(np.int32)[mask], user_ids)
    return Interactions(seen_users, Column(items[mask], dataset.items.names), {}, None)
