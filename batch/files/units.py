"""Detect columns in the wrong unit, which would be clipped to a constant."""

import numpy as np
from numpy.typing import NDArray

from daypart.batch.files.rows import Rows
from daypart.schemas.features import SPOTIFY_RANGES, Feature

# Each feature's unit, and the bounds of its plausible values.
_UNITS = {"tempo": ("beats per minute", 10, 1_000), "loudness": ("decibels", -200, 0)}
_FRACTION_UNIT = ("a fraction from 0 to 1", 0, 2)
_MAX_OUTLIER_FRACTION = 0.4  # of a standardised column, about half is below zero
_MAX_DISTANCE = 2.5  # from the middle of the range, in ranges; catches typos and totals rows
_MIN_DURATION_COUNT = 10


def check_feature(rows: Rows, name: str, feature: Feature, numbers: NDArray[np.float64]) -> None:
    """Reject the column `name`, or single `numbers`, if not in Spotify's unit for `feature`."""
    if feature.range is None or feature.range != SPOTIFY_RANGES.get(feature.name):
        return
    unit, low, high = _UNITS.get(feature.name, _FRACTION_UNIT)
    sample = _take_first_sample(rows, name, numbers)
    outlier_count = np.count_nonzero((sample < low) | (sample > high))
    if outlier_count > len(sample) * _MAX_OUTLIER_FRACTION and outlier_count >= min(len(sample), 3):
        raise rows.report.build_error(
            f"{name} ranges from {sample.min():g} to {sample.max():g}, but should be {unit}. "
            f"Convert it, give its range in DAYPART_FEATURES as {feature.name}:LOW:HIGH, "
            "or give --trust-units"
        )
    if not rows.is_typed and not rows.report.options.trust_units:
        start, end = feature.range
        is_outlier = np.abs(numbers - (start + end) / 2) > (end - start) * _MAX_DISTANCE
        rows.reject_values(
            is_outlier, name, f"is far outside {start:g} to {end:g}; --trust-units clips it"
        )


def check_ms_played(rows: Rows, name: str, numbers: NDArray[np.float64]) -> None:
    """Reject the column `name` if `numbers` are seconds, which would make every play a skip."""
    sample = _take_first_sample(rows, name, numbers)
    if len(sample) >= _MIN_DURATION_COUNT and np.quantile(sample, 0.9) < 1_000:
        raise rows.report.build_error(
            f"{name} is mostly below 1,000, so it looks like seconds and not milliseconds. "
            "Convert it, or give --trust-units"
        )


def _take_first_sample(rows: Rows, name: str, numbers: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the nonzero `numbers` of the first chunk that has any, and none afterwards."""
    report, is_nonzero = rows.report, np.abs(numbers) > 0
    if (
        not report.options.trust_units
        and is_nonzero.any()
        and report.is_first_check(f"unit {name}")
    ):
        return numbers[is_nonzero]
    return numbers[:0]
