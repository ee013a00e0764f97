"""Convert raw track features to the scaled vectors that centroids average."""

from collections.abc import Mapping, Sequence
from math import inf, nan
from typing import TypeIs

import numpy as np

from daypart.ranking.arrays import Floats
from daypart.schemas import limits
from daypart.schemas.settings import RankingSettings


class FeatureSet:
    """The configured features. A track with none is a row of NaN."""

    def __init__(self, settings: RankingSettings) -> None:
        self._specs = settings.feature_specs
        self.columns = settings.feature_columns
        self.width = len(self.columns)
        ranges = [spec.range for spec in self._specs for _ in spec.columns]
        scales = [(*span, 0.0, 1.0) if span else (0.0, 1.0, -inf, inf) for span in ranges]
        self._low, high, self._floor, self._ceiling = np.array(scales).reshape(-1, 4).T.copy()
        self._span = high - self._low

    def scale(self, raw: Floats) -> Floats:
        """Scale and clip `[tracks, width]` `raw` values. A row with a missing value is all NaN."""
        scaled = np.clip((raw - self._low) / self._span, self._floor, self._ceiling)
        scaled[~np.isfinite(raw).all(axis=1)] = nan
        return np.ascontiguousarray(scaled)

    def extract_raw(self, mappings: Sequence[Mapping[str, object] | None]) -> Floats:
        """Convert the `features` objects of messages to `[len(mappings), width]` raw values."""
        raw = np.full((len(mappings), self.width), nan)
        for row, features in enumerate(mappings):
            if features and (values := self._extract_values(features)):
                raw[row] = values
        return raw

    def _extract_values(self, features: Mapping[str, object]) -> list[float] | None:
        values: list[float] = []
        for name, size, _ in self._specs:
            value = features.get(name)
            if size is None and _is_number(value):
                values.append(value)
            elif isinstance(value, list) and len(value) == size and all(map(_is_number, value)):
                values += value
            else:
                return None
        return values


def _is_number(value: object) -> TypeIs[float]:
    return type(value) in {float, int} and abs(value) <= limits.FEATURE_MAGNITUDE  # type: ignore[arg-type]
