"""One numbering of a list's and a history's tracks, or of their artists, for all signals."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from daypart.ranking.arrays import Floats32, Ints, compile_helper, compile_inline

Numbers = NDArray[np.uint16]  # enough for the longest list and the longest history


class Numbering(NamedTuple):
    """Items numbered from 1 in order of appearance, candidates first. Key 0 has number 0."""

    slots: Numbers  # a hash table on the keys' high 32 bits, which `ItemTable` also stores
    keys: Ints  # [numbers]
    candidates: Numbers
    history: Numbers
    latest: NDArray[np.int32]  # [numbers]: the index of the item's last event, or -1
    listed_count: int  # the candidates' numbers are below this


@compile_inline
def find_slot(slots: Numbers, keys: Ints, key: int | np.int64, ignored_bits: int) -> np.uint64:
    """Return the slot of `key`, compared without its low `ignored_bits`, or a free slot."""
    mask = np.uint64(len(slots) - 1)
    slot = np.uint64(key >> 32) & mask
    # One rarely taken branch: separate tests for a match and a free slot are mispredicted.
    while min(np.uint64(slots[slot]), np.uint64((keys[slots[slot]] ^ key) >> ignored_bits)):
        slot = (slot + np.uint64(1)) & mask
    return slot


@compile_helper
def number_items(candidates: Ints, history: Ints) -> Numbering:
    """Number the 64-bit keys of `candidates` and `history`."""
    total, slot_count = len(candidates) + len(history), 64
    while slot_count < 6 * total:  # a mispredicted probe costs more than a sparse table
        slot_count *= 2
    slots, keys = np.zeros(slot_count, np.uint16), np.zeros(total + 2, np.int64)
    candidate_numbers, listed_count = _insert_items(slots, keys, np.int64(1), candidates)
    history_numbers, count = _insert_items(slots, keys, listed_count, history)
    latest = np.full(count, -1, np.int32)
    for i in range(len(history)):
        latest[history_numbers[i]] = i
    latest[0] = -1
    return Numbering(slots, keys[:count], candidate_numbers, history_numbers, latest, listed_count)


@compile_helper
def _insert_items(
    slots: Numbers, keys: Ints, count: int | np.int64, items: Ints
) -> tuple[Numbers, int]:
    numbers, next_number = np.empty(len(items), np.uint16), np.uint64(count)
    for i in range(len(items)):
        key = items[i]
        slot = find_slot(slots, keys, key, 0)
        number = np.uint64(slots[slot])
        is_new = np.uint64((number == 0) & (key != 0))
        keys[next_number] = key
        numbers[i] = slots[slot] = number + is_new * next_number
        next_number += is_new
    return numbers, int(np.int64(next_number))


@compile_helper
def copy_rows(values: Floats32, numbers: NDArray[Any], table: Floats32, first_column: int) -> int:
    """Copy `values[numbers]` into `table` from `first_column` on. Return the next column."""
    for column in range(values.shape[1]):
        source, target = values[:, column], table[:, first_column + column]
        for i in range(len(numbers)):
            target[i] = source[numbers[i]]
    return first_column + int(values.shape[1])
