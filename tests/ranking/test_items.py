import numpy as np
import orjson
from hypothesis import given
from hypothesis import strategies as st

from daypart.ranking.arrays import compute_bounds
from daypart.ranking.items import ItemColumns

TRACK_IDS = st.text('"\\,[]{}\n\0é🎵a', min_size=1)
ITEMS = st.tuples(TRACK_IDS, st.floats(), st.integers(1, 5_000))


@given(st.lists(st.lists(ITEMS, max_size=4), min_size=1, max_size=4))
def test_encoded_items_are_the_json_of_the_dictionaries(lists):
    ids, scores, ranks = ([item[n] for items in lists for item in items] for n in range(3))
    bounds = compute_bounds(map(len, lists))
    columns = ItemColumns(bounds, ids, np.array(scores, np.float64), np.array(ranks, np.int64))
    expected = [orjson.dumps(columns.build_items(i)) for i in range(len(lists))]
    assert columns.encode_items() == expected
