"""Map another service's records to Daypart's messages.

File readers apply the same names (`field_names`), conversions (`field_values`) and event types to
whole columns, so that a record means the same in a file and on a topic.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, get_args

from daypart.schemas import field_values, limits
from daypart.schemas.field_names import (
    find_joined_names,
    find_name,
    flatten_record,
    list_group_names,
)
from daypart.schemas.messages import CatalogTrack, EventType, ListeningEvent, Recommendation

if TYPE_CHECKING:
    from daypart.schemas.settings import RankingSettings

type Record = dict[str, Any]
MessageKind = Literal["events", "catalog", "recommendations"]
IGNORE = "ignore"
EVENT_TYPES: tuple[str, ...] = get_args(EventType)
TRACK_ID_ALIASES = ("id", "uri", "spotify_id", "spotify_uri")  # in a catalogue or a candidate
_DEFAULT_TYPES = {"audio_features": "play"}  # in plays joined with Spotify's audio features
FIELDS: dict[str, tuple[str, ...]] = {
    "events": tuple(ListeningEvent.__annotations__),
    "catalog": (*CatalogTrack.__annotations__, "album_name"),
    "recommendations": tuple(Recommendation.__annotations__),
    "candidate": ("track_id", "score", "pin"),
}


class TypeMap:
    """Maps a service's event types, in any letter case, to `EventType` or `IGNORE`."""

    def __init__(self, types: Mapping[str, str]) -> None:
        mapped_types = {key.strip().casefold(): value.casefold() for key, value in types.items()}
        self._types = _DEFAULT_TYPES | mapped_types
        if unknown := sorted(set(self._types.values()) - {*EVENT_TYPES, IGNORE}):
            raise ValueError(f"{unknown[0]!r} is not one of: {', '.join(EVENT_TYPES)}, {IGNORE}")

    def map_type(self, value: object) -> str:
        """Return the mapped type of `value`, or else `value` in lower case."""
        text = str(value).strip().casefold()
        return self._types.get(text, text)


class _Step(NamedTuple):
    """Copies the value at `source`, or the values at several, to a field or a group's member."""

    group: str
    field: str
    source: str | list[str]
    convert: Callable[[Any], Any] | None = None


class FieldMapping:
    """Maps records to messages of `kind`, which remain to be validated.

    `fields` maps a field, `context.NAME`, `features.NAME` or `candidates.track_id` to a path such
    as `user.id`, or to a join such as `artist+title`. Other fields are found by their aliases, as
    are the dimensions and features of `settings`. Raises ValueError for an invalid `types`.
    """

    def __init__(
        self,
        kind: MessageKind | Literal["candidate"],
        fields: Mapping[str, str] | None = None,
        types: Mapping[str, str] | None = None,
        settings: RankingSettings | None = None,
    ) -> None:
        self._kind, self._settings = kind, settings
        self._fields = normalize_fields(fields or {})
        self._types = TypeMap(types or {})
        self._group_names = list_group_names(self._fields)
        self._get_steps = lru_cache(maxsize=256)(self._build_steps)  # by a record's paths
        if kind == "recommendations":
            self._candidates = FieldMapping("candidate", _select_group(self._fields, "candidates"))

    def map_record(self, record: Mapping[str, Any]) -> Record | None:
        """Return the message for `record`, or None if its type is ignored.

        Raises ValueError if two of the record's paths match one field.
        """
        flat = flatten_record(record, self._group_names)
        message: Record = {}
        for group, field, source, convert in self._get_steps(tuple(flat)):
            value = flat[source] if isinstance(source, str) else [flat[name] for name in source]
            if value is None or (convert and (value := convert(value)) is None):
                continue
            if not group:
                message[field] = value
            elif isinstance(members := message.get(group, {}), dict) and field not in members:
                message[group] = members | {field: value}
        if self._kind == "catalog":
            _fill_ids_from_names(message)
        return None if message.get("type") == IGNORE else message

    def map_candidates(self, candidates: object) -> object:
        """Map a request's `candidates`, which are track IDs or objects."""
        if not isinstance(candidates, list):
            return candidates
        is_native = not self._candidates._fields
        return [
            {"track_id": item}
            if not isinstance(item, dict)
            else item
            if is_native and "track_id" in item
            else self._candidates.map_record(item)
            for item in candidates
        ]

    def _build_steps(self, names: tuple[str, ...]) -> list[_Step]:
        steps = []
        for field in FIELDS[self._kind]:
            aliases = self._get_extra_aliases(field)
            if parts := find_joined_names(names, self._fields, field, *aliases):
                steps.append(_Step("", field, parts, partial(field_values.join_values, field)))
            elif name := find_name(names, self._fields, field, *aliases):
                steps.append(_Step("", field, name, self._get_converter(field, name)))
        for group, member, columns in self._list_members():
            if name := self._find_member(names, group, member):
                steps.append(_Step(group, member, name))
            elif columns and all(sources := [self._find_member(names, group, c) for c in columns]):
                steps.append(_Step(group, member, sources, _drop_partial_vector))
        return steps

    def _get_extra_aliases(self, field: str) -> tuple[str, ...]:
        if field == "track_id" and self._kind != "events":
            return TRACK_ID_ALIASES
        return ("date",) if field == "timestamp" else ()

    def _list_members(self) -> list[tuple[str, str, list[str]]]:
        """List the group and the name of each dimension and feature, with a vector's columns."""
        members: list[tuple[str, str, list[str]]] = [
            (group, member, [])
            for group in ("context", "features")
            for member in _select_group(self._fields, group)
        ]
        if settings := self._settings:
            members += [("context", name, []) for name in ("time_of_day", *settings.dimensions)]
            members += [
                ("features", feature.name, feature.columns if feature.size else [])
                for feature in settings.feature_specs
            ]
        return [member for member in members if member[0] in FIELDS[self._kind]]

    def _find_member(self, names: tuple[str, ...], group: str, member: str) -> str:
        qualified_name = find_name(names, self._fields, f"{group}.{member}")
        return qualified_name or find_name(names, self._fields, member) or ""

    def _get_converter(self, field: str, name: str) -> Callable[[Any], Any] | None:
        match field:
            case "type":
                return lambda value: self._types.map_type(value) or None
            case "track_id" if field_values.is_uri_name(name):
                return field_values.extract_track_id
            case "time_zone":
                return partial(field_values.convert_offset, name=name)
            case "artist_name":
                return partial(field_values.extract_main_artist, name=name)
            case "candidates":
                return self.map_candidates
        return _CONVERTERS.get(field)


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "title": field_values.compose_accents,
    "genres": field_values.split_list,
    "explicit": field_values.parse_boolean,
}


def normalize_fields(fields: Mapping[str, str]) -> dict[str, str]:
    """Return `fields` with `item_id`, the name that ratings use, as `track_id`."""
    return {"track_id" if field == "item_id" else field: name for field, name in fields.items()}


def _select_group(fields: Mapping[str, str], group: str) -> dict[str, str]:
    prefix = f"{group}."
    return {k.removeprefix(prefix): name for k, name in fields.items() if k.startswith(prefix)}


def _drop_partial_vector(vector: list[Any]) -> list[Any] | None:
    return None if None in vector else vector


def _fill_ids_from_names(track: Record) -> None:
    """Use names for missing IDs. An album's includes its artist, since many share a title."""
    if track.get("artist_id") in (None, "") and track.get("artist_name"):
        track["artist_id"] = track["artist_name"][: limits.ID_LENGTH]
    if (album := track.pop("album_name", None)) and track.get("album_id") in (None, ""):
        artist = track.get("artist_id")
        parts = [album] if artist in (None, "") else [artist, album]
        track["album_id"] = field_values.join_values("album_id", parts)
