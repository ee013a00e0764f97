"""Slot numbers for the conditions that a trained model has effects for."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
import orjson
from numpy.typing import NDArray

from daypart.ranking.arrays import Floats32, Ints, compute_bounds, factorize

Arrays = dict[str, NDArray[Any]]
Names = tuple[str, ...]
Level = tuple[Names, list[Names]]

ALWAYS = 0  # the slot of effects that hold in every context
UNSEEN = 1  # the slot of known conditions in a combination absent from training
FIRST_LEVEL = 2


class Sparse(NamedTuple):
    """A sparse matrix. Row i is stored at `bounds[i]:bounds[i + 1]`, in order of column."""

    bounds: Ints
    columns: NDArray[np.int32]
    values: Floats32

    def rows(self, rows: Ints) -> tuple[Ints, Ints]:
        """Return the lengths of `rows`, and their concatenated columns."""
        starts = self.bounds[rows]
        lengths = self.bounds[rows + 1] - starts
        indices = np.repeat(starts - np.cumsum(lengths) + lengths, lengths)
        return lengths, self.columns[indices + np.arange(len(indices))].astype(np.int64)

    def to_arrays(self, name: str) -> Arrays:
        return {f"{name}.{field}": array for field, array in self._asdict().items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]], name: str) -> Self:
        return cls(*(arrays[f"{name}.{field}"] for field in cls._fields))


class Slots:
    """Assigns a slot to each condition, or tuple of conditions, that occurred in training.

    A level is one dimension, or several taken as one embedded context, with the tuples that
    occurred. Slots count through the levels from `FIRST_LEVEL`.
    """

    def __init__(self, levels: list[Level]) -> None:
        self.levels = levels
        self._level_bounds = FIRST_LEVEL + compute_bounds(len(tuples) for _, tuples in levels)
        self._known_conditions: dict[str, set[str]] = {}
        self._get_level_index = lru_cache(len(levels) + 64)(self._build_level_index)
        for dimensions, tuples in levels:
            for dimension, conditions in zip(dimensions, zip(*tuples, strict=True), strict=True):
                self._known_conditions.setdefault(dimension, set()).update(conditions)

    def __len__(self) -> int:
        return int(self._level_bounds[-1])

    def to_arrays(self) -> Arrays:
        return {"levels": np.frombuffer(orjson.dumps(self.levels), np.uint8)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        levels = orjson.loads(arrays["levels"].tobytes())
        return cls([(tuple(names), list(map(tuple, tuples))) for names, tuples in levels])

    @property
    def dimensions(self) -> list[str]:
        return list(self._known_conditions)

    def compute_weights(self, contexts: Iterable[Mapping[str, str]]) -> tuple[Sparse, Ints]:
        """Return the slot weights of each distinct context, and the row of each of `contexts`.

        Where a dimension is missing, the slots that match the others share the weight evenly
        (CBMF's Eq. 9). A condition absent from training counts as missing.
        """
        distinct, rows = factorize(map(self._select_known_conditions, contexts))
        weights = [self._compute_slot_weights(dict(conditions)) for conditions in distinct]
        return Sparse(
            compute_bounds(map(len, weights)),
            np.array([slot for row in weights for slot, _ in row], np.int32),
            np.array([weight for row in weights for _, weight in row], np.float32),
        ), rows

    def find_exact_slot(self, level: int, context: Mapping[str, str]) -> int:
        """Return the slot of `level` that has exactly the conditions of `context`, or `UNSEEN`."""
        names = self.levels[level][0]
        if not all(name in context for name in names):
            return UNSEEN
        return self._find_slots(level, names, context)[0]

    def _find_slots(self, level: int, names: Names, context: Mapping[str, str]) -> list[int]:
        conditions = tuple(context[name] for name in names)
        return self._get_level_index(level, names).get(conditions, [UNSEEN])

    def _select_known_conditions(self, context: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
        known = self._known_conditions.items()
        return tuple((name, context[name]) for name, values in known if context.get(name) in values)

    def _compute_slot_weights(self, conditions: dict[str, str]) -> list[tuple[int, float]]:
        weights = {ALWAYS: 1.0}
        for level, (dimensions, _) in enumerate(self.levels):
            names = tuple(name for name in dimensions if name in conditions)
            slots = self._find_slots(level, names, conditions)
            weights.update(dict.fromkeys(slots, 1 / len(slots)))
        return sorted(weights.items())

    def _build_level_index(self, level: int, names: Names) -> dict[Names, list[int]]:
        """Return the slots of `level`, keyed by their conditions in the dimensions `names`."""
        dimensions, tuples = self.levels[level]
        positions = [dimensions.index(name) for name in names]
        index: dict[Names, list[int]] = {}
        for slot, conditions in enumerate(tuples, int(self._level_bounds[level])):
            index.setdefault(tuple(conditions[i] for i in positions), []).append(slot)
        return index
