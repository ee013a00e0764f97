"""The contract of every registered scorer."""

from typing import get_args

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ranked import DAY, RankingHarness, build_request, build_session

from daypart.ranking.scorers.base import ScoringInputs
from daypart.ranking.scorers.registry import SCORERS
from daypart.ranking.weights import load_shipped_weights
from daypart.schemas.messages import ProfileKind, ScorerName

VECTORS = dict(zip("abcdef", np.random.default_rng(0).random((6, 3)), strict=True))
EVENTS = build_session("abcg", DAY) + build_session("ab", skipped="b")
requests = st.builds(
    build_request,
    st.lists(st.sampled_from("abcdefgh"), unique=True),
    user=st.sampled_from(["ann", "new"]),
)


@pytest.fixture(scope="module", params=SCORERS)
def build_scorer(request):
    world = RankingHarness(EVENTS, VECTORS, repeat_share=0.5)
    return lambda *messages: SCORERS[request.param](
        ScoringInputs(*world.build_inputs(*messages), load_shipped_weights(), world.spec.settings)
    )


def test_every_scorer_name_is_registered():
    assert set(SCORERS) == set(get_args(ScorerName))


@settings(max_examples=30)
@given(messages=st.lists(requests, max_size=3))
def test_scores_are_finite_and_independent_of_the_batch(build_scorer, messages):
    scores = build_scorer(*messages).scores
    assert len(scores) == sum(len(message["candidates"]) for message in messages)
    assert np.isfinite(scores).all()
    assert scores.tolist() == [score for m in messages for score in build_scorer(m).scores]


@settings(max_examples=30)
@given(message=requests)
def test_contributions_sum_to_the_scores(build_scorer, message):
    scorer = build_scorer(build_request("ha"), message)
    names, terms = scorer.compute_contributions(1)
    assert terms.shape == (len(message["candidates"]), len(set(names)))
    np.testing.assert_allclose(terms.sum(axis=1), scorer.scores[2:], rtol=0, atol=1e-12)


@pytest.mark.parametrize("user", ["ann", "new"])
def test_the_centroid_is_nan_exactly_when_no_profile_was_used(build_scorer, user):
    scorer = build_scorer(build_request("abc", user=user))
    assert scorer.get_profile_kind(0) in get_args(ProfileKind)
    assert np.isnan(scorer.get_centroid(0)).tolist() == [scorer.get_profile_kind(0) == "none"] * 3
