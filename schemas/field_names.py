"""Find the column of a file, or the path in a record, that holds each field of a message.

`names` are a file's columns or a flattened record's keys. `fields` is the user's explicit mapping
from a field to a name, which takes precedence. An empty name means that the field is absent.
"""

import re
import unicodedata
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

ALIASES = {  # in order of precedence; `user.id` matches `user_id`, since punctuation is ignored
    "user_id": ("user", "uid", "listener_id", "listener", "username"),
    "track_id": (
        *("item_id", "song_id", "movie_id", "track_uri", "spotify_track_uri"),
        *("item", "track", "song"),
    ),
    "timestamp": (
        *("ts", "played_at", "listened_at", "datetime", "event_time", "created_at"),
        *("uts", "date.uts", "utc_time", "unix_timestamp", "scrobbled_at", "scrobble_time"),
    ),
    "time_zone": ("tz", "utc_offset", "utc_offset_seconds", "utc_offset_in_seconds"),
    "ms_played": ("played_ms", "play_duration_ms", "play_duration_milliseconds"),
    "type": ("event_type", "action"),
    "title": (
        *("track_name", "track_title", "song_name", "song_title", "track_metadata.track_name"),
        *("master_metadata_track_name", "recording_name", "track", "song", "name"),
    ),
    "artist_name": (
        *("artist.#text", "artist", "track_metadata.artist_name"),
        *("master_metadata_album_artist_name", "artists.0.name", "track.artists.0.name", "artists"),
    ),
    "album_name": (
        *("album.#text", "album_title", "album", "release_name", "track_metadata.release_name"),
        *("master_metadata_album_album_name", "track.album.name"),
    ),
    "genres": ("genre", "artist_genres", "track_genre"),
    "explicit": ("is_explicit", "track.explicit"),
    "release_date": ("album_release_date", "track.album.release_date", "release_year"),
    "duration_ms": (
        *("track_duration_ms", "media_duration_in_milliseconds"),
        "track_metadata.additional_info.duration_ms",
    ),
    "rating": ("ratings", "stars", "score"),
    "count": ("plays", "play_count", "listen_count", "listens", "cnt", "weight"),
    "rank": ("position",),
}
_TITLE_ALIASES = {"track", "song"}  # of `track_id`; beside an artist's name they hold titles
_GROUP_FIELDS = ("context", "features", "candidates")
# RecBole's type, as in `user_id:token`, and lastfmstats.com's user, as in `Date#ada`.
_ANNOTATION = re.compile(r":(token|float)(_seq)?$|(?<=^Date)#.*")


class AmbiguousNameError(ValueError):
    """Two names match one field."""


@lru_cache(maxsize=16_384)
def normalize_name(name: str) -> str:
    """Remove case, punctuation, a type suffix and a unit in parentheses from `name`."""
    text = _ANNOTATION.sub("", unicodedata.normalize("NFKC", name))
    return re.sub(r"\(.*\)|[\W_]", "", text).casefold() or name


@lru_cache(maxsize=64)
def _index_names(names: tuple[str, ...]) -> dict[str, list[str]]:
    index: dict[str, list[str]] = {}
    for name in names:  # also with its unit, so that `Duration (ms)` matches `duration_ms`
        for key in {normalize_name(name), normalize_name(re.sub(r"[(\uff08]", "", name))}:
            index.setdefault(key, []).append(name)
    return index


def match_name(names: Collection[str], name: str) -> str | None:
    """Return the member of `names` that equals `name` after normalization."""
    if name in names:
        return name
    matches = _index_names(tuple(names)).get(normalize_name(name), [])
    if len(matches) > 1:
        raise AmbiguousNameError(f"both {matches[0]!r} and {matches[1]!r} could be {name}")
    return matches[0] if matches else None


def find_name(
    names: Collection[str], fields: Mapping[str, str], field: str, *aliases: str
) -> str | None:
    """Find `field` among `names`: by `fields`, else by its name, `ALIASES` or `aliases`."""
    if (mapped_name := fields.get(field)) == "":
        return None
    if mapped_name and (name := match_name(names, mapped_name)):
        return name
    reserved_names = {normalize_name(name) for key, name in fields.items() if key != field}
    for alias in (field, *ALIASES.get(field, ()), *aliases):
        if normalize_name(alias) not in reserved_names and (name := match_name(names, alias)):
            return name
    return None


def find_joined_names(
    names: Collection[str], fields: Mapping[str, str], field: str, *aliases: str
) -> list[str]:
    """Find the names whose values are joined into `field`, or return [] if it isn't a join.

    A join is mapped as `a+b`. A track with no ID is its artist's name joined with its title.
    """
    if (mapped_name := fields.get(field)) is not None:
        if not mapped_name or match_name(names, mapped_name):
            return []
        parts = [match_name(names, part.strip()) for part in mapped_name.split("+")]
        if all(parts):
            return list(filter(None, parts))
    if field != "track_id":
        return []
    id_name = find_name(names, fields, field, *aliases)
    if id_name and normalize_name(id_name) not in _TITLE_ALIASES:
        return []
    if any(match_name(names, alias) for alias in aliases):
        return []
    artist, title = find_name(names, fields, "artist_name"), find_name(names, fields, "title")
    return [artist, title] if artist and title and id_name in {None, title} else []


def list_group_names(fields: Mapping[str, str]) -> frozenset[str]:
    """List the normalized names whose objects are a field's value, and so are not flattened."""
    names = [*_GROUP_FIELDS, *(fields[field] for field in _GROUP_FIELDS if field in fields)]
    return frozenset(map(normalize_name, names))


def flatten_record(
    record: Mapping[str, Any], group_names: Collection[str], prefix: str = ""
) -> dict[str, Any]:
    """Key the nested values of `record` by paths such as `user.id` and `artists.0.name`.

    Of a list of objects, only the first has paths. `group_names` is from `list_group_names`.
    """
    flat: dict[str, Any] = {}
    for key, value in record.items():
        name = f"{prefix}{key}"
        if type(value) is dict:
            if normalize_name(name) not in group_names:
                flat |= flatten_record(value, group_names, f"{name}.")
                continue
        elif type(value) is list and value and type(value[0]) is dict:  # noqa: SIM102
            if normalize_name(name) not in group_names:
                flat |= flatten_record(value[0], group_names, f"{name}.0.")
                continue
        flat[name] = value
    return flat
