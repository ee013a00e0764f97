"""Surface validation, experiment assignment and pinned weights."""

from collections import Counter

import pytest
from pydantic import ValidationError
from ranked import RankingHarness, build_request

from daypart.ranking.assignment import assign_arm
from daypart.ranking.weights import build_upstream_weights, load_shipped_weights
from daypart.schemas.experiments import Experiment

PINNED = build_upstream_weights()
EXPERIMENT = {"name": "x", "arms": {"old": {"share": 1, "weights": PINNED.version}}}


def test_an_unknown_surface_is_rejected_with_the_configured_names():
    adapter = RankingHarness(surfaces={"radio": {}}).spec.request_adapter
    assert adapter.validate_python(build_request([], surface="radio"))["surface"] == "radio"
    with pytest.raises(ValidationError, match="the surfaces are discover, radio"):
        adapter.validate_python(build_request([], surface="raido"))


def test_arms_get_their_shares_and_names_give_independent_assignments():
    arms = {"a": {"share": 0.5}, "b": {"share": 0.3}}
    first, second = (Experiment(name=name, arms=arms) for name in "xy")
    counts = Counter((assign_arm(str(u), first), assign_arm(str(u), second)) for u in range(20_000))
    shares = {"a": 0.5, "b": 0.3, None: 0.2}
    assert {pair: count / 20_000 for pair, count in counts.items()} == pytest.approx(
        {(x, y): shares[x] * shares[y] for x in shares for y in shares}, abs=0.01
    )


def test_an_arm_is_reported_only_with_its_own_weights():
    harness, message = RankingHarness(experiment=EXPERIMENT), build_request(["a"])
    response = harness.rerank_one(message, pinned_weights={PINNED.version: PINNED})
    assert (response["arm"], response["weights_version"]) == ("old", PINNED.version)
    response = harness.rerank_one(message)
    assert (response["arm"], response["weights_version"]) == (None, load_shipped_weights().version)


@pytest.mark.parametrize(
    ("holdout", "degraded", "fields"),
    [(1, False, {}), (0, True, {}), (0, False, {"scorer": "blend"}), (0, False, {"surface": "s"})],
)
def test_a_list_whose_scorer_was_chosen_elsewhere_has_no_arm(holdout, degraded, fields):
    surfaces = {"s": {"scorer": "global"}}
    harness = RankingHarness(experiment=EXPERIMENT, holdout=holdout, surfaces=surfaces)
    options = {"degraded": degraded, "pinned_weights": {PINNED.version: PINNED}}
    assert harness.rerank_one(build_request(["a"], **fields), **options)["arm"] is None
