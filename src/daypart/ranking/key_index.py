"""The hash table: open addressing with linear probing, from 64-bit keys to dense row numbers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from daypart.ranking.arrays import Ints, compile_inline, compile_kernel

ABSENT_ROW = -1


class KeyIndex:
    """Numbers distinct keys from 0 in insertion order. The keys' low 32 bits must be well mixed."""

    def __init__(self) -> None:
        self._slots = np.zeros(128, np.uint32)
        self._keys = np.empty(65, np.int64)
        self._size = 0

    def __len__(self) -> int:
        return self._size

    @property
    def keys(self) -> Ints:
        """The key of each row."""
        return self._keys[1 : self._size + 1]

    def add_keys(self, keys: Ints) -> Ints:
        """Insert the absent ones of `keys`, and return the row of each key."""
        if self._size + len(keys) >= len(self._keys):
            stored, capacity = self.keys, 1 << (self._size + len(keys)).bit_length()
            self._slots = np.zeros(2 * capacity, np.uint32)
            self._keys = np.empty(capacity + 1, np.int64)
            insert_keys(self._slots, self._keys, 0, stored, np.empty(len(stored), np.int64))
        rows = np.empty(len(keys), np.int64)
        self._size = insert_keys(self._slots, self._keys, self._size, keys, rows)
        return rows

    def find_rows(self, keys: Ints) -> Ints:
        """Return the row of each of `keys`, or `ABSENT_ROW`."""
        return _find_rows(self._slots, self._keys, keys)


@compile_inline
def find_slot(slots: NDArray[Any], stored_keys: Ints, key: int) -> np.uint64:
    """Return the slot that holds `key`, or else the free slot where it belongs.

    `slots` has a power-of-two length and holds row + 1, or 0 if free. `stored_keys[row + 1]` is a
    row's key. `stored_keys[0]` is a sentinel that makes a free slot match, which saves a branch.
    """
    stored_keys[0], mask = key, np.uint64(len(slots) - 1)
    slot = np.uint64(key ^ key >> 16) & mask
    while stored_keys[slots[slot]] != key:
        slot = (slot + np.uint64(1)) & mask
    return slot


@compile_kernel
def insert_keys(slots: NDArray[Any], stored_keys: Ints, size: int, keys: Ints, rows: Ints) -> int:
    """Insert `keys` into a table of `size` rows, fill their `rows`, and return the new size."""
    for i in range(len(keys)):
        slot = find_slot(slots, stored_keys, keys[i])
        is_new = slots[slot] == 0
        stored_keys[np.uint64(size + 1)] = keys[i]
        size += is_new
        slots[slot] += is_new * size
        rows[i] = np.int64(slots[slot]) - 1
    return size


@compile_kernel
def factorize_keys(keys: Ints) -> tuple[Ints, int]:
    """Number the distinct `keys` in order of appearance, and return their numbers and count."""
    return _build_table(keys)[2:]


@compile_kernel
def index_keys(keys: Ints) -> tuple[NDArray[np.uint32], Ints]:
    """Return the `slots` and `stored_keys` of a table of `keys`, for `find_slot`."""
    return _build_table(keys)[:2]


@compile_kernel
def _build_table(keys: Ints) -> tuple[NDArray[np.uint32], Ints, Ints, int]:
    slot_count = 16
    while slot_count < 6 * len(keys):  # a mispredicted probe costs more than a sparse table
        slot_count *= 2
    slots, stored_keys = np.zeros(slot_count, np.uint32), np.empty(len(keys) + 1, np.int64)
    rows = np.empty(len(keys), np.int64)
    return slots, stored_keys, rows, insert_keys(slots, stored_keys, 0, keys, rows)


@compile_kernel
def _find_rows(slots: NDArray[Any], stored_keys: Ints, keys: Ints) -> Ints:
    rows = np.empty(len(keys), np.int64)
    for i in range(len(keys)):
        rows[i] = np.int64(slots[find_slot(slots, stored_keys, keys[i])]) - 1
    return rows
