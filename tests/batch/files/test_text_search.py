"""Tests of whole string arrays agree with a search of each cell."""

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from daypart.batch.files.text_search import contains_any_byte, matches_all


@given(st.lists(st.none() | st.text('a+"é', max_size=3)), st.integers(0, 3), st.integers(0, 9))
def test_only_the_bytes_of_a_slice_are_searched(cells, start, length):
    expected = any(set(cell or "") & set('+"') for cell in cells[start : start + length])
    array = pa.array(cells, pa.string())[start : start + length]
    assert contains_any_byte(array, b'+"') == expected


def test_cells_beyond_the_sample_are_matched():
    assert not matches_all(pa.array(["1"] * 20 + ["x"]), r"^\d$")
    assert matches_all(pa.array([None] * 20 + ["1"]), r"^\d$")
