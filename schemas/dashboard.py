"""The response types of the dashboard's routes."""

from typing_extensions import TypedDict

from daypart.schemas.messages import ConditionProfile, Recommendation, RerankedList, ScorerName


class GlobalProfile(TypedDict):
    """The centroids of all listeners' plays, by context and condition."""

    conditions: dict[str, dict[str, ConditionProfile]]


class AgentStatus(TypedDict):
    """One agent's state. `waiting` names the service that blocks it, and the cause."""

    lag: int
    dead_letters: int
    waiting: str | None
    stalled: bool


class ArmStatus(TypedDict):
    """An arm's share of the users, and its scorer and weights if it sets them."""

    share: float
    scorer: ScorerName | None
    weights: str | None


class ExperimentStatus(TypedDict):
    """The running experiment."""

    name: str
    arms: dict[str, ArmStatus]


class Ranking(TypedDict):
    """The settings that affect a response. `features` is the width of a track's vector."""

    features: int
    dimensions: list[str]
    scorer: ScorerName
    similarity_weight: float
    weights_version: str
    surfaces: list[str]
    holdout: float
    experiment: ExperimentStatus | None


class Status(TypedDict):
    """One worker's metrics. Counters start at zero when it starts."""

    started_ms: int
    uptime_seconds: float
    ready: bool
    redis_up: bool
    shards: int
    recovering_shards: int
    lost_offsets: int
    events: int
    events_ignored: int
    unknown_tracks: int
    requests: int
    degraded: int
    agents: dict[str, AgentStatus]
    ranking: Ranking


class Preview(TypedDict):
    """A response with explanations, and the user's local time for which it was ranked.

    `tracks` has the IDs and names of the candidates that the catalogue holds, by track ID. It is
    null if the catalogue can't be read.
    """

    local_time: str
    time_zone: str
    answer: RerankedList
    tracks: dict[str, dict[str, str]] | None


class Samples(TypedDict):
    """Example requests, their description, and track labels. Empty outside the demo."""

    description: str
    lists: list[Recommendation]
    labels: dict[str, str]
