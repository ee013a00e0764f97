"""Profile summaries: what other services read about many users in one call."""

from typing import Annotated, NotRequired

from pydantic import Field, StrictInt, TypeAdapter
from typing_extensions import TypedDict

from daypart.schemas.messages import Id

# show.lua has the same values.
MAX_USERS = 100
MAX_LIMIT = 50
DEFAULT_LIMIT = 10


class SummaryRequest(TypedDict):
    """The users to read. `limit` bounds each list of tracks or artists in a summary."""

    user_ids: Annotated[list[Id], Field(max_length=MAX_USERS, fail_fast=True)]
    limit: NotRequired[Annotated[StrictInt, Field(ge=0, le=MAX_LIMIT)]]


class TrackReference(TypedDict):
    """A track's key in hexadecimal, and those of its IDs and names that the catalogue has."""

    track_key: str
    track_id: NotRequired[str]
    artist_id: NotRequired[str]
    title: NotRequired[str]
    artist_name: NotRequired[str]


class TrackEvent(TrackReference):
    """A track, and the time of its latest play, like or dislike."""

    timestamp_ms: int


class TopArtist(TrackReference):
    """An artist's number of plays, and the latest track among them."""

    plays: int


class TimeOfDaySummary(TypedDict):
    """The plays at one time of day."""

    recent_tracks: list[TrackEvent]
    top_artists: list[TopArtist]


class ConditionVector(TypedDict):
    """The plays in one condition, and their centroid in the order of `features`."""

    plays: int
    vector: list[float]


class ProfileSummary(TypedDict):
    """One user. Tracks are distinct within a list, and newest first."""

    user_id: str
    events: int
    last_seen_ms: int | None
    conditions: dict[str, dict[str, ConditionVector]]
    recent_tracks: list[TrackEvent]
    times_of_day: dict[str, TimeOfDaySummary]
    like_count: int
    likes: list[TrackEvent]
    dislike_count: int
    dislikes: list[TrackEvent]


class ProfileSummaries(TypedDict):
    """The names of a vector's elements, and a summary or null for each requested user."""

    features: list[str]
    profiles: list[ProfileSummary | None]


SUMMARY_REQUEST = TypeAdapter(SummaryRequest)
