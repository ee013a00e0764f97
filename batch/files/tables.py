"""Read any table as text, and detect its kind."""

from contextlib import closing
from dataclasses import replace
from typing import Literal

import pandas as pd

from daypart.batch.files import sources, values
from daypart.batch.files.layouts import find_timestamp, is_event_log, read_rows
from daypart.batch.files.reading import DEFAULT_READ_OPTIONS, ReadOptions, ReadReport, Source
from daypart.batch.files.rows import Rows
from daypart.schemas.features import SPOTIFY_RANGES
from daypart.schemas.mapping import TRACK_ID_ALIASES

Kind = Literal["events", "requests", "tracks", "ratings"]


def read_table(source: Source, options: ReadOptions = DEFAULT_READ_OPTIONS) -> pd.DataFrame:
    """Read every column of `source` under its own name, as text, with "" for null."""
    frames = []
    with ReadReport(source, options) as report:
        for rows in sources.parse_source(report):
            for line, reason in rows.parse_errors:
                report.reject_line(line, reason)
            frames.append(
                rows.to_frame({name: values.read_text(rows, name) for name in rows.cells})
            )
    if not report.header:
        raise report.build_error("is empty")
    return values.concat_frames(frames)


def detect_kind(source: Source, options: ReadOptions = DEFAULT_READ_OPTIONS) -> Kind:
    """Detect the kind of `source` from its columns. Plays with no timestamp are ratings."""
    options = replace(options, skip_bad_rows=True, report=lambda _: None)
    id_aliases = () if options.user else TRACK_ID_ALIASES
    with (
        ReadReport(source, options) as report,
        closing(read_rows(report, (), id_aliases)) as chunks,
    ):
        if (rows := next(chunks, None)) is None:
            raise report.build_no_rows_error()
        return _detect_chunk_kind(rows)


def _detect_chunk_kind(rows: Rows) -> Kind:
    def has_any(*fields: str) -> bool:
        return any(map(rows.lookup_column, fields))

    is_event = has_any("event_id", "ms_played")
    is_feedback = has_any("type") and not has_any("rank", "score")
    if has_any("candidates") or (has_any("request_id") and not is_event and not is_feedback):
        return "requests"
    if not has_any("user_id") and (is_event or is_event_log(rows)):
        rows.require_column("user_id")
    if is_event or (has_any("user_id") and not has_any("rating") and find_timestamp(rows)):
        return "events"
    has_own_users = rows.lookup_column("user_id") in rows.report.header
    if has_own_users or (has_any("user_id") and has_any("rating", "count")):
        return "ratings"
    # --user adds a user to any file, so it doesn't make ratings of one that describes tracks.
    if has_any("user_id") and not has_any("artist_id", "artist_name", *SPOTIFY_RANGES):
        return "ratings"
    rows.require_column("track_id", *TRACK_ID_ALIASES)
    return "tracks"
