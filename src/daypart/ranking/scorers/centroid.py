"""The scorers `personal`, `global` and `upstream`."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from daypart.ranking import similarity
from daypart.ranking.arrays import Bools, Floats
from daypart.ranking.context import TIMES_OF_DAY
from daypart.ranking.scorers.base import ScoringInputs
from daypart.ranking.statistics import build_vectors
from daypart.schemas.messages import ProfileKind


class CentroidScorer:
    """Scores each list against the first of `sources` that has a centroid for it.

    A list in which no candidate has features uses the embeddings of fitted weights instead.
    A list with no centroid gets scores that decrease linearly by position.
    """

    weights_version: str | None = None

    def __init__(self, inputs: ScoringInputs, sources: Sequence[ProfileKind]) -> None:
        batch, (features, _), fitted, settings = inputs
        personal_means, self._has_personal = similarity.select_centroids(batch.personal)
        global_means, self._has_global = similarity.select_centroids(batch.global_sums)
        self._has_personal &= "personal" in sources
        self._has_global &= "global" in sources
        self._means = np.where(self._has_personal[:, None], personal_means, global_means)
        self._bounds = bounds = batch.bounds
        self._sim = similarity.compute_similarity(features, bounds, self._means)  # the paper's Sim
        if sources and not fitted.statistics.is_empty:
            for i, (start, end) in enumerate(pairwise(bounds.tolist())):
                if np.isnan(features[start:end, :1]).all():
                    self._use_embeddings(inputs, i, "personal" in sources)

        lengths = bounds[1:] - bounds[:-1]
        self._has_centroid = (self._has_personal | self._has_global).repeat(lengths)
        upstream = np.where(self._has_centroid, batch.upstream, np.nan)
        self._rec = similarity.compute_relevance(upstream, bounds)  # and its Rec
        weights = np.array([message.get("lambda") for message in batch.messages], np.float64)
        weights[np.isnan(weights)] = settings.similarity_weight
        opposite = np.array([bool(message.get("opposite")) for message in batch.messages], bool)
        self._weights = weights.repeat(lengths) * self._has_centroid
        self.scores = self.compute_scores(self._weights, opposite.repeat(lengths))

    def _use_embeddings(self, inputs: ScoringInputs, i: int, is_personal: bool) -> None:
        """Compute list `i`'s Sim to the mean embedding of the plays at its time of day."""
        batch, history, statistics = inputs.batch, inputs.batch.history, inputs.weights.statistics
        if (name := batch.dimensions[i]["time_of_day"]) not in TIMES_OF_DAY:
            return
        time_of_day, events = TIMES_OF_DAY.index(name), slice(*history.bounds[i : i + 2])
        plays = (history.times_of_day[events] == time_of_day) & ~history.skipped[events]
        plays &= is_personal
        vectors = build_vectors(
            statistics, history.tracks[events][plays], history.artists[events][plays]
        )
        vectors = vectors[~np.isnan(vectors[:, 0])]
        centroid = vectors.mean(axis=0) if len(vectors) else statistics.centroids[time_of_day]
        if centroid.any():
            self._has_personal[i], self._has_global[i] = len(vectors) > 0, True
            items = slice(*batch.bounds[i : i + 2])
            artists = inputs.tracks.metadata["artist"][items]
            candidates = build_vectors(statistics, batch.tracks[items], artists).astype(np.float64)
            self._sim[items] = similarity.compute_similarity(
                candidates, np.array([0, len(candidates)]), centroid[None].astype(np.float64)
            )

    def compute_scores(self, weight: float | Floats, opposite: bool | Bools) -> Floats:
        """Return the scores for λ = `weight` and `opposite`, ignoring the messages' own values."""
        weights = np.where(self._has_centroid, weight, 0.0)
        return similarity.combine_scores(self._sim, self._rec, weights, opposite)

    def get_profile_kind(self, i: int) -> ProfileKind:
        return "personal" if self._has_personal[i] else "global" if self._has_global[i] else "none"

    def get_centroid(self, i: int) -> Floats:
        means: Floats = self._means[i]
        return means * np.nan if self.get_profile_kind(i) == "none" else means

    def compute_contributions(self, i: int) -> tuple[list[str], Floats]:
        items = slice(*self._bounds[i : i + 2])
        upstream = (1 - self._weights[items]) * self._rec[items]
        terms = self.scores[items] - upstream, upstream
        return ["similarity", "upstream"], np.column_stack(terms)
