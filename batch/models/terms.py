"""A model's effects as terms, such as user × mood, with one parameter for each cell that occurs."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from daypart.batch.models.data import Codes, Interactions, build_sparse, encode_pairs, encode_tuples
from daypart.batch.models.factor_scorer import FactorScorer
from daypart.ranking.arrays import Floats32, Ints
from daypart.ranking.factor_model.factors import Factors, locate_entries
from daypart.ranking.factor_model.slots import ALWAYS, FIRST_LEVEL, Level, Names, Slots, Sparse

# "scale" multiplies the score, and the others add to it. "pair" is one user with one item.
type Owner = Literal["all", "user", "item", "category", "pair", "scale"]


class Term(NamedTuple):
    """An effect for each owner in each tuple of conditions of `dimensions`."""

    owner: Owner
    dimensions: Names = ()


class Effects(NamedTuple):
    """Learned values, each for one owner in one slot."""

    owner: Owner
    owners: Ints
    slots: Ints
    values: NDArray[np.floating]


@dataclass(frozen=True)
class Cells:
    """The (owner, slot) cells of one term that occur, in order, and each row's cell."""

    term: Term
    codes: Codes
    owners: Ints
    slots: Ints

    def __len__(self) -> int:
        return len(self.owners)

    def to_effects(self, values: NDArray[np.floating]) -> Effects:
        return Effects(self.term.owner, self.owners, self.slots, values)


class Design:
    """Finds the cells of terms in the training rows, and packs learned effects into a scorer."""

    def __init__(self, dataset: Interactions) -> None:
        self.dataset = dataset
        self.levels: list[Level] = []
        self._slot_count = FIRST_LEVEL
        self._encoded_levels: dict[Names, tuple[Codes, int, int]] = {
            (): (np.zeros(len(dataset), np.int32), ALWAYS, 1)
        }

    def find_cells(self, term: Term) -> Cells:
        """Enumerate the cells of `term` that occur in the training rows."""
        owners, owner_count = self.get_owners(term.owner)
        tuples, first_slot, tuple_count = self._encode_level(term.dimensions)
        codes, keys = encode_pairs(owners, owner_count, tuples, tuple_count)
        return Cells(term, codes, keys // tuple_count, first_slot + keys % tuple_count)

    def get_owners(self, owner: Owner) -> tuple[Codes, int]:
        """Return the `(rows,)` codes of `owner`, and the number of distinct owners."""
        dataset = self.dataset
        if owner == "pair":
            pairs = locate_entries(dataset.pairs, dataset.users.codes, dataset.items.codes)
            return pairs.astype(np.int32), len(dataset.pairs.columns)
        if owner == "category":
            categories = dataset.item_categories
            return categories[dataset.items.codes], int(categories.max()) + 1
        if owner in {"user", "item"}:
            column = dataset.users if owner == "user" else dataset.items
            return column.codes, len(column)
        return self._encode_level(())[0], 1

    def _encode_level(self, dimensions: Names) -> tuple[Codes, int, int]:
        """Return each row's condition tuple code, the first tuple's slot and the tuple count."""
        if dimensions not in self._encoded_levels:
            columns = [self.dataset.contexts[name] for name in dimensions]
            codes, tuples = encode_tuples(columns, len(self.dataset))
            self._encoded_levels[dimensions] = codes, self._slot_count, len(tuples)
            self._slot_count += len(tuples)
            self.levels.append((dimensions, tuples))
        return self._encoded_levels[dimensions]

    def build_scorer(
        self,
        effects: Iterable[Effects],
        user_factors: Floats32 | None = None,
        item_factors: Floats32 | None = None,
    ) -> FactorScorer:
        """Pack `effects`, summed per cell, and `(users or items, factors)` arrays in a scorer."""
        user_count, item_count = len(self.dataset.users), len(self.dataset.items)
        by_owner: dict[Owner, list[Effects]] = defaultdict(list)
        for part in map(self._expand_categories, effects):
            by_owner[part.owner].append(part)

        def merge_effects(owner: Owner, row_count: int) -> Sparse:
            return _sum_effects(by_owner[owner], row_count, self._slot_count)

        pairs = self.dataset.pairs if by_owner["pair"] else _sum_effects([], user_count + 1, 1)
        biases, log_scales = (
            np.bincount(row.columns, row.values, self._slot_count).astype(np.float32)
            for row in (merge_effects("all", 1), merge_effects("scale", 1))
        )
        factors = Factors(
            _append_unknown_row(user_factors, user_count),
            _append_unknown_row(item_factors, item_count),
            biases,
            log_scales,
            merge_effects("user", user_count + 1),
            merge_effects("item", item_count + 1),
            pairs,
            merge_effects("pair", len(pairs.columns)),
        )
        return FactorScorer(factors, Slots(self.levels))

    def build_ranking_scorer(
        self, biases: ArrayLike, p: Floats32, q: Floats32, effects: Iterable[Effects] = ()
    ) -> FactorScorer:
        """Build a scorer where unknown users get mean scores, and unknown items the lowest."""
        average = p.mean(axis=0)
        item_scores = q @ average + np.asarray(biases)
        item_effects = build_biases("item", np.append(item_scores, item_scores.min()))
        return self.build_scorer([item_effects, *effects], p - average, q)

    def _expand_categories(self, part: Effects) -> Effects:
        if part.owner != "category":
            return part
        categories = self.dataset.item_categories.astype(np.int64)
        cells = build_sparse(part.owners, np.arange(len(part.owners)), int(categories.max()) + 1)
        lengths, indices = cells.rows(categories)
        items = np.repeat(np.arange(len(categories)), lengths)
        return Effects("item", items, part.slots[indices], part.values[indices])


def build_biases(owner: Owner, values: ArrayLike) -> Effects:
    """Return context-free effects, one for each `owner`, from `(owners,)` `values`."""
    values = np.asarray(values)
    return Effects(owner, np.arange(len(values)), np.full(len(values), ALWAYS), values)


def _sum_effects(parts: list[Effects], row_count: int, width: int) -> Sparse:
    empty = np.empty(0, np.int64)
    keys = np.concatenate([empty, *(part.owners * width + part.slots for part in parts)])
    keys, indices = np.unique(keys, return_inverse=True)
    values = np.bincount(indices, np.concatenate([empty, *(part.values for part in parts)]))
    return build_sparse(keys // width, keys % width, row_count, values)


def _append_unknown_row(factors: Floats32 | None, row_count: int) -> Floats32:
    factors = np.empty((row_count, 0), np.float32) if factors is None else factors
    return np.pad(np.ascontiguousarray(factors, np.float32), [(0, 1), (0, 0)])
