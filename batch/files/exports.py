"""The rules of Spotify's and Apple Music's exports that column aliases don't express."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daypart.batch.files import numeric, values
from daypart.batch.files.rows import Array, Rows
from daypart.batch.files.times import read_times
from daypart.schemas.epoch import DAY_MS
from daypart.schemas.field_values import parse_boolean

NAMED_TRACKS = "tracks identified by artist and title"
_SPOTIFY_BASIC = "Spotify's streaming history"
_SPOTIFY_EXTENDED = "Spotify's extended streaming history"
_SPOTIFY_PLAYLIST = "a Spotify playlist"
_APPLE_MUSIC = "Apple Music's play activity"
DEFAULT_USER = "me"
DEFAULT_USER_LAYOUTS = {_SPOTIFY_BASIC, _SPOTIFY_EXTENDED, _APPLE_MUSIC}
_SPOTIFY_LAUNCH_MS = 1_199_145_600_000  # 2008; an earlier `offline_timestamp` is a placeholder
_MAX_CLOCK_SKEW_MS = DAY_MS


def convert_rows(rows: Rows) -> None:
    """Convert `rows` in place, if they have the columns of a known export."""
    for layout, (names, convert) in _CONVERTERS.items():
        if all(map(rows.match_column, names)):
            rows.report.layout = layout
            convert(rows)
            return


def _read_optional_text(rows: Rows, name: str) -> Array:
    column = rows.match_column(name)
    return values.read_text(rows, column) if column else values.make_blanks(rows)


def _read_flags(rows: Rows, name: str) -> Array:
    flags = values.map_distinct(_read_optional_text(rows, name), parse_boolean, pa.bool_())
    return np.asarray(flags.fill_null(False))


def _set_default_column(rows: Rows, field: str, column: Array, *source_names: str) -> None:
    """Set `field` to `column`, derived from `source_names`, unless --column maps it."""
    if not rows.match_column(rows.report.column_mapping.get(field, "").split("+")[0]):
        rows.cells[field] = column
        sources = filter(None, map(rows.match_column, source_names))
        rows.report.used_columns |= dict.fromkeys(sources, field)


def _convert_spotify_basic(rows: Rows) -> None:
    _set_default_column(
        rows, "timestamp", rows.cells[rows.match_column("endTime") or ""], "endTime"
    )
    is_unknown = pc.and_(
        pc.equal(_read_optional_text(rows, "artistName"), "Unknown Artist"),
        pc.equal(_read_optional_text(rows, "trackName"), "Unknown Track"),
    )
    rows.drop_rows(is_unknown, "plays of no track")


def _convert_spotify_extended(rows: Rows) -> None:
    uris = _read_optional_text(rows, "spotify_track_uri")
    rows.drop_rows(pc.equal(uris, ""), "podcasts and other plays of no track")
    rows.drop_rows(_read_flags(rows, "incognito_mode"), "plays in a private session")
    is_offline, name = _read_flags(rows, "offline"), rows.match_column("offline_timestamp")
    if not name or not is_offline.any() or "timestamp" in rows.report.column_mapping:
        return
    # For an offline play `ts` is the time of the sync, and `offline_timestamp` is the play's start.
    sync_ms = read_times(rows, rows.require_column("timestamp")).ms
    starts = numeric.read_numbers(rows, name, "ms")
    start_ms = np.where(starts < _SPOTIFY_LAUNCH_MS / 10, starts * 1_000, starts)
    is_offline &= (start_ms >= _SPOTIFY_LAUNCH_MS) & (start_ms <= sync_ms + _MAX_CLOCK_SKEW_MS)
    ms_played = numeric.read_numbers(rows, rows.require_column("ms_played"), "ms")
    end_ms = start_ms + np.nan_to_num(ms_played)
    rows.count_rows(is_offline, "offline plays, timed by offline_timestamp")
    times = pa.array(np.where(is_offline, end_ms, sync_ms).astype(np.int64))
    _set_default_column(rows, "timestamp", times.cast(pa.timestamp("ms", "UTC")), name)


def _convert_spotify_playlist(rows: Rows) -> None:
    rows.drop_rows(pc.equal(_read_optional_text(rows, "Track URI"), ""), "rows with no track URI")


def _convert_apple_music(rows: Rows) -> None:
    """Keep the `PLAY_END` row of each play, unless --type maps the types."""
    if (name := rows.find_column("type")) and not rows.report.options.types:
        types = pc.utf8_upper(values.read_text(rows, name))
        rows.drop_rows(pc.not_equal(types, "PLAY_END"), "rows other than PLAY_END")
        rows.cells[name] = values.make_blanks(rows)
    for title in filter(None, map(rows.match_column, ["Song Name", "Content Name"])):
        rows.drop_rows(pc.equal(values.read_text(rows, title), ""), "plays of no track")
        _set_default_column(rows, "title", rows.cells[title], title)
        if not rows.lookup_column("artist_name"):  # exports since 2022 name no artist
            parts = list(filter(None, [rows.lookup_column("album_name"), title]))
            track_ids = values.join_columns(rows, parts, "title")
            track_ids = values.fill_blanks(track_ids, values.read_text(rows, title))
            _set_default_column(rows, "track_id", track_ids, *parts)
        break
    names = ["Event Start Timestamp", "Event End Timestamp"]
    times = values.fill_blanks(*(_read_optional_text(rows, name) for name in names))
    _set_default_column(rows, "timestamp", times, *names)
    if name := rows.lookup_column("ms_played"):  # negative after a seek backwards
        rows.drop_rows(numeric.read_numbers(rows, name, "ms") < 0, "rows with a negative duration")
    # An `Event ID` is not documented as unique to a play, so identities are derived from the row.
    _set_default_column(rows, "event_id", values.make_blanks(rows))


_CONVERTERS = {  # by layout: the columns that identify it, and its converter
    _SPOTIFY_EXTENDED: (("ts", "ms_played", "spotify_track_uri"), _convert_spotify_extended),
    _SPOTIFY_BASIC: (("endTime", "artistName", "trackName", "msPlayed"), _convert_spotify_basic),
    _SPOTIFY_PLAYLIST: (("Track URI", "Track Name", "Added At"), _convert_spotify_playlist),
    _APPLE_MUSIC: (("Event Start Timestamp", "Play Duration Milliseconds"), _convert_apple_music),
}
