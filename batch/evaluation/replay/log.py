"""A log prepared for replay: its events and requests in time order, and its catalogue."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from math import inf

import numpy as np
import pandas as pd

from daypart.batch import files
from daypart.batch.evaluation.replay.first_stage import FirstStage, GeneratedRequests
from daypart.batch.evaluation.replay.recorded import RecordedRequests, check_surface
from daypart.batch.evaluation.replay.relevance import Relevance
from daypart.batch.files import ReadOptions, ReadReport, Source
from daypart.batch.files.ordering import TimeSortedRows
from daypart.batch.files.reading import DEFAULT_READ_OPTIONS
from daypart.ranking.arrays import Bools, Ints
from daypart.ranking.candidates import CandidateBatch
from daypart.ranking.catalog import TrackData, TrackTable
from daypart.ranking.key_index import KeyIndex
from daypart.ranking.keys import hash_ids
from daypart.ranking.spec import ProfileSpec
from daypart.schemas.epoch import get_now_ms
from daypart.schemas.errors import DaypartError
from daypart.schemas.settings import RankingSettings


class FirstEventTimes:
    """The time of each track's first event in a log."""

    def __init__(self, events: TimeSortedRows) -> None:
        self._index, parts = KeyIndex(), []
        for frame in events.iter_frames(["track_id", "timestamp"]):
            first_rows, known_count = frame.drop_duplicates("track_id"), len(self._index)
            rows = self._index.add_keys(hash_ids(first_rows["track_id"].tolist()))
            parts.append(first_rows["timestamp"].to_numpy(np.float64)[rows >= known_count])
        self._times = np.concatenate([*parts, [inf]])  # an absent track indexes the last

    def find_future_tracks(self, tracks: Ints, times: Ints) -> Bools:
        """Return whether `tracks[i]` has no event at or before `times[i]`."""
        return self._times[self._index.find_rows(tracks)] > times


@dataclass(frozen=True)
class ReplayLog:
    """What `open_log` yields."""

    spec: ProfileSpec
    catalog: TrackTable
    events: TimeSortedRows
    requests: RecordedRequests | GeneratedRequests
    relevance: Relevance
    now: int  # the default timestamp of a request
    surface: str | None = None  # replaces that of every request
    warnings: tuple[str, ...] = ()  # faults of the inputs that spoil the results
    first_event_times: FirstEventTimes | None = None  # if the catalogue came from the events

    def get_tracks(self, lists: CandidateBatch) -> TrackData:
        """Return the data of `lists.lookup_tracks`, as it was known at each list's time."""
        tracks = self.catalog.get_tracks(lists.lookup_tracks)[0]
        if self.first_event_times:
            # Otherwise having metadata would leak that a candidate is played later.
            times = lists.times.repeat(np.diff(lists.bounds))
            rows = np.flatnonzero(self.first_event_times.find_future_tracks(lists.tracks, times))
            tracks.assign_rows(rows, TrackData.create_unknown(1, self.spec.features.width))
        return tracks


@contextmanager
def open_log(
    events: Source,
    tracks: Source | None = None,
    requests: Source | None = None,
    *,
    settings: RankingSettings,
    options: ReadOptions = DEFAULT_READ_OPTIONS,
    relevance: Relevance | None = None,
    first_stage: FirstStage | None = None,
    since: float = -inf,
    until: float = inf,
    surface: str | None = None,
) -> Iterator[ReplayLog]:
    """Read the sources, and yield their `ReplayLog`.

    Without `tracks`, the artists, albums and features in `events` are the catalogue. Without
    `requests`, `first_stage` generates them. `surface` replaces that of every request.

    Requests before `since` are dropped. Everything at or after `until` is dropped, so it can't
    label earlier requests. Both are epoch milliseconds.
    """
    spec, now = ProfileSpec(settings), get_now_ms()
    relevance, first_stage = relevance or Relevance(), first_stage or FirstStage()
    check_surface(surface, settings.surfaces, "surface")
    catalog = TrackTable(spec.features.width)
    if tracks is not None:
        catalog_ids = load_tracks(catalog, spec, files.read_tracks(tracks, settings, options))
    with ExitStack() as stack:
        frames = files.read_events(events, settings, options)
        rows = stack.enter_context(TimeSortedRows(f[f["timestamp"] < until] for f in frames))
        warnings: list[str] = []
        if tracks is None:
            load_tracks(catalog, spec, files.read_embedded_tracks(events, settings, options))
        else:
            overlap = files.describe_overlap(_list_track_ids(rows), catalog_ids)
            warnings += _report_warning(tracks, options, overlap)
            del catalog_ids
        timed_requests: RecordedRequests | GeneratedRequests
        if requests is not None:
            batches = files.read_requests(requests, options)
            surfaces = None if surface else settings.surfaces
            timed_requests = RecordedRequests(batches, surfaces, now, since, until)
            stack.enter_context(timed_requests.rows)
            warnings += _report_warning(requests, options, timed_requests.describe_untimed())
        elif len(rows):
            timed_requests = GeneratedRequests(rows, spec, first_stage, relevance.pause_ms, since)
        else:
            raise DaypartError(f"the log has no events{' before that time' if until < inf else ''}")
        # Generated lists hold only tracks that were already played.
        can_leak = tracks is None and requests is not None and len(catalog)
        first_times = FirstEventTimes(rows) if can_leak else None
        yield ReplayLog(
            spec, catalog, rows, timed_requests, relevance, now, surface, (*warnings,), first_times
        )


def load_tracks(
    catalog: TrackTable, spec: ProfileSpec, frames: Iterable[pd.DataFrame]
) -> pd.Series[str]:
    """Store the tracks of `frames` in `catalog`, and return their IDs."""
    track_ids = [pd.Series([], dtype="str")]
    for frame in frames:
        keys = hash_ids(frame["track_id"].tolist())
        catalog.put_tracks(keys, TrackData.from_frame(spec.features, frame))
        track_ids.append(frame["track_id"])
    return pd.concat(track_ids)


def _list_track_ids(events: TimeSortedRows) -> pd.Series[str]:
    """Return the track IDs of `events`, distinct within each chunk."""
    parts = (frame["track_id"].drop_duplicates() for frame in events.iter_frames(["track_id"]))
    track_ids: pd.Series[str] = pd.concat([pd.Series([], dtype="str"), *parts])
    return track_ids


def _report_warning(source: Source, options: ReadOptions, warning: str | None) -> list[str]:
    """Pass any `warning` about `source` to `options.report`, and return it in a list."""
    if warning is None:
        return []
    with ReadReport(source, options) as report:
        report.warnings.append(warning)
    return [warning]
