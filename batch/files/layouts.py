"""Convert parsed chunks from the source's layout to Daypart's."""

from collections.abc import Collection, Generator
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from daypart.batch.files import exports, nested, nowplaying, values
from daypart.batch.files.reading import ReadReport
from daypart.batch.files.rows import Rows
from daypart.batch.files.sources import parse_source
from daypart.schemas import field_values
from daypart.schemas.field_names import find_joined_names, normalize_name

_CATALOG_DATES = {"date", "createdat"}


def read_rows(
    report: ReadReport, requested_columns: Collection[str] = (), id_aliases: Collection[str] = ()
) -> Generator[Rows]:
    """Yield the chunks of `report.source`, with nested objects as columns such as `user.id`.

    #NowPlaying-RS keeps only its `requested_columns`. `id_aliases` are more names of
    `track_id`, for a catalogue only: in a log, `id` identifies the row.
    """
    requested_columns = {*requested_columns, *report.column_mapping.values()}
    report.select_columns = partial(nowplaying.select_columns, requested_columns=requested_columns)
    is_empty = True
    for rows in parse_source(report):
        if nowplaying.matches_header(report.header):
            nowplaying.convert_rows(rows, requested_columns)
        elif rows.cells:
            nested.flatten_columns(rows)
            exports.convert_rows(rows)
            aliases = id_aliases if id_aliases and not is_event_log(rows) else ()
            _add_joined_columns(rows, aliases)
            _extract_track_ids(rows, aliases)
            _add_user_column(rows)
        for line, reason in rows.parse_errors:
            report.reject_line(line, reason)
        if rows.cells:
            is_empty = is_empty and not rows.kept.any()
            yield rows
    report.is_empty = is_empty


def _add_joined_columns(rows: Rows, id_aliases: Collection[str]) -> None:
    """Add the columns that --column joins, and `artist - title` for tracks with no ID."""
    report, fields = rows.report, rows.report.column_mapping
    for field in dict.fromkeys([*fields, "track_id"]):
        aliases = id_aliases if field == "track_id" else ()
        name = fields.get(field, "")
        is_missing = name and not rows.match_column(name)
        is_missing = is_missing and not all(map(rows.match_column, name.split("+")))
        if is_missing and report.is_first_check(f"column {name}"):
            report.warnings.append(f"has no column {name!r} for --column {field}")
        if parts := find_joined_names(rows.cells, fields, field, *aliases):
            rows.cells[field] = values.join_columns(rows, parts, field)
            if field == "track_id" and (is_missing or not name):
                report.layout = report.layout or exports.NAMED_TRACKS
                rows.drop_rows(pc.equal(rows.cells[field], ""), "rows with no artist or no title")


def _extract_track_ids(rows: Rows, id_aliases: Collection[str]) -> None:
    name = rows.lookup_column("track_id", *id_aliases)
    if name and field_values.is_uri_name(name):
        uris = values.read_text(rows, name)
        rows.cells[name] = pc.replace_substring_regex(uris, field_values.SPOTIFY_TRACK, r"\1")


def _add_user_column(rows: Rows) -> None:
    """Add the user of --user, which also replaces the account name in a listener's export."""
    report, name = rows.report, rows.lookup_column("user_id")
    is_account_name = (
        name and normalize_name(name) == "username" and "user_id" not in report.column_mapping
    )
    if report.options.user and (not name or (report.layout and is_account_name)):
        rows.cells["user_id"] = pa.repeat(report.options.user, len(rows))
    elif report.layout in exports.DEFAULT_USER_LAYOUTS:
        users = values.read_text(rows, name) if name else values.make_blanks(rows)
        rows.cells[name or "user_id"] = values.fill_blanks(users, exports.DEFAULT_USER)


def is_event_log(rows: Rows) -> bool:
    """Return whether `rows` have the times of plays. A catalogue may have a date too."""
    if not (name := find_timestamp(rows)):
        return False
    report = rows.report
    if rows.lookup_column("user_id") in report.header or report.layout:
        return True
    # With no user, a log is one listener's, and names its tracks by artist and title.
    is_named = bool(find_joined_names(rows.cells, report.column_mapping, "track_id"))
    return is_named and normalize_name(name) not in _CATALOG_DATES


def find_timestamp(rows: Rows) -> str | None:
    """Find the timestamp column, falling back to `date` and `time`, which may also be contexts."""
    if name := rows.find_column("timestamp"):
        return name
    if rows.report.column_mapping.get("timestamp") == "":
        return None
    date, time = rows.lookup_column("date"), rows.lookup_column("time")
    if date and time:
        rows.cells["timestamp"] = values.join_columns(rows, [date, time], "timestamp")
        return "timestamp"
    name = date or time
    if name and pc.any(pc.match_substring_regex(values.read_text(rows, name), r"\d{4}")).as_py():
        return rows.find_column("timestamp", name)
    return None
