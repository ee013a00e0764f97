"""Comparing models on rows held out from the training rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from daypart.batch.evaluation.metrics import compute_errors, compute_ndcg
from daypart.batch.models.data import encode_column, encode_contexts, encode_pairs
from daypart.batch.models.estimator import Estimator
from daypart.batch.models.recommender import Recommender
from daypart.ranking.arrays import Bools, Floats
from daypart.ranking.factor_model.factors import locate_entries

MIN_ROWS = 50
_MAX_ROWS = 500_000  # above this, validation uses a sample of the users
_MAX_LISTS = 5_000
_FOLD_COUNT = 5
_CUTOFF = 10
_MIN_REPEAT_RATE = 0.05


class ValidationResult(NamedTuple):
    """A model's metric value, and its gain on each held-out rating or list (higher is better)."""

    value: float
    gains: Floats

    def is_better_than(self, other: ValidationResult, standard_errors: float = 1) -> bool:
        """Return whether the mean paired gain over `other` exceeds `standard_errors`."""
        lead = self.gains - other.gains
        return bool(lead.mean() > standard_errors * lead.std() / np.sqrt(len(lead)))


class Validation:
    """Holds out a fifth of the rows: the latest plays if they have times, and otherwise at random.

    Random folds are added until about `min_test_rows` rows have been held out.
    """

    def __init__(
        self, rows: pd.DataFrame, contexts: Sequence[str], seed: int, min_test_rows: int = 1
    ) -> None:
        rng = np.random.default_rng(seed)
        self._rows = rows = _sample_users(rows, rng)
        self._contexts, self._seed = contexts, seed
        self.metric = "rmse" if "rating" in rows else f"ndcg@{_CUTOFF}"
        if "rating" not in rows and "timestamp" in rows:
            order = np.argsort(-rows["timestamp"].to_numpy(), kind="stable")
            fold_count = 1
        else:
            order = rng.permutation(len(rows))
            fold_count = min(-(-min_test_rows * _FOLD_COUNT // len(rows)), _FOLD_COUNT)
        row_folds = np.empty(len(rows), np.int64)
        row_folds[order] = np.arange(len(rows)) * _FOLD_COUNT // len(rows)
        self._held_out: list[Bools] = [row_folds == fold for fold in range(fold_count)]

    def evaluate(self, estimator: Estimator, contexts: Sequence[str]) -> ValidationResult:
        """Train `estimator` with `contexts` on each fold, and measure it on the held-out rows."""
        fold_values = []
        for held_out in self._held_out:
            test = self._rows[held_out]
            model = Recommender(estimator, self._seed).fit(self._rows[~held_out], contexts)
            if "rating" in test:
                fold_values.append(model.predict(test) - test["rating"].to_numpy())
            else:
                fold_values.append(self._evaluate_lists(model, test))
        values = np.concatenate(fold_values)  # residuals, or the NDCG of each list
        if self.metric == "rmse":
            return ValidationResult(compute_errors(values, 0)["rmse"], -(values**2))
        return ValidationResult(float(values.mean()), values)

    def _evaluate_lists(self, model: Recommender, test: pd.DataFrame) -> Floats:
        """Compute NDCG per (user, context) list. If repeats are rare, exclude seen items."""
        trained = model.trained
        users, items = encode_column(test, "user_id"), encode_column(test, "item_id")
        contexts = encode_contexts(test, self._contexts)
        lists, keys = encode_pairs(users.codes, len(users), contexts.codes, len(contexts.distinct))
        _, relevant = encode_pairs(lists, len(keys), items.codes, len(items))
        _, first_rows = np.unique(lists, return_index=True)
        sample = np.random.default_rng(self._seed).permutation(len(first_rows))[:_MAX_LISTS]

        pairs = users.find_indices(trained.users), items.find_indices(trained.items)
        exclude_seen = bool((locate_entries(trained.seen, *pairs) >= 0).mean() < _MIN_REPEAT_RATE)
        top = model.recommend(test.iloc[first_rows[sample]], _CUTOFF, exclude_seen)
        top_items = np.append(items.names.get_indexer(trained.items), -1)[top.items]
        hits = np.isin(sample[:, None] * len(items) + top_items, relevant) & (top_items >= 0)
        return compute_ndcg(hits, np.bincount(relevant // len(items))[sample], _CUTOFF)


def _sample_users(rows: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    if len(rows) <= _MAX_ROWS:
        return rows
    users = encode_column(rows, "user_id")
    user_ranks = rng.permutation(len(users))[users.codes]
    max_rank = np.searchsorted(np.cumsum(np.bincount(user_ranks)), _MAX_ROWS)
    return rows[user_ranks <= max_rank].tail(2 * _MAX_ROWS)  # one user may have most of the rows
