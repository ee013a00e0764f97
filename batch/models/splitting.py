"""Splitting: a user or item that behaves differently in some condition becomes two."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pydantic import Field

from daypart.batch.models.data import Codes, Column, Contexts, Interactions, build_sparse
from daypart.batch.models.estimator import RATINGS, Scorer
from daypart.batch.models.factor_scorer import FactorScorer
from daypart.batch.models.implicit_models import BPR
from daypart.batch.models.mf import BiasedMF
from daypart.batch.models.terms import Cells, Design, Owner, Term
from daypart.ranking.arrays import Floats, Floats32, Ints
from daypart.ranking.factor_model.factors import locate_entries
from daypart.ranking.factor_model.slots import Arrays, Slots, Sparse


@dataclass(frozen=True)
class SplitScorer(Scorer):
    """Scores with a context-free model that has an extra user or item for each split.

    A split is an entry (owner, slot). They are numbered in order, after the owners themselves.
    """

    kind = "split"

    inner: Scorer
    slots: Slots
    user_splits: Sparse
    item_splits: Sparse

    def score(self, users: Ints, items: Ints, contexts: Contexts) -> Floats:
        users = self._map_indices(self.user_splits, users, *contexts)
        items = self._map_indices(self.item_splits, items, *contexts)
        return self.inner.score(users, items, Contexts(np.zeros_like(contexts.codes), [{}]))

    def score_all_items(self, users: Ints, context: Mapping[str, str]) -> Floats32:
        items = np.arange(len(self.item_splits.bounds) - 2)
        users = self._map_indices(self.user_splits, users, np.zeros_like(users), [dict(context)])
        items = self._map_indices(self.item_splits, items, np.zeros_like(items), [dict(context)])
        return self.inner.score_all_items(users, {}).take(items, axis=1)

    def _map_indices(
        self, splits: Sparse, owners: Ints, codes: Codes | Ints, contexts: list[dict[str, str]]
    ) -> Ints:
        """Return the inner model's index of each of `owners`, in the context `contexts[codes]`."""
        owner_count = len(splits.bounds) - 2
        indices = np.where(owners == owner_count, owner_count + len(splits.columns), owners)
        for level in range(len(self.slots.levels)):
            slots = [self.slots.find_exact_slot(level, context) for context in contexts]
            entries = locate_entries(splits, owners, np.array(slots, np.int64)[codes])
            indices = np.where(entries < 0, indices, owner_count + entries)
        return indices

    def to_arrays(self) -> Arrays:
        splits = self.user_splits.to_arrays("user_splits")
        splits |= self.item_splits.to_arrays("item_splits")
        return self.inner.to_arrays() | self.slots.to_arrays() | splits

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        inner = FactorScorer.from_arrays({**arrays, **Slots([]).to_arrays()})
        splits = (Sparse.from_arrays(arrays, name) for name in ("user_splits", "item_splits"))
        return cls(inner, Slots.from_arrays(arrays), *splits)


class _Splitting(BiasedMF):
    learns = RATINGS
    exports = False
    split_owners: ClassVar[tuple[Owner, ...]]

    threshold: float = Field(default=2.0, ge=0)
    min_rows: int = Field(default=5, ge=2)

    def learn(self, dataset: Interactions, rng: np.random.Generator) -> Scorer:
        design = Design(dataset)
        users, user_splits = self._split_owners(design, "user")
        items, item_splits = self._split_owners(design, "item")
        inner = super().learn(Interactions(users, items, {}, dataset.ratings), rng)
        return SplitScorer(inner, Slots(design.levels), user_splits, item_splits)

    def _split_owners(self, design: Design, owner: Owner) -> tuple[Column, Sparse]:
        """Split each owner on the condition with the greatest t, if that passes the threshold."""
        owners, owner_count = design.get_owners(owner)
        best_t, slots = np.full(owner_count, self.threshold), np.full(owner_count, -1)
        in_split = np.zeros(len(owners), np.bool_)
        for name in design.dataset.contexts if owner in self.split_owners else ():
            cells = design.find_cells(Term(owner, (name,)))
            t = self._compute_welch_t(cells, design.dataset.ratings)
            order = np.lexsort((-t, cells.owners))
            best_cells = order[np.searchsorted(cells.owners, np.arange(owner_count))]
            is_better = t[best_cells] > best_t
            best_t = np.where(is_better, t[best_cells], best_t)
            slots = np.where(is_better, cells.slots[best_cells], slots)
            in_split = np.where(is_better[owners], cells.codes == best_cells[owners], in_split)
        is_split = slots >= 0
        codes = np.where(in_split, owner_count + np.cumsum(is_split)[owners] - 1, owners)
        splits = build_sparse(np.flatnonzero(is_split), slots[is_split], owner_count + 1)
        return _build_index_column(codes, owner_count + is_split.sum()), splits

    def _compute_welch_t(self, cells: Cells, ratings: Floats | None) -> Floats:
        """Compute |t| between each cell and its owner's other ratings; 0 below `min_rows`."""
        assert ratings is not None
        ratings = (ratings - ratings.mean()) / (ratings.std() or 1)
        moments = np.array([np.bincount(cells.codes, ratings**power) for power in range(3)])
        totals = np.array([np.bincount(cells.owners, sums)[cells.owners] for sums in moments])
        counts, sums, squares = np.stack([moments, totals - moments], axis=1)
        has_min_rows = (counts >= self.min_rows).all(axis=0)
        counts = np.maximum(counts, 2)
        means = sums / counts
        variance = (np.maximum(squares / counts - means**2, 1e-9) / (counts - 1)).sum(axis=0)
        return np.where(has_min_rows, np.abs(means[0] - means[1]) / np.sqrt(variance), 0)


class UserSplitting(_Splitting):
    """Biased MF, after splitting each user in two on the condition c where their ratings differ
    most from their others, if Welch's t passes `threshold` with `min_rows` on each side.

        t = |mean_c − mean_rest| / √(s²_c / n_c + s²_rest / n_rest)

    Zheng, Mobasher and Burke, "The Role of Emotions in Context-aware Recommendation", 2013.
    """

    name = "user-splitting"
    split_owners = ("user",)


class ItemSplitting(_Splitting):
    """As user splitting, for items.

        t = |mean_c − mean_rest| / √(s²_c / n_c + s²_rest / n_rest)

    Baltrunas and Ricci, "Context-Based Splitting of Item Ratings in Collaborative Filtering", 2009.
    """

    name = "item-splitting"
    split_owners = ("item",)


class UserItemSplitting(_Splitting):
    """User splitting and item splitting together, each on its own best condition.

        t = |mean_c − mean_rest| / √(s²_c / n_c + s²_rest / n_rest)

    Zheng, Mobasher and Burke, "The Role of Emotions in Context-aware Recommendation", 2013.
    """

    name = "user-item-splitting"
    split_owners = ("user", "item")


class UserSplittingBPR(BPR):
    """BPR with an extra user for each context c in which a user has `min_rows` plays or more.

        x_uic = b_i + p_uc·q_i

    In any other context it uses the unsplit user, which is trained jointly.

    Zheng, Mobasher and Burke, "CARSKit: A Java-Based Context-aware Recommendation Engine", 2015.
    """

    name = "us-bpr"
    exports = False

    min_rows: int = Field(default=20, ge=1)

    def learn(self, dataset: Interactions, rng: np.random.Generator) -> Scorer:
        design = Design(dataset)
        cells = design.find_cells(Term("user", tuple(dataset.contexts)))
        is_split = np.bincount(cells.codes, dataset.counts) >= self.min_rows
        is_split &= bool(dataset.contexts)
        is_duplicated = is_split[cells.codes]
        user_count, user_codes, items = len(dataset.users), dataset.users.codes, dataset.items
        extra_users = user_count + np.cumsum(is_split)[cells.codes[is_duplicated]] - 1
        users = _build_index_column(np.append(user_codes, extra_users), user_count + is_split.sum())
        items = Column(np.append(items.codes, items.codes[is_duplicated]), items.names)
        inner = super().learn(Interactions(users, items, {}, None), rng)
        user_splits = build_sparse(cells.owners[is_split], cells.slots[is_split], user_count + 1)
        item_splits = build_sparse(cells.owners[:0], cells.slots[:0], len(items) + 1)
        return SplitScorer(inner, Slots(design.levels), user_splits, item_splits)


def _build_index_column(codes: ArrayLike, owner_count: int | np.integer) -> Column:
    return Column(np.asarray(codes, np.int32), pd.RangeIndex(int(owner_count)).astype("str"))
