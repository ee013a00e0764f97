"""The reader behind every command, and the writers.

Reading has four layers:

1. `sources` opens a path, and a parser from the registry in `formats` yields chunks of `Rows`.
2. `layouts` converts a known download (`nowplaying`, `exports`, `carskit`) to Daypart's layout.
3. `values`, `times` and `nested` convert columns, and reject the rows with invalid values.
4. `events`, `tracks`, `requests` and `ratings` define the columns of each kind of file.
"""

from daypart.batch.files.events import read_events
from daypart.batch.files.frequency import PAPER_FILTER
from daypart.batch.files.messages import serialize_events, serialize_tracks
from daypart.batch.files.ratings import read_queries, read_ratings
from daypart.batch.files.reading import ReadOptions, ReadReport, Source
from daypart.batch.files.requests import read_requests
from daypart.batch.files.tables import Kind, detect_kind, read_table
from daypart.batch.files.tracks import describe_overlap, read_embedded_tracks, read_tracks
from daypart.batch.files.writers import check_output, open_output, write_table

__all__ = [
    "PAPER_FILTER",
    "Kind",
    "ReadOptions",
    "ReadReport",
    "Source",
    "check_output",
    "describe_overlap",
    "detect_kind",
    "open_output",
    "read_embedded_tracks",
    "read_events",
    "read_queries",
    "read_ratings",
    "read_requests",
    "read_table",
    "read_tracks",
    "serialize_events",
    "serialize_tracks",
    "write_table",
]
