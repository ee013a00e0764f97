"""A data set with its folds, and each fold's relevance labels."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from daypart.batch.evaluation.splits import Fold, Split, index_groups
from daypart.batch.models import Recommender, create
from daypart.batch.models.feedback import get_play_counts
from daypart.batch.reporting import Cell
from daypart.ranking.arrays import Bools, Ints
from daypart.schemas.errors import DaypartError


def create_model(spec: str, seed: int = 0) -> Recommender:
    """Create an untrained model from `name` or `name:setting=value:setting=value`."""
    name, *settings = spec.split(":")
    if not all("=" in setting for setting in settings):
        raise DaypartError(f"{spec!r} is not `name` or `name:setting=value`")
    return create(name, dict(setting.split("=", 1) for setting in settings), seed)


class Experiment:
    """Indexes the users, items and queries of `rows` (no skips). A query is a user in a context.

    An unknown user, item or query gets the index -1, which `get_indexer` returns.
    """

    def __init__(
        self,
        rows: pd.DataFrame,
        contexts: Sequence[str],
        split: Split,
        *,
        k: int = 10,
        relevant_rating: float | None = None,
        seed: int = 0,
    ) -> None:
        self.rows, self.split = rows, split
        self.contexts, self.k, self.seed = list(contexts), k, seed
        self.users, self.user_ids = pd.factorize(rows["user_id"])
        self.items, self.item_ids = pd.factorize(rows["item_id"])
        counts = get_play_counts(rows)
        self.weights = np.ones(len(rows)) if counts is None else counts
        keys = ["user_id", *contexts]
        self.query_indices = index_groups(rows, keys)
        self.first_rows = np.flatnonzero(~pd.Series(self.query_indices).duplicated())
        self.queries = rows[keys].iloc[self.first_rows].reset_index(drop=True)

        self.threshold, self.is_positive = None, np.ones(len(rows), np.bool_)
        if "rating" in rows:
            mean = min(rows["rating"].mean(), rows["rating"].max())
            self.threshold = float(mean if relevant_rating is None else relevant_rating)
            self.is_positive = rows["rating"].to_numpy() >= self.threshold
            if not any(self.is_positive[fold.test].any() for fold in self.split.folds):
                raise DaypartError(f"no test row has a rating of {self.threshold:g} or more")

    @property
    def facts(self) -> dict[str, Cell]:
        in_folds = self.split.folds[0].train | self.split.folds[0].test
        facts: dict[str, Cell] = {
            "plays" if self.threshold is None else "ratings": round(self.weights[in_folds].sum()),
            "rows_in_no_fold": int((~in_folds).sum()) or None,
            "users": int(np.count_nonzero(np.bincount(self.users[in_folds]))),
            "items": int(np.count_nonzero(np.bincount(self.items[in_folds]))),
            "contexts": ", ".join(self.contexts) or "none",
            "split": self.split.description,
            "relevant_rating": self.threshold,
        }
        return {name: fact for name, fact in facts.items() if fact is not None}

    def train_model(self, spec: str, fold: Fold) -> Recommender:
        """Train the model that `spec` names on the training rows of `fold`."""
        return create_model(spec, self.seed).fit(self.rows[fold.train], self.contexts)


class FoldLabels:
    """A fold's `heard[user, item]` training pairs and `relevant[query, item]` test pairs.

    Each matrix ends with an empty row and an empty column, for the index -1.
    """

    def __init__(self, experiment: Experiment, fold: Fold) -> None:
        def build_matrix(groups: Ints, mask: Bools) -> csr_array:
            shape = groups.max() + 2, len(experiment.item_ids) + 1
            return csr_array((mask[mask], (groups[mask], experiment.items[mask])), shape)

        self.heard = build_matrix(experiment.users, fold.train)
        is_relevant = fold.test & experiment.is_positive
        self.relevant = build_matrix(experiment.query_indices, is_relevant)
        is_unheard = is_relevant & ~self.heard[experiment.users, experiment.items]
        self.counts = np.diff(self.relevant.indptr)
        self.unheard_counts = np.diff(build_matrix(experiment.query_indices, is_unheard).indptr)
