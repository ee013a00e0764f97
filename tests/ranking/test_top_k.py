from itertools import chain

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from daypart.ranking.arrays import compute_bounds
from daypart.ranking.top_k import select_top_k

finite_scores = st.integers(-3, 3).map(float) | st.floats(-1e9, 1e9)
score_lists = st.lists(finite_scores | st.sampled_from([-np.inf, np.inf, np.nan]), max_size=30)


@given(st.lists(score_lists, max_size=4), st.integers(0, 35), st.none() | finite_scores)
def test_top_k_equals_a_stable_sort_of_the_scores_above_the_floor(lists, k, floor):
    scores, bounds = np.fromiter(chain(*lists), float), compute_bounds(map(len, lists))
    floors = None if floor is None else np.full(len(lists), floor)
    actual = select_top_k(scores, bounds, k, floors)
    assert actual.shape == (len(lists), k)
    for i, row in enumerate(actual.tolist()):
        threshold = -np.inf if floor is None else floor
        eligible = [item for item in range(*bounds[i : i + 2]) if scores[item] > threshold]
        assert row == (sorted(eligible, key=lambda item: -scores[item]) + [-1] * k)[:k]
