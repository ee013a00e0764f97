"""Training rows, encoded as integer arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from daypart.batch.models.feedback import get_play_counts
from daypart.ranking.arrays import Bools, Floats, Ints
from daypart.ranking.factor_model.slots import Names, Sparse
from daypart.schemas.errors import DaypartError

Codes = NDArray[np.int32]

_MAX_RATING = 1e12
TIE_WEIGHT = 1e-9
RESERVED_COLUMNS = ("user_id", "item_id", "rating", "ms_played", "timestamp", "time_zone")


@dataclass(frozen=True)
class Column:
    """A dictionary-encoded text column: row i holds `names[codes[i]]`."""

    codes: Codes
    names: pd.Index[str]

    def __len__(self) -> int:
        return len(self.names)

    def take(self, rows: Ints | Bools) -> Column:
        return Column(self.codes[rows], self.names)

    def find_indices(self, names: pd.Index[str]) -> Ints:
        """Return each row's index in `names`, or `len(names)` where it is absent."""
        value_set = pa.array(names, pa.large_string())
        indices = pc.index_in(pa.array(self.names, pa.large_string()), value_set)
        return np.asarray(indices.fill_null(len(names)), np.int64)[self.codes]


class Contexts(NamedTuple):
    """Row i is in the context `distinct[codes[i]]`, which names the dimensions that were given."""

    codes: Codes
    distinct: list[dict[str, str]]


@dataclass(frozen=True)
class Interactions:
    """Encoded users, items and conditions. `ratings` is None for plays."""

    users: Column
    items: Column
    contexts: dict[str, Column]
    ratings: Floats | None
    categories: Column | None = None
    counts: Floats | None = None  # the plays that each row stands for; by default, one

    def __len__(self) -> int:
        return len(self.users.codes)

    @cached_property
    def pairs(self) -> Sparse:
        """The `(users + 1, items)` play counts. The last row, for unknown users, is empty."""
        keys = self.users.codes.astype(np.int64) * len(self.items) + self.items.codes
        sorted_counts = None if self.counts is None else self.counts[np.argsort(keys)]
        keys.sort()
        starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1], [True]]))
        keys, counts = keys[starts[:-1]], np.diff(starts).astype(np.float32)
        if sorted_counts is not None:
            counts = np.add.reduceat(sorted_counts, starts[:-1]).astype(np.float32)
        bounds = np.searchsorted(keys, np.arange(len(self.users) + 2) * len(self.items))
        return Sparse(bounds, (keys % len(self.items)).astype(np.int32), counts)

    @cached_property
    def item_categories(self) -> Codes:
        """The `(items,)` category codes, taken from each item's first row."""
        assert self.categories is not None
        return self.categories.codes[np.unique(self.items.codes, return_index=True)[1]]

    @property
    def log_plays(self) -> Floats:
        """Each item's ln(1 + plays). Times `TIE_WEIGHT`, it orders an unknown user's list."""
        return np.log1p(np.bincount(self.items.codes, self.counts, len(self.items)))

    def expand_counts(self, max_added_rows: int) -> Interactions:
        """Repeat each row by its count, scaled down to add at most `max_added_rows` rows."""
        if self.counts is None:
            return self
        repeats = np.ceil(self.counts * min(1, max_added_rows / self.counts.sum()))
        rows = np.repeat(np.arange(len(self)), repeats.astype(np.int64))
        contexts = {name: column.take(rows) for name, column in self.contexts.items()}
        categories = self.categories and self.categories.take(rows)
        return Interactions(
            self.users.take(rows), self.items.take(rows), contexts, None, categories
        )

    def to_implicit_feedback(self) -> Interactions:
        """Convert to implicit feedback, keeping only the ratings at or above the mean."""
        if self.ratings is None:
            return self
        liked = is_liked(self.ratings)
        contexts = {name: column.take(liked) for name, column in self.contexts.items()}
        return Interactions(self.users.take(liked), self.items.take(liked), contexts, None)


def encode_column(rows: pd.DataFrame, name: str) -> Column:
    """Encode the column `name` of `rows`. Nulls and empty strings share one code."""
    if name not in rows:
        raise DaypartError(f"the rows have no column {name!r}")
    codes, names = pd.factorize(rows[name], use_na_sentinel=False)
    merged_codes, merged_names = pd.factorize(pd.Index(names).astype("str").fillna(""))
    return Column(merged_codes.astype(np.int32)[codes], pd.Index(merged_names, dtype="str"))


def encode_contexts(rows: pd.DataFrame, dimensions: Sequence[str]) -> Contexts:
    """Encode the conditions of `rows` in those `dimensions` that it has columns for."""
    present = [name for name in dimensions if name in rows]
    codes, tuples = encode_tuples([encode_column(rows, name) for name in present], len(rows))
    return Contexts(codes, [dict(zip(present, conditions, strict=True)) for conditions in tuples])


def encode_interactions(rows: pd.DataFrame, contexts: Names, category: str | None) -> Interactions:
    """Validate and encode `rows`, with the columns `contexts` and the item `category` column."""
    for name in set(contexts).intersection(RESERVED_COLUMNS):
        raise DaypartError(f"{name} can't be a context")
    ratings = rows["rating"].to_numpy(np.float64) if "rating" in rows else None
    if ratings is not None and not (np.abs(ratings) <= _MAX_RATING).all():
        raise DaypartError(f"every rating must be a number within ±{_MAX_RATING:g}")
    users, items = encode_column(rows, "user_id"), encode_column(rows, "item_id")
    conditions = {name: encode_column(rows, name) for name in contexts}
    categories = encode_column(rows, category) if category else None
    return Interactions(users, items, conditions, ratings, categories, get_play_counts(rows))


def is_liked(ratings: Floats) -> Bools:
    """Return a mask of the `(rows,)` `ratings` that are at or above their mean."""
    # The mean of equal ratings may round to above them.
    return ratings >= float(min(ratings.mean(), ratings.max()))


def encode_tuples(columns: Sequence[Column], row_count: int) -> tuple[Codes, list[tuple[str, ...]]]:
    """Encode the condition tuples of `columns`: return `(rows,)` codes and the distinct tuples."""
    if not columns:
        return np.zeros(row_count, np.int32), [()]
    codes, conditions = columns[0].codes, [columns[0].names]
    for column in columns[1:]:
        codes, keys = encode_pairs(codes, len(conditions[0]), column.codes, len(column))
        conditions = [names[keys // len(column)] for names in conditions]
        conditions.append(column.names[keys % len(column)])
    return codes, list(zip(*(names.tolist() for names in conditions), strict=True))


def encode_pairs(
    first: Codes, first_count: int, second: Codes, second_count: int
) -> tuple[Codes, Ints]:
    """Return `(rows,)` pair codes and the sorted distinct keys `first * second_count + second`."""
    keys = first.astype(np.int64) * second_count + second
    if first_count * second_count > 4 * len(keys):
        distinct, codes = np.unique(keys, return_inverse=True)
        return codes.astype(np.int32), distinct
    occurs = np.zeros(first_count * second_count, np.bool_)
    occurs[keys] = True
    return (np.cumsum(occurs, dtype=np.int32) - 1)[keys], np.flatnonzero(occurs)


def build_sparse(rows: Ints, columns: Ints, row_count: int, values: ArrayLike = 1) -> Sparse:
    """Build a CSR matrix from `(entries,)` coordinates and `values`, sorted by row and column."""
    bounds = np.searchsorted(rows, np.arange(row_count + 1))
    return Sparse(bounds, columns.astype(np.int32), np.full(len(rows), values, np.float32))


def to_scipy(matrix: Sparse, width: int) -> Any:
    """Wrap `matrix` as a SciPy CSR matrix with `width` columns."""
    from scipy.sparse import csr_matrix

    shape = (len(matrix.bounds) - 1, width)
    return csr_matrix((matrix.values, matrix.columns, matrix.bounds), shape)
