"""Tests of a whole Arrow string array, which spare most columns a search of each cell."""

import numpy as np
import pyarrow.compute as pc

from daypart.batch.files.rows import Array

_SAMPLE_SIZE = 8


def contains_any_byte(array: Array, characters: bytes) -> bool:
    """Return whether the string `array` has any of the ASCII `characters`."""
    _, offsets, data = array.buffers()
    if not len(array) or data is None:
        return False
    start, end = np.frombuffer(offsets, np.int32)[[array.offset, array.offset + len(array)]]
    text = data[start:end].to_pybytes()
    return any(character in text for character in characters)


def matches_all(array: Array, pattern: str) -> bool:
    """Return whether the string `array` has non-null cells, and each matches `pattern`."""
    if pc.all(pc.match_substring_regex(array[:_SAMPLE_SIZE], pattern)).as_py() is False:
        return False
    return bool(pc.all(pc.match_substring_regex(array, pattern)).as_py())
