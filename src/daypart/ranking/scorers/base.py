"""The interface that every scorer implements."""

from typing import NamedTuple, Protocol

from daypart.ranking.arrays import Floats
from daypart.ranking.candidates import CandidateBatch
from daypart.ranking.catalog import TrackData
from daypart.ranking.weights import Weights
from daypart.schemas.messages import ProfileKind
from daypart.schemas.settings import RankingSettings


class ScoringInputs(NamedTuple):
    """Everything that a scorer may read."""

    batch: CandidateBatch
    tracks: TrackData  # of `batch.lookup_tracks`
    weights: Weights
    settings: RankingSettings


class Scorer(Protocol):
    """Scores every list of one batch. The constructor takes `ScoringInputs`."""

    scores: Floats  # [candidates]; higher is better, and comparable within one list only
    weights_version: str | None

    def get_profile_kind(self, i: int) -> ProfileKind:
        """Return whose listening determined the order of list `i`."""

    def get_centroid(self, i: int) -> Floats:
        """Return the `[width]` centroid that list `i` was compared with, or NaN."""

    def compute_contributions(self, i: int) -> tuple[list[str], Floats]:
        """Return signal names, and `[candidates of list i, signals]` terms that sum to `scores`."""
