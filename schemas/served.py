"""The message of the served log."""

from pydantic import TypeAdapter
from typing_extensions import TypedDict

from daypart.schemas.messages import Recommendation, ScorerName

LOGGED_TRACK_COUNT = 50


class ServedList(TypedDict):
    """A request, and how it was served. `track_ids` are the first 50 of the response, in order.

    `timestamp` is the response's. `experiment` is null unless the list has an `arm`.
    """

    request: Recommendation
    timestamp: str
    track_ids: list[str]
    experiment: str | None
    arm: str | None
    scorer: ScorerName
    weights_version: str | None
    holdout: bool
    degraded: bool


SERVED_LIST = TypeAdapter(ServedList)
