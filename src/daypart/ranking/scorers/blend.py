"""The `blend` scorer."""

import numpy as np

from daypart.ranking.arrays import Floats
from daypart.ranking.scorers.base import ScoringInputs
from daypart.ranking.signals.compute import LINEAR_NAMES, SIGNAL_NAMES, compute_signals
from daypart.ranking.signals.sound import compute_shrunk_centroids
from daypart.schemas.messages import ProfileKind


class BlendScorer:
    """A `Scorer` that runs the network on every signal."""

    def __init__(self, inputs: ScoringInputs) -> None:
        batch, tracks, weights, _ = inputs
        self.weights_version: str | None = weights.version
        self._batch, self._network = batch, weights.network
        self._signals = compute_signals(weights.build_signal_inputs(batch, tracks))
        self.scores = self._network.compute_scores(self._signals)

    def get_profile_kind(self, i: int) -> ProfileKind:
        history, feedback = self._batch.history.bounds, self._batch.feedback.bounds
        has_events = history[i] < history[i + 1] or feedback[i] < feedback[i + 1]
        return "personal" if has_events else "none"

    def get_centroid(self, i: int) -> Floats:
        centroid: Floats = compute_shrunk_centroids(self._batch, slice(i, i + 1))[0]
        return centroid if self.get_profile_kind(i) == "personal" else centroid * np.nan

    def compute_contributions(self, i: int) -> tuple[list[str], Floats]:
        items = slice(*self._batch.bounds[i : i + 2])
        terms = self._network.compute_contributions(self._signals, i)
        # The network is float32. Its rounding error is added to each item's largest term.
        terms[np.arange(len(terms)), np.abs(terms).argmax(axis=1)] += self.scores[
            items
        ] - terms.sum(1)
        return [*LINEAR_NAMES, *SIGNAL_NAMES], terms
