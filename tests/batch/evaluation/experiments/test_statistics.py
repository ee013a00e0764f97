"""The intervals' error rates, on synthetic users whose activity is very unequal."""

import math

import numpy as np
import pytest
from scipy.stats import chisquare

from daypart.batch.evaluation.experiments.statistics import (
    compute_sample_ratio_p_value,
    estimate_ratio,
    subtract_statistics,
)

RUN_COUNT, USERS_PER_ARM = 1_000, 500


def simulate_arm(rng, effect, is_rate):
    """The busiest 1% of users have about a fifth of the lists. Each user has their own rate."""
    list_counts = np.ceil(rng.lognormal(1.5, 1.5, USERS_PER_ARM)).astype(int)
    play_counts = rng.binomial(list_counts, 0.8 * rng.beta(2, 3, USERS_PER_ARM) + effect)
    return estimate_ratio(play_counts, list_counts if is_rate else np.ones(USERS_PER_ARM))


def measure_coverage(effect, true_difference, is_rate):
    rng = np.random.default_rng(0)
    intervals = [
        subtract_statistics(
            simulate_arm(rng, effect, is_rate), simulate_arm(rng, 0, is_rate)
        ).compute_interval()
        for _ in range(RUN_COUNT)
    ]
    coverage = np.mean([low <= true_difference <= high for _, low, high in intervals])
    print(f"effect {effect}, rate {is_rate}: coverage {coverage:.1%}")
    return coverage


@pytest.mark.parametrize("is_rate", [True, False], ids=["rate", "total per user"])
def test_a_a_experiments_have_3_to_7_percent_false_positives(is_rate):
    assert 0.03 <= 1 - measure_coverage(0, 0, is_rate) <= 0.07


@pytest.mark.parametrize("is_rate", [True, False], ids=["rate", "total per user"])
def test_the_interval_covers_a_planted_effect(is_rate):
    mean_list_count = np.ceil(np.random.default_rng(1).lognormal(1.5, 1.5, 2_000_000)).mean()
    assert measure_coverage(0.05, 0.05 * (1 if is_rate else mean_list_count), is_rate) >= 0.93


def test_the_sample_ratio_check_is_a_chi_squared_test_of_relative_shares():
    expected = chisquare([130, 270], [100, 300]).pvalue
    assert compute_sample_ratio_p_value([130, 270], [0.1, 0.3]) == pytest.approx(expected)
    assert math.isnan(compute_sample_ratio_p_value([130, 270], [0.5, math.nan]))


@pytest.mark.parametrize("denominators", [[], [0, 0], [0, 2]])
def test_fewer_than_two_users_give_no_interval(denominators):
    assert math.isnan(estimate_ratio(denominators, denominators).compute_interval().low)
