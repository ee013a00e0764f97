"""Every (user, track) pair of a log. A profile holds only the latest events."""

import numpy as np

from daypart.ranking.arrays import Bools, Ints
from daypart.ranking.key_index import ABSENT_ROW, KeyIndex

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


def hash_pairs(users: Ints, tracks: Ints) -> Ints:
    """Combine user keys and track keys elementwise into 64-bit keys."""
    return (users.view(np.uint64) * _GOLDEN_RATIO).view(np.int64) ^ tracks


class SeenPairSet:
    """A set of `hash_pairs` keys that can be queried as of any point in the last batch."""

    def __init__(self) -> None:
        self._index = KeyIndex()
        self._sizes = np.zeros(1, np.int64)  # after each prefix of the last batch

    def add_pairs(self, pairs: Ints) -> None:
        """Insert a batch of `pairs`, in event order."""
        size = len(self._index)
        self._sizes = np.maximum.accumulate(np.append(size, self._index.add_keys(pairs) + 1))

    def contains_pairs(self, pairs: Ints, offsets: Ints) -> Bools:
        """Return whether `pairs[i]` was present after the last batch's first `offsets[i]` pairs."""
        rows = self._index.find_rows(pairs)
        return np.asarray((rows != ABSENT_ROW) & (rows < self._sizes[offsets]))
