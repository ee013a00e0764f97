"""Joining events to served lists, and totalling the outcomes of each user."""

from array import array
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from math import isnan, nan
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from daypart.batch.evaluation.experiments.design import Design
from daypart.batch.evaluation.experiments.log import ExportedLog
from daypart.batch.files.ordering import sort_by_time
from daypart.ranking.keys import compute_identities, hash_ids
from daypart.ranking.profiles.events import TYPE_CODES, get_frame_types
from daypart.schemas.profile_format import PLAY, SKIP


class Metric(NamedTuple):
    """The ratio of two of `TOTALS`, each summed over an arm's users."""

    label: str
    numerator: str
    denominator: str
    is_higher_better: bool = True


METRICS = {
    "play_rate": Metric("Play rate", "played_lists", "lists"),
    "skip_rate": Metric("Skip rate", "skips", "listens", is_higher_better=False),
    "like_rate": Metric("Like rate", "likes", "lists"),
    "new_artist_rate": Metric("New-artist rate", "new_artist_plays", "artist_plays"),
    "listening_minutes": Metric("Minutes per user", "minutes", "users"),
}
TOTALS = list(dict.fromkeys(name for metric in METRICS.values() for name in metric[1:3]))

_MAX_PLAY_MS = 3 * 3_600_000  # bounds the effect of one wrong `ms_played`

type _Row = Any  # a named tuple of a frame's columns


@dataclass
class Outcomes:
    """The result of the join. `counts` holds the report's facts about lists and events."""

    totals: dict[str, array[float]] = field(default_factory=lambda: defaultdict(lambda: array("d")))
    counts: Counter[str] = field(default_factory=Counter)

    def get_user_totals(self, arm: str) -> pd.DataFrame:
        """Return a row for each user of `arm`, with the columns `TOTALS`."""
        return pd.DataFrame(np.reshape(self.totals[arm], (-1, len(TOTALS))), columns=TOTALS)


def collect_outcomes(log: ExportedLog, design: Design, window_ms: float) -> Outcomes:
    """Join `log`'s events to its lists, with one user's rows in memory at a time."""
    outcomes, event_groups = Outcomes(), _group_by_user(_read_events(log))
    event_user, events = next(event_groups, (None, []))
    for user, lists in _group_by_user(_read_lists(log, design)):
        while event_user is not None and event_user < user:
            event_user, events = next(event_groups, (None, []))
        _add_user(outcomes, lists, events if event_user == user else [], window_ms)
    return outcomes


def _read_lists(log: ExportedLog, design: Design) -> Iterator[pd.DataFrame]:
    for frame in log.read_lists("user_id", "request_id", "candidates"):
        yield frame[["user_id", "request_id", "timestamp"]].assign(
            arm=design.label_lists(frame),
            candidates=[hash_ids(track_ids).tobytes() for track_ids in frame["candidates"]],
        )


def _read_events(log: ExportedLog) -> Iterator[pd.DataFrame]:
    parts = [
        frame[["duration_ms"]]
        .assign(artist=hash_ids(frame["artist_id"].tolist()) * (frame["artist_id"] != ""))
        .set_axis(hash_ids(frame["track_id"].tolist()))
        for frame in log.read_tracks()
    ]
    catalog = pd.concat([*parts, pd.DataFrame({"duration_ms": [nan], "artist": [0]})])
    catalog = catalog[~catalog.index.duplicated()]
    for frame in log.read_events():
        tracks, types = hash_ids(frame["track_id"].tolist()), get_frame_types(frame)
        times = frame["timestamp"].to_numpy(np.int64)
        metadata = catalog.iloc[catalog.index.get_indexer(pd.Index(tracks))]  # -1 if unknown
        full_durations = np.where(types == PLAY, metadata["duration_ms"], nan)
        yield frame[["user_id", "request_id", "timestamp"]].assign(
            track=tracks,
            type=types,
            artist=metadata["artist"].to_numpy(),
            ms_played=np.where(frame["ms_played"].isna(), full_durations, frame["ms_played"]),
            identity=compute_identities(frame["event_id"].tolist(), tracks, times, types),
        )


def _group_by_user(frames: Iterable[pd.DataFrame]) -> Iterator[tuple[int, list[_Row]]]:
    """Yield each user's key, in ascending order, and their rows in the order of `time_ms`."""
    # The external sort orders by the column `timestamp`, so the user's key takes that name.
    keyed_frames = (
        frame.assign(
            time_ms=frame["timestamp"], timestamp=hash_ids(frame["user_id"].tolist())
        ).drop(columns="user_id")
        for frame in frames
    )
    rows = (row for frame in sort_by_time(keyed_frames) for row in frame.itertuples(index=False))
    for user, user_rows in groupby(rows, attrgetter("timestamp")):
        yield user, sorted(user_rows, key=attrgetter("time_ms"))


class _ListIndex:
    """Finds the list, among one user's `lists` in time order, that led to an event."""

    def __init__(self, lists: list[_Row], window_ms: float) -> None:
        self._times, self._window_ms = [row.time_ms for row in lists], window_ms
        self._by_request, self._by_track = (
            defaultdict[str, list[int]](list),
            defaultdict[int, list[int]](list),
        )
        for index, row in enumerate(lists):
            self._by_request[row.request_id].append(index)
            for track in memoryview(row.candidates).cast("q"):
                self._by_track[track].append(index)

    def find_list(self, event: _Row) -> int | None:
        """Return the index of the list of `event`, or None."""
        # Any candidate joins, served or not. Otherwise an arm would gain from only predicting
        # the plays that happen anyway.
        indices = (
            self._by_request.get(event.request_id)
            if event.request_id
            else self._by_track.get(event.track)
        )
        if not indices:
            return None
        position = bisect_right(indices, event.time_ms, key=self._times.__getitem__)
        index = indices[max(position - 1, 0)]
        is_in_window = 0 <= event.time_ms - self._times[index] <= self._window_ms
        return index if event.request_id or is_in_window else None


def _add_user(outcomes: Outcomes, lists: list[_Row], events: list[_Row], window_ms: float) -> None:
    counts, arms = outcomes.counts, [row.arm for row in lists if row.arm]
    counts["lists"] += len(arms)
    counts["lists_outside_arms"] += len(lists) - len(arms)
    if not arms:
        return
    counts["users_in_several_arms"] += len(set(arms)) > 1
    totals = dict.fromkeys(TOTALS, 0.0) | {"users": 1, "lists": len(arms)}
    list_index, played_lists = _ListIndex(lists, window_ms), set[int]()
    identities, heard_artists = set[int](), set[int]()
    for event in events:
        if event.identity in identities:
            counts["duplicate_events"] += 1
            continue
        identities.add(event.identity)
        index = list_index.find_list(event)
        if index is None or not lists[index].arm:
            counts["events_not_joined"] += 1
        else:
            counts["events_joined_by_id" if event.request_id else "events_joined_by_time"] += 1
            _add_event(totals, event, is_new_artist=event.artist not in heard_artists)
            if event.type == PLAY:
                played_lists.add(index)
        if event.type <= SKIP:
            heard_artists.add(event.artist)
    totals["played_lists"] = len(played_lists)
    outcomes.totals[arms[0]].extend(totals.values())


def _add_event(totals: dict[str, float], event: _Row, is_new_artist: bool) -> None:
    totals["likes"] += event.type == TYPE_CODES["like"]
    if event.type > SKIP:
        return
    totals["listens"] += 1
    totals["skips"] += event.type == SKIP
    totals["minutes"] += (
        0 if isnan(event.ms_played) else min(event.ms_played, _MAX_PLAY_MS) / 60_000
    )
    if event.type == PLAY and event.artist:
        totals["artist_plays"] += 1
        totals["new_artist_plays"] += is_new_artist
