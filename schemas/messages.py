"""The messages. They are TypedDicts because pydantic builds those several times faster."""

from datetime import date, datetime
from typing import Annotated, Any, Literal, NotRequired, TypeVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    FiniteFloat,
    GetPydanticSchema,
    OnErrorOmit,
    StrictBool,
    StrictInt,
    StrictStr,
    StringConstraints,
    TypeAdapter,
    WithJsonSchema,
)
from pydantic_core import SchemaValidator
from typing_extensions import TypedDict

from daypart.schemas import limits
from daypart.schemas.zones import normalize_zone_name


def _format_integer_id(number: int) -> str:
    if len(text := str(number)) > limits.ID_LENGTH:
        raise ValueError(f"more than {limits.ID_LENGTH} digits")
    return text


def _normalize_release_date(value: object) -> str:
    """Return an ISO date. A year, or a year and month, means its first day."""
    try:
        return date.fromisoformat(f"{value}-01-01"[:10]).isoformat() if value else ""
    except ValueError:
        raise ValueError("not a date like 2024-03-05, 2024-03 or 2024") from None


_T = TypeVar("_T")
_FirstMatch = Annotated[_T, Field(union_mode="left_to_right")]
_Text = Annotated[str, StringConstraints(max_length=limits.ID_LENGTH)]
_Digits = Annotated[StrictInt, AfterValidator(_format_integer_id)]
_Feature = Annotated[FiniteFloat, Field(ge=-limits.FEATURE_MAGNITUDE, le=limits.FEATURE_MAGNITUDE)]

Id = Annotated[
    str,
    # Typed as str, because validation converts an integer to its digits.
    GetPydanticSchema(
        lambda _, handler: handler(
            _FirstMatch[Annotated[_Text, StringConstraints(min_length=1)] | _Digits]
        )
    ),
]
Timestamp = Annotated[
    datetime,
    GetPydanticSchema(
        lambda _, handler: handler(
            _FirstMatch[datetime | Annotated[StrictStr, AfterValidator(datetime.fromisoformat)]]
        )
    ),
    WithJsonSchema(
        {
            "type": ["string", "number"],
            "description": "ISO 8601, or epoch seconds or milliseconds. With no offset it is UTC.",
        }
    ),
]
TimeZone = Annotated[_Text, AfterValidator(normalize_zone_name)]
_ContextValue = _FirstMatch[_Text | StrictBool | StrictInt | FiniteFloat] | None
Context = Annotated[dict[_Text, _ContextValue], Field(max_length=limits.CONTEXT_ENTRIES)]
# An odd entry is left out, since it must not cost the event.
_EventContext = dict[OnErrorOmit[_Text], OnErrorOmit[_ContextValue]]
_ReleaseDate = Annotated[str, BeforeValidator(_normalize_release_date)]
# Strings are accepted and ignored, so that a whole audio-features object can be passed.
Features = dict[str, _FirstMatch[_Feature | list[_Feature] | str] | None]
ScorerName = Literal["blend", "personal", "global", "upstream"]
ProfileKind = Literal["personal", "global", "none"]
FilterName = Literal["exclude", "explicit", "explicit_unknown", "only_unheard"]
EventType = Literal[
    "play", "skip", "like", "unlike", "dislike", "undislike", "playlist_add", "impression"
]
_OptionalId = _FirstMatch[Id | Literal[""]] | None


class ListeningEvent(TypedDict):
    """A play, a skip or feedback. Its identity is `event_id`, or else user, track and timestamp."""

    user_id: Id
    track_id: Id
    timestamp: Timestamp
    type: NotRequired[EventType | None]
    event_id: NotRequired[_OptionalId]
    request_id: NotRequired[_OptionalId]
    time_zone: NotRequired[TimeZone | None]
    ms_played: NotRequired[Annotated[FiniteFloat, Field(ge=0)] | None]
    context: NotRequired[_EventContext | None]
    features: NotRequired[Features | None]


class CatalogTrack(TypedDict, extra_items=Any):  # type: ignore[call-arg]
    """A track of the catalogue. Features are top-level fields, or members of `features`."""

    track_id: Id
    artist_id: NotRequired[_OptionalId]
    album_id: NotRequired[_OptionalId]
    genres: NotRequired[list[Id] | None]
    explicit: NotRequired[bool | None]
    release_date: NotRequired[_ReleaseDate | None]
    duration_ms: NotRequired[Annotated[FiniteFloat, Field(ge=0)] | None]
    title: NotRequired[str | None]
    artist_name: NotRequired[str | None]
    features: NotRequired[Features | None]


class Candidate(TypedDict):
    """A track that the upstream recommender proposes. `pin` is the rank that it must get."""

    track_id: Id
    score: NotRequired[FiniteFloat | None]
    pin: NotRequired[Annotated[StrictInt, Field(ge=1, le=limits.CANDIDATES)] | None]


Recommendation = TypedDict(
    "Recommendation",
    {
        "request_id": Id,
        "user_id": Id,
        "candidates": Annotated[
            list[Candidate], Field(max_length=limits.CANDIDATES, fail_fast=True)
        ],
        "timestamp": NotRequired[Timestamp | None],
        "time_zone": NotRequired[TimeZone | None],
        "context": NotRequired[Context | None],
        "surface": NotRequired[_Text | None],
        "exclude": NotRequired[
            Annotated[list[Id], Field(max_length=limits.EXCLUDED_TRACKS, fail_fast=True)] | None
        ],
        "scorer": NotRequired[ScorerName | None],
        "lambda": NotRequired[Annotated[FiniteFloat, Field(ge=0, le=1)] | None],
        "opposite": NotRequired[bool | None],
        "limit": NotRequired[Annotated[int, Field(ge=0)] | None],
        "explain": NotRequired[bool | None],
    },
)
Recommendation.__doc__ = "A list to re-rank, best first. A missing `timestamp` means now."


class Explanation(TypedDict):
    """The breakdown of an item's score. The contributions sum to it."""

    contributions: dict[str, float]
    closest_features: list[str]


class RankedItem(TypedDict):
    """A re-ranked candidate. `original_rank` counts from 1."""

    track_id: str
    score: float
    original_rank: int
    explanation: NotRequired[Explanation]


class DroppedItem(TypedDict):
    """A candidate that `rule` removed from the list."""

    track_id: str
    original_rank: int
    rule: FilterName


class RerankedList(TypedDict):
    """The response to a recommendation message, best first.

    `timestamp` is the request's, or else the time of ranking, in ISO 8601 and UTC.
    """

    request_id: str
    user_id: str
    timestamp: str
    surface: str | None
    arm: str | None
    context: dict[str, str]
    scorer: ScorerName
    profile: ProfileKind
    items: list[RankedItem]
    weights_version: str | None
    holdout: bool
    degraded: bool
    dropped: NotRequired[list[DroppedItem]]


class DeadLetter(TypedDict):
    """A rejected message: its original bytes, its origin, and the reason."""

    reason: str
    topic: str
    topic_id: str
    partition: int
    offset: int
    timestamp_ms: int
    key_base64: str | None
    value_base64: str | None


class ConditionProfile(TypedDict):
    """The plays in one condition, and their mean features."""

    plays: int
    centroid: dict[str, float]


class Profile(TypedDict):
    """A listener's centroids by context and condition. `events` includes skips."""

    user_id: str
    events: int
    conditions: dict[str, dict[str, ConditionProfile]]


def build_adapter[T](message_type: type[T]) -> TypeAdapter[T]:
    """Build a validator of `message_type` that caches JSON keys, and no values."""
    adapter = TypeAdapter(message_type)
    # IDs overflow pydantic's string cache, which then takes a third of the validation time.
    adapter.validator = SchemaValidator(adapter.core_schema, {"cache_strings": "keys"})
    return adapter


EVENT = build_adapter(ListeningEvent)
RECOMMENDATION = build_adapter(Recommendation)
CATALOG_TRACK = TypeAdapter(CatalogTrack)
