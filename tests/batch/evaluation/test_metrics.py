import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daypart.batch.evaluation.metrics import (
    Bootstrap,
    compute_errors,
    compute_graded_ndcg,
    compute_hits,
    compute_list_metrics,
)
from daypart.ranking.arrays import compute_bounds


def compute_metrics(hits, relevant, k):
    metrics = compute_list_metrics(np.array([hits], bool), np.array([relevant]), k)
    return {name: values[0] for name, values in metrics.items()}


@given(
    st.lists(st.lists(st.tuples(st.integers(0, 3), st.booleans()))),
    st.integers(1, 6),
    st.sampled_from([np.float32, np.float64]),
)
def test_hits_match_a_stable_sort(lists, k, dtype):
    flat = np.array([item for items in lists for item in items], dtype).reshape(-1, 2)
    hits = compute_hits(flat[:, 0].copy(), flat[:, 1] > 0, compute_bounds(map(len, lists)), k)
    ordered = [[hit for _, hit in sorted(items, key=lambda item: -item[0])] for items in lists]
    assert hits.tolist() == [(row + [False] * k)[:k] for row in ordered]


def test_list_metrics_match_a_worked_example():
    assert compute_metrics([0, 1, 0, 1, 1], relevant=3, k=4) == pytest.approx(
        {
            "ndcg": (1 / math.log2(3) + 1 / math.log2(5)) / (1 + 1 / math.log2(3) + 1 / 2),
            "map": (1 / 2 + 2 / 4) / 3,
            "precision": 2 / 4,
            "recall": 2 / 3,
            "mrr": 1 / 2,
        }
    )


def test_average_precision_divides_by_k_when_more_are_relevant():
    assert compute_metrics([1, 1], relevant=50, k=2)["map"] == 1


@pytest.mark.parametrize("hits", [[], [0, 0]])
def test_a_list_with_nothing_relevant_scores_zero(hits):
    assert set(compute_metrics(hits, relevant=0, k=10).values()) == {0}


@given(st.lists(st.booleans(), max_size=15), st.integers(0, 5), st.integers(1, 12))
def test_metrics_are_in_the_unit_interval_and_maximal_with_hits_first(hits, unlisted, k):
    relevant = sum(hits) + unlisted
    best = compute_metrics(sorted(hits, reverse=True), relevant, k)
    for name, value in compute_metrics(hits, relevant, k).items():
        assert 0 <= value <= best[name] + 1e-12 <= 1 + 1e-9


@given(st.lists(st.booleans(), min_size=1, max_size=15), st.integers(1, 12))
def test_graded_ndcg_of_binary_gains_is_ndcg(hits, k):
    lists, scores = np.zeros(len(hits), int), -np.arange(len(hits), dtype=float)
    graded = compute_graded_ndcg(lists, np.array(hits, float), scores, k)
    assert graded[0] == pytest.approx(compute_metrics(hits, sum(hits), k)["ndcg"])


def test_tied_predictions_are_independent_of_row_order():
    values = compute_graded_ndcg(np.array([0, 0, 1, 1]), np.array([5.0, 1, 1, 5]), np.zeros(4), 10)
    second = 1 / math.log2(3)
    assert values == pytest.approx([3 * (1 + second) / (5 + second)] * 2)


def test_rating_errors():
    assert compute_errors([1.0, 5.0], [2.0, 2.0]) == {"mae": 2, "rmse": math.sqrt(5)}


@pytest.mark.parametrize("users", [200, 20_000])
def test_interval_width_depends_on_user_count_not_row_count(users):
    values = np.random.default_rng(1).normal(size=users)
    estimate = Bootstrap(np.repeat(np.arange(users), 7)).estimate_mean(np.repeat(values, 7))
    assert estimate.value == pytest.approx(values.mean())
    assert estimate.high - estimate.low == pytest.approx(2 * 1.96 / math.sqrt(users), rel=0.15)


def test_a_paired_ratio_cancels_shared_variance():
    values = np.random.default_rng(1).random(50)
    assert Bootstrap(np.arange(50)).estimate_ratio(2 * values, values) == pytest.approx((2, 2, 2))


def test_too_few_users_give_no_interval():
    assert Bootstrap([0, 0]).estimate_mean([1.0, 3.0]) == pytest.approx(
        (2, np.nan, np.nan), nan_ok=True
    )
    assert np.isnan(Bootstrap([0, 1]).estimate_ratio([1.0, 3.0], [0, 0])).all()
