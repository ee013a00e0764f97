import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from daypart.ranking.catalog import TrackData, TrackTable

# Multiples of 64 collide in a small table.
keys = st.integers(-(2**63), 2**63 - 1) | st.integers(0, 40).map(lambda n: 64 * n)


@given(st.lists(st.lists(keys, max_size=60), max_size=4), st.lists(keys, max_size=20))
def test_the_table_behaves_like_a_dict(puts, other_keys):
    table, expected = TrackTable(1), {}
    for batch_index, batch in enumerate(puts):
        values = 100.0 * batch_index + np.arange(len(batch))
        tracks = TrackData.create_unknown(len(batch), 1)._replace(features=values[:, None])
        table.put_tracks(np.array(batch, np.int64), tracks)
        expected |= dict(zip(batch, values, strict=True))
    queries = [*expected, *other_keys]
    (vectors, _), absent = table.get_tracks(np.array(queries, np.int64))
    assert len(table) == len(expected)
    assert absent.tolist() == [key not in expected for key in queries]
    np.testing.assert_array_equal(vectors[:, 0], [expected.get(key, np.nan) for key in queries])
