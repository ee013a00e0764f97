"""#NowPlaying-RS's `context_content_features.csv` (Poddar, Zangerle and Yang 2018)."""

import json
from collections.abc import Collection, Iterable
from functools import cache
from importlib.resources import files

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daypart.batch.files import values
from daypart.batch.files.dates import parse_zone_name
from daypart.batch.files.rows import Rows
from daypart.batch.files.times import read_times
from daypart.schemas.features import SPOTIFY_RANGES
from daypart.schemas.field_names import match_name

LAYOUT = "#NowPlaying-RS"
_REQUIRED_COLUMNS = ("user_id", "track_id", "created_at", "time_zone")
_CRAWLER_ZONE = "Europe/Vienna"  # of `created_at`, as the tweet IDs show
TWITTER_ZONES: dict[str, str] = json.loads((files(__package__) / "twitter_zones.json").read_bytes())


def matches_header(header: Collection[str]) -> bool:
    return all(match_name(header, name) for name in (*_REQUIRED_COLUMNS, "tweet_lang"))


def select_columns(header: list[str], requested_columns: Collection[str]) -> dict[str, str]:
    """Return the Arrow type of each column to parse. Any other layout is parsed whole, as text."""
    if not matches_header(header):
        return dict.fromkeys(header, "string")
    # Parsing dominates the time for 11.6 million rows, so unused columns are skipped.
    selected = _match_names(header, [*_REQUIRED_COLUMNS, *requested_columns])
    features = _match_names(header, SPOTIFY_RANGES)
    return {n: "float64" if n in features else "string" for n in header if n in selected}


def _match_names(header: Collection[str], names: Iterable[str]) -> list[str]:
    return list(filter(None, (match_name(header, name) for name in names)))


@cache
def resolve_twitter_zone(name: str) -> str:
    """Return the zone for a Ruby on Rails name, an IANA name or an abbreviation, or else ""."""
    return TWITTER_ZONES.get(" ".join(name.split())) or parse_zone_name(name) or ""


def convert_rows(rows: Rows, requested_columns: Collection[str]) -> None:
    """Convert `rows` in place to events, keeping only `requested_columns` besides."""
    report = rows.report
    report.layout = LAYOUT
    user, track, created_at, time_zone = _match_names(rows.cells, _REQUIRED_COLUMNS)
    report.used_columns[created_at] = "timestamp"
    report.counts["ragged rows, dropped"] += len(rows.parse_errors)
    rows.parse_errors = []
    rows.drop_rows(pc.equal(values.read_text(rows, user), ""), "rows with no user")

    names = values.read_text(rows, time_zone)
    zones = values.map_distinct(names, resolve_twitter_zone)
    is_missing, is_unknown = np.asarray(pc.equal(names, "")), np.asarray(pc.equal(zones, ""))
    rows.count_rows(is_missing, "rows with no time zone, whose time of day is `unknown`")
    rows.count_rows(
        is_unknown & ~is_missing, "rows with an unrecognised time zone, treated as having none"
    )

    times = read_times(rows, created_at, default_zone=_CRAWLER_ZONE)
    conditions = pa.array(["", "unknown"]).take(is_unknown.view(np.uint8))
    kept_names = [user, track, *_match_names(rows.cells, requested_columns)]
    rows.cells = {name: cells for name, cells in rows.cells.items() if name in kept_names} | {
        "timestamp": pa.array(times.ms, pa.timestamp("ms", "UTC")),
        time_zone: zones,
        "context.time_of_day": conditions,
        "context.day_type": conditions,
    }
