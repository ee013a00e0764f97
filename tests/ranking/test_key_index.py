import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from daypart.ranking.key_index import ABSENT_ROW, KeyIndex

# Multiples of 2²⁰ collide in any table that these tests build.
keys = st.integers(-(2**63), 2**63 - 1) | st.integers(-40, 40).map(lambda n: n << 20)


@given(st.lists(st.lists(keys, max_size=100), max_size=5), st.lists(keys, max_size=20))
def test_keys_are_numbered_in_insertion_order(batches, other_keys):
    index, expected = KeyIndex(), {}
    for batch in batches:
        rows = index.add_keys(np.array(batch, np.int64))
        assert rows.tolist() == [expected.setdefault(key, len(expected)) for key in batch]
    queries = [*expected, *other_keys]
    actual = index.find_rows(np.array(queries, np.int64))
    assert actual.tolist() == [expected.get(key, ABSENT_ROW) for key in queries]
    assert (len(index), index.keys.tolist()) == (len(expected), list(expected))


def test_rows_are_stable_when_the_table_grows():
    index, keys = KeyIndex(), np.random.default_rng(0).permutation(5_000)
    for batch in np.array_split(keys, 100):
        index.add_keys(batch)
    assert index.find_rows(keys).tolist() == list(range(len(keys)))
