"""The paper's scorers, the choice of scorer, and the holdout."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import check_list, compute_paper_scores
from ranked import DAY, HOUR, RankingHarness, build_request, build_session, get_track_order

from daypart.ranking.assignment import is_held_out
from daypart.ranking.scorers.base import ScoringInputs
from daypart.ranking.scorers.centroid import CentroidScorer
from daypart.ranking.weights import load_shipped_weights
from daypart.schemas.settings import RankingSettings

VECTORS = {"calm": [0.1, 0.2], "mild": [0.5, 0.5], "loud": [0.9, 0.8], "odd": [0.9, 0.1]}
EVENTS = [
    *build_session(["loud", "odd"], DAY, skipped={"odd"}),
    *build_session(["calm"], 7 * HOUR),
    *build_session(["mild"], DAY, user="bob"),
]
TRACKS = ["mild", "calm", "loud"]


@given(
    tracks=st.permutations([*VECTORS, "unknown"]),
    scores=st.lists(st.none() | st.integers(-3, 3), min_size=5, max_size=5),
    weight=st.floats(0, 1),
    opposite=st.booleans(),
    scorer=st.sampled_from(["personal", "global"]),
)
def test_scores_follow_the_rules(tracks, scores, weight, opposite, scorer):
    fields = {"scorer": scorer, "lambda": weight, "opposite": opposite, "explain": True}
    message = build_request(tracks, scores, **fields)
    response = RankingHarness(EVENTS, VECTORS).rerank_one(message)
    centroid = VECTORS["loud"] if scorer == "personal" else [0.7, 0.65]
    check_list(
        response, compute_paper_scores(message["candidates"], centroid, VECTORS, weight, opposite)
    )
    assert (response["profile"], response["weights_version"]) == (scorer, None)
    for item in response["items"]:
        assert sum(item["explanation"]["contributions"].values()) == pytest.approx(item["score"])


def test_personal_falls_back_to_global_and_then_to_the_upstream_order():
    world = RankingHarness(EVENTS, VECTORS)
    unknown_user = world.rerank_one(build_request(["calm", "mild"], user="eve", **{"lambda": 1}))
    assert (unknown_user["profile"], get_track_order(unknown_user)) == ("global", ["mild", "calm"])
    evening = {"context": {"time_of_day": "evening"}, "lambda": 1}
    no_centroid = world.rerank_one(build_request(TRACKS, [1, 2, 3], **evening))
    assert (no_centroid["profile"], get_track_order(no_centroid)) == ("none", TRACKS)


def test_compute_scores_matches_a_message_with_the_same_lambda():
    world = RankingHarness(EVENTS, VECTORS)
    inputs = ScoringInputs(
        *world.build_inputs(build_request(TRACKS)), load_shipped_weights(), RankingSettings()
    )
    grid = CentroidScorer(inputs, ["personal"]).compute_scores(0.8, True)
    response = world.rerank_one(build_request(TRACKS, opposite=True, **{"lambda": 0.8}))
    assert sorted(grid, reverse=True) == [item["score"] for item in response["items"]]


def test_each_message_of_a_batch_gets_its_own_scorer():
    world = RankingHarness(EVENTS, VECTORS)
    messages = [
        build_request(TRACKS),
        build_request(TRACKS, opposite=False),
        build_request([]),
        build_request(TRACKS, [1, 2, 3], scorer="upstream", limit=2),
        build_request(TRACKS, scorer="blend", **{"lambda": 1}),
    ]
    responses = world.rerank_batch(*messages)
    assert [a["scorer"] for a in responses] == ["blend", "personal", "blend", "upstream", "blend"]
    assert responses == [world.rerank_one(message) for message in messages]
    assert responses[0]["weights_version"] == load_shipped_weights().version
    assert get_track_order(responses[3]) == TRACKS[:2]
    assert world.rerank_batch() == []


def test_a_duplicate_candidate_keeps_its_first_rank():
    response = RankingHarness().rerank_one(build_request(["a", "b", "a", "c"]))
    assert [item["original_rank"] for item in response["items"]] == [1, 2, 4]


@pytest.mark.parametrize(("holdout", "degraded"), [(True, False), (False, True)])
def test_held_out_and_degraded_lists_keep_their_order(holdout, degraded):
    world = RankingHarness(EVENTS, VECTORS, holdout=float(holdout))
    response = world.rerank_one(
        build_request(TRACKS, scorer="personal", **{"lambda": 1}), degraded=degraded
    )
    assert get_track_order(response) == TRACKS
    flags = response["scorer"], response["holdout"], response["degraded"]
    assert flags == ("upstream", holdout, degraded)


def test_the_holdout_has_its_share_and_only_grows():
    small_holdout, large_holdout = (
        {u for u in range(10_000) if is_held_out(str(u), s)} for s in (0.1, 0.3)
    )
    assert 900 < len(small_holdout) < 1_100
    assert small_holdout < large_holdout


@pytest.mark.parametrize("scorer", ["personal", "blend"])
def test_the_closest_features_are_closer_than_the_list_mean(scorer):
    world = RankingHarness(build_session(["loud"], DAY), VECTORS | {"sunny": [0.1, 0.8]})
    response = world.rerank_one(
        build_request(["odd", "sunny", "calm", "unknown"], scorer=scorer, explain=True)
    )
    closest = {i["track_id"]: i["explanation"]["closest_features"] for i in response["items"]}
    assert (closest["odd"][0], closest["sunny"][0], closest["unknown"]) == ("f0", "f1", [])
