"""Read a catalogue, from a file of tracks or from an events file that describes its tracks."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from daypart.batch.files import metadata, nested, values
from daypart.batch.files.events import fill_missing_features, read_types
from daypart.batch.files.ids import read_ids
from daypart.batch.files.layouts import is_event_log, read_rows
from daypart.batch.files.reading import DEFAULT_READ_OPTIONS, ReadOptions, ReadReport, Source
from daypart.batch.files.rows import Array, Rows
from daypart.schemas.features import SPOTIFY_RANGES
from daypart.schemas.field_names import normalize_name
from daypart.schemas.mapping import TRACK_ID_ALIASES
from daypart.schemas.settings import RankingSettings

_MIN_OVERLAP = 0.2


def read_tracks(
    source: Source, settings: RankingSettings, options: ReadOptions = DEFAULT_READ_OPTIONS
) -> Iterator[pd.DataFrame]:
    """Yield chunks of the tracks in `source`. An events file yields each track once.

    The columns are `track_id`, `settings.feature_columns` (in the file's units, or NaN) and those
    of `metadata.read_metadata` that the file has.
    """
    return _read_tracks(source, settings, options, is_embedded=False)


def read_embedded_tracks(
    source: Source,
    settings: RankingSettings,
    options: ReadOptions = DEFAULT_READ_OPTIONS,
    *,
    record_columns: Callable[[list[str]], object] = lambda _: None,
) -> Iterator[pd.DataFrame]:
    """Yield the chunks of `read_tracks` if the events in `source` have artists, albums or features.

    Invalid rows and notes are left for `read_events` to report. `record_columns` is called with
    the file's columns that were read.
    """

    def handle_report(report: ReadReport) -> None:
        record_columns(list(report.used_columns))

    options = replace(options, skip_bad_rows=True, report=handle_report)
    return _read_tracks(source, settings, options, is_embedded=True)


def _read_tracks(
    source: Source, settings: RankingSettings, options: ReadOptions, is_embedded: bool
) -> Iterator[pd.DataFrame]:
    with ReadReport(source, options) as report:
        distinct_tracks = _DistinctTracks()
        requested_columns = [*settings.feature_columns, "artist_id"]
        for rows in read_rows(report, requested_columns, () if is_embedded else TRACK_ID_ALIASES):
            if is_log := is_embedded or is_event_log(rows):
                read_types(rows)
                _remove_ambiguous_name(rows)
            name = rows.require_column("track_id") if is_log else _find_track_column(rows)
            track_ids = read_ids(rows, name)
            nested.expand_objects(rows, "features")
            features = nested.read_features(rows, settings.feature_specs)
            columns = metadata.read_metadata(rows)
            if not is_embedded:
                _check_feature_columns(rows, features, bool(columns), settings)
            else:
                id_columns = [
                    columns[name] for name in ("artist_id", "album_id") if name in columns
                ]
                if report.is_first_check("embedded tracks") and not (features or id_columns):
                    return
                is_described = [np.asarray(pc.not_equal(ids, "")) for ids in id_columns]
                is_described += [~np.isnan(column) for column in features.values()]
                rows.kept &= np.any(is_described, axis=0)
            all_features = fill_missing_features(rows, features, settings)
            frame = rows.to_frame({"track_id": track_ids} | all_features | columns)
            if is_log:
                frame = distinct_tracks.select_new(frame, list(features))
            if len(frame):
                yield metadata.convert_genres(frame)
        yield from map(metadata.convert_genres, distinct_tracks.list_incomplete())


def _remove_ambiguous_name(rows: Rows) -> None:
    """Remove a log's column `name`, which may be the user's, unless it is known to be the title."""
    name, report = rows.lookup_column("title") or "", rows.report
    is_title = name in report.used_columns or "title" in report.column_mapping
    if normalize_name(name) == "name" and not is_title:
        del rows.cells[name]


def _find_track_column(rows: Rows) -> str:
    name, id_column = rows.require_column("track_id", *TRACK_ID_ALIASES), rows.match_column("id")
    is_title = normalize_name(name) in {"track", "song", "item"}
    if id_column and is_title and "track_id" not in rows.report.column_mapping:
        reason = f"both {name!r} and {id_column!r} could be track_id; choose with --column"
        raise rows.report.build_error(reason)
    return name


def _check_feature_columns(
    rows: Rows, features: dict[str, Array], has_metadata: bool, settings: RankingSettings
) -> None:
    """Raise if a feature has no column, unless none has and no misspelt one is plausible."""
    missing_names = [name for name in settings.feature_columns if name not in features]
    is_default = settings.features == tuple(SPOTIFY_RANGES)
    is_optional = not features and (is_default or (has_metadata and not rows.list_unused()))
    if rows.report.is_first_check("features") and missing_names and not is_optional:
        hint = "DAYPART_FEATURES chooses the features; --column maps one"
        raise rows.build_column_error(", ".join(missing_names)[:200], hint)


class _DistinctTracks:
    """Selects each track's first row that has all its features, or else its first row."""

    def __init__(self) -> None:
        self._seen_ids: set[str] = set()
        self._incomplete: list[pd.DataFrame] = []

    def select_new(self, frame: pd.DataFrame, feature_columns: list[str]) -> pd.DataFrame:
        is_complete = frame[feature_columns].notna().all(axis=1)
        if not is_complete.all():
            self._incomplete = [self._select_unseen([*self._incomplete, frame[~is_complete]])]
        new_tracks = self._select_unseen([frame[is_complete]])
        self._seen_ids.update(new_tracks["track_id"].tolist())
        return new_tracks

    def list_incomplete(self) -> list[pd.DataFrame]:
        return [part for frame in self._incomplete if len(part := self._select_unseen([frame]))]

    def _select_unseen(self, frames: list[pd.DataFrame]) -> pd.DataFrame:
        frame = values.concat_frames(frames).drop_duplicates("track_id")
        is_new = [track_id not in self._seen_ids for track_id in frame["track_id"].tolist()]
        return frame[np.array(is_new, bool)].reset_index(drop=True)


def describe_overlap(
    event_track_ids: Iterable[str], catalog_track_ids: Iterable[str]
) -> str | None:
    """Return a warning if the catalogue has under 20% of the events' distinct tracks, else None."""
    logged, listed = (
        pd.Index(ids if isinstance(ids, pd.Series | pd.Index) else pa.array(ids, pa.string()))
        .unique()
        .astype("str")
        for ids in (event_track_ids, catalog_track_ids)
    )
    unlisted = logged.difference(listed, sort=False)
    match_count = len(logged) - len(unlisted)
    if listed.empty or match_count >= _MIN_OVERLAP * len(logged):
        return None
    example = next(iter(listed.difference(logged, sort=False)), listed[0])
    return (
        f"the catalogue has {match_count:,} of the events' {len(logged):,} tracks; the events have "
        f"IDs like {unlisted[0]!r} and the catalogue like {example!r}. "
        "--column track_id=NAME chooses the ID column"
    )
