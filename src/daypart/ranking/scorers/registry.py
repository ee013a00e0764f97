"""The scorers, by the name that requests and `DAYPART_SCORER` use."""

from collections.abc import Callable
from functools import partial

from daypart.ranking.scorers.base import Scorer, ScoringInputs
from daypart.ranking.scorers.blend import BlendScorer
from daypart.ranking.scorers.centroid import CentroidScorer
from daypart.schemas.messages import ScorerName

SCORERS: dict[ScorerName, Callable[[ScoringInputs], Scorer]] = {
    "blend": BlendScorer,
    "personal": partial(CentroidScorer, sources=("personal", "global")),
    "global": partial(CentroidScorer, sources=("global",)),
    "upstream": partial(CentroidScorer, sources=()),
}
