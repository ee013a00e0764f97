"""The contract of every registered rule."""

from typing import get_args

import numpy as np
import pytest
from catalog_harness import CATALOG, CatalogHarness
from hypothesis import given, settings
from hypothesis import strategies as st
from ranked import DAY, build_request, build_session

from daypart.ranking.rules.base import RuleInputs
from daypart.ranking.rules.registry import DEMOTIONS, FILTERS
from daypart.ranking.rules.rule_set import NO_RULES, RuleSet
from daypart.schemas.messages import FilterName

RULES = FILTERS | DEMOTIONS
ALL_RULES = RuleSet(1_800, demote_dislikes=True, exclude_explicit=True, only_unheard=True)
TRACKS = ["a0", "a1", "a2", "b0", "c0", "unknown"]
EVENTS = [*build_session(["a0"], DAY), *build_session(["a1"])]
EVENTS += [build_session(["a2"])[0] | {"type": "dislike"}]
lists = st.tuples(
    st.builds(
        build_request,
        st.lists(st.sampled_from(TRACKS)),
        user=st.sampled_from(["ann", "new"]),
        exclude=st.lists(st.sampled_from(TRACKS), max_size=1),
    ),
    st.sampled_from([NO_RULES, ALL_RULES]),
)


@pytest.fixture(scope="module", params=RULES)
def match_lists(request):
    catalog = [track | {"explicit": track["artist_id"] == "b"} for track in CATALOG]
    harness = CatalogHarness(EVENTS, catalog)

    def match(*pairs):
        messages, rule_sets = zip(*pairs, strict=True)
        batch, tracks = harness.build_inputs(*messages)
        mask = RULES[request.param](RuleInputs(batch, tracks.metadata, rule_sets))
        if mask is None:
            return [False] * len(batch.tracks)
        assert (mask.dtype, mask.shape) == (np.bool_, batch.tracks.shape)
        return mask.tolist()

    return match


def test_every_filter_name_is_registered():
    assert tuple(FILTERS) == get_args(FilterName)


def test_a_rule_matches_some_candidates_and_only_if_it_is_on(match_lists):
    assert set(match_lists((build_request(TRACKS, exclude=["c0"]), ALL_RULES))) == {False, True}
    assert not any(match_lists((build_request(TRACKS), NO_RULES)))


@settings(max_examples=30)
@given(pairs=st.lists(lists, min_size=1, max_size=3))
def test_a_match_is_independent_of_the_batch(match_lists, pairs):
    assert match_lists(*pairs) == [flag for pair in pairs for flag in match_lists(pair)]
