"""Intervals for ratios of per-user totals, and the sample-ratio check.

The user is the unit, since one user's events are not independent. The variance is a jackknife's:
when a few users have most of the events, a bootstrap's or the delta method's is too small.
"""

from collections.abc import Sequence
from math import nan, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtrc, stdtrit

from daypart.batch.reporting import Estimate


class Statistic(NamedTuple):
    """An estimate, with a variance of NaN if it has none."""

    value: float
    variance: float = nan
    degrees_of_freedom: float = nan

    def compute_interval(self, error_rate: float = 0.05) -> Estimate:
        """Return the two-sided Student's t interval that misses with `error_rate`."""
        quantile = float(stdtrit(self.degrees_of_freedom, 1 - error_rate / 2))
        margin = quantile * sqrt(self.variance)
        return Estimate(self.value, self.value - margin, self.value + margin)


def estimate_ratio(numerators: ArrayLike, denominators: ArrayLike) -> Statistic:
    """Estimate the ratio of the sums of two `[users]` arrays."""
    weights = np.asarray(denominators, np.float64)
    values, weights = np.asarray(numerators, np.float64)[weights > 0], weights[weights > 0]
    if len(weights) < 2:
        return Statistic(float(values[0] / weights[0]) if len(weights) else nan)
    ratios_without_user = (values.sum() - values) / (weights.sum() - weights)
    effective_user_count = weights.sum() ** 2 / np.square(weights).sum()  # Kish's
    return Statistic(
        float(values.sum() / weights.sum()),
        float((len(weights) - 1) * ratios_without_user.var()),
        max(float(effective_user_count) - 1, 1),
    )


def subtract_statistics(treatment: Statistic, control: Statistic) -> Statistic:
    """Return the difference of two independent statistics, with Welch's degrees of freedom."""
    variance = treatment.variance + control.variance
    divisor = sum(arm.variance**2 / arm.degrees_of_freedom for arm in (treatment, control))
    return Statistic(
        treatment.value - control.value, variance, variance**2 / divisor if divisor else 1
    )


def compute_sample_ratio_p_value(user_counts: Sequence[int], shares: Sequence[float]) -> float:
    """Return the chi-squared p-value of `user_counts` under `shares`, or NaN if one is NaN."""
    counts, weights = np.array(user_counts, np.float64), np.array(shares, np.float64)
    if np.isnan(weights).any() or np.count_nonzero(weights) < 2 or not counts.any():
        return nan
    if counts[weights == 0].any():
        return 0.0
    counts, expected = counts[weights > 0], counts.sum() * weights[weights > 0] / weights.sum()
    return float(chdtrc(len(counts) - 1, (np.square(counts - expected) / expected).sum()))
