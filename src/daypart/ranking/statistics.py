"""What `fit` learns about tracks and artists: transitions, popularity and embeddings.

All arrays are flat and read-only, so that stored ones are used in place, with no index to build.
"""

from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from daypart.ranking.arrays import Floats32, Ints, compile_fast_kernel
from daypart.ranking.context import TIMES_OF_DAY
from daypart.ranking.prefetch import prefetch_item

DIMENSIONS = 32
NEXT, AFTER, BEFORE = range(3)  # the columns of `ItemTable.weights`
POPULARITY_NAMES = ("listeners", "trend", "play_rate", "return_rate", "entry_rate")
MAX_KEY = 2**32 - 1  # the key of the last row, which ends every search

_ALIGNMENT = 64

Keys = NDArray[np.uint32]
Rows = NDArray[np.uint32]  # indices into an `ItemTable`


class ItemTable(NamedTuple):
    """A row for each track or artist, sorted by key, and a last row of zeros for any other.

    A track's key is the high 32 bits of its 64-bit key, which migrated profiles also hold.
    """

    keys: Keys  # [rows]
    buckets: Rows  # [2 * rows]: the first row of each equal range of keys
    offsets: NDArray[np.uint32]  # [rows + 1], into `neighbors`
    neighbors: Keys  # [edges]
    weights: NDArray[np.uint8]  # [edges, 3]: 255 * sqrt(share of the row's listeners)
    masses: Floats32  # [rows]: the sum of the row's AFTER and BEFORE shares
    popularity: Floats32  # [rows, POPULARITY_NAMES]
    embeddings: NDArray[np.int8]  # [rows, DIMENSIONS]: 127 * a unit vector, or zeros

    @classmethod
    def create_zeroed(cls, keys: Keys, edge_count: int) -> Self:
        """Return a table of zeros for the sorted, distinct `keys`."""
        table = cls(*(np.zeros(*field) for field in _list_fields(len(keys) + 1, edge_count)))
        table.keys[:] = np.append(keys, MAX_KEY)
        bucket_indices = keys.astype(np.int64) * len(table.buckets) >> 32
        table.buckets[:] = bucket_indices.searchsorted(np.arange(len(table.buckets)))
        return table

    def check_consistency(self) -> None:
        """Raise `ValueError` if a kernel could read outside the arrays, or compute a NaN."""
        if not (
            self.keys[-1] == MAX_KEY
            and self.buckets.max() < len(self.keys)
            and self.offsets[-1] <= len(self.neighbors)
            and (self.offsets[:-1] <= self.offsets[1:]).all()
            and all(0 <= a.min() <= a.max() < 1e9 for a in (self.masses, self.popularity))
        ):
            raise ValueError("an index, a mass or a popularity is out of range")


class Statistics(NamedTuple):
    """Both tables, and all users' mean vector (see `build_vectors`) at each time of day."""

    tracks: ItemTable
    artists: ItemTable
    centroids: Floats32  # [TIMES_OF_DAY, 2 * DIMENSIONS]; zeros for a time with no plays

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        """The rows and the edges of `tracks`, then of `artists`."""
        tracks, artists, _ = self
        return len(tracks.keys), len(tracks.neighbors), len(artists.keys), len(artists.neighbors)

    @property
    def is_empty(self) -> bool:
        return len(self.tracks.keys) == 1

    def to_bytes(self) -> bytes:
        """Concatenate the arrays, each padded to a multiple of 64 bytes."""
        arrays = *self.tracks, *self.artists, self.centroids
        return b"".join(part for a in arrays for part in (a.data, bytes(-a.nbytes % _ALIGNMENT)))

    @classmethod
    def from_buffer(cls, buffer: memoryview, sizes: tuple[int, int, int, int]) -> tuple[Self, int]:
        """Return views of the start of `buffer`, and their length in bytes.

        Raise `ValueError` if `buffer` is too short for `sizes`, or is inconsistent.
        """
        fields = *_list_fields(*sizes[:2]), *_list_fields(*sizes[2:])
        arrays, offset = [], 0
        for shape, dtype in (*fields, ((len(TIMES_OF_DAY), 2 * DIMENSIONS), np.float32)):
            arrays.append(np.frombuffer(buffer, dtype, int(np.prod(shape)), offset).reshape(shape))
            offset += arrays[-1].nbytes + -arrays[-1].nbytes % _ALIGNMENT
        tracks, artists = (
            ItemTable(*arrays[: len(fields) // 2]),
            ItemTable(*arrays[len(fields) // 2 : -1]),
        )
        tracks.check_consistency()
        artists.check_consistency()
        return cls(tracks, artists, arrays[-1]), offset


def freeze_arrays[Arrays: tuple[NDArray[Any], ...]](arrays: Arrays) -> Arrays:
    """Make `arrays` read-only like stored ones, so that numba compiles each kernel only once."""
    for array in arrays:
        array.flags.writeable = False
    return arrays


@cache
def build_empty_statistics() -> Statistics:
    """Build statistics in which every track and artist is unknown."""
    table = freeze_arrays(ItemTable.create_zeroed(np.empty(0, np.uint32), 0))
    return Statistics(table, table, np.zeros((len(TIMES_OF_DAY), 2 * DIMENSIONS), np.float32))


def widen_keys(artists: Keys) -> Ints:
    """Return 64-bit keys whose high bits are the 32-bit keys of `artists`."""
    return np.left_shift(artists, 32, dtype=np.int64)


def build_vectors(statistics: Statistics, tracks: Ints, artists: Keys) -> Floats32:
    """Return `[tracks, 2 * DIMENSIONS]` unit vectors: the track's embedding, then its artist's.

    An unknown track has only its artist's half, and a row of NaN if that is unknown too.
    """
    pairs = (statistics.tracks, tracks), (statistics.artists, widen_keys(artists))
    vectors = np.hstack(
        [table.embeddings.take(find_rows(table, keys), axis=0) for table, keys in pairs],
        dtype=np.float32,
    )
    norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    vectors /= np.where(norms > 0, norms, np.nan)[:, None]
    return vectors


@compile_fast_kernel
def find_rows(table: ItemTable, keys: Ints) -> Rows:
    """Return the row in `table` of the high 32 bits of each of `keys`."""
    stored_keys, buckets, rows = table.keys, table.buckets, np.empty(len(keys), np.uint32)
    for i in range(len(keys)):  # a loop of its own, so that the cache misses overlap
        rows[i] = buckets[np.uint64((keys[i] >> 32 & MAX_KEY) * len(buckets) >> 32)]
        prefetch_item(stored_keys, rows[i])
    for i in range(len(keys)):
        key, row = keys[i] >> 32 & MAX_KEY, np.uint64(rows[i])
        for _ in range(2):  # a bucket seldom has more rows, so the next loop is predictable
            row += np.uint64(stored_keys[row] < key)
        while stored_keys[row] < key:
            row += np.uint64(1)
        rows[i] = max(np.int64(row), (stored_keys[row] != key) * (len(stored_keys) - 1))
    return rows


def _list_fields(row_count: int, edge_count: int) -> list[tuple[tuple[int, ...], Any]]:
    """Return the shape and dtype of each array of an `ItemTable`."""
    return [
        ((row_count,), np.uint32),
        ((2 * row_count,), np.uint32),
        ((row_count + 1,), np.uint32),
        ((edge_count,), np.uint32),
        ((edge_count, 3), np.uint8),
        ((row_count,), np.float32),
        ((row_count, len(POPULARITY_NAMES)), np.float32),
        ((row_count, DIMENSIONS), np.int8),
    ]
