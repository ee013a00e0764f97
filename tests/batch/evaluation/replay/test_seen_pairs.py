import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from daypart.batch.evaluation.replay.seen_pairs import SeenPairSet


@given(st.lists(st.lists(st.integers(-50, 50), max_size=80), max_size=4))
def test_a_query_sees_earlier_batches_and_a_prefix_of_the_last(batches):
    seen, earlier, queries = SeenPairSet(), [], np.arange(-50, 51)
    for batch in batches:
        seen.add_pairs(np.array(batch, np.int64))
        for offset in range(len(batch) + 1):
            actual = seen.contains_pairs(queries, np.full(len(queries), offset))
            assert set(queries[actual]) == {*earlier, *batch[:offset]}
        earlier += batch
