"""Relevance labels: the tracks that a request's user played next."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from daypart.batch.evaluation.replay.seen_pairs import hash_pairs
from daypart.ranking.arrays import Floats, Ints, compile_kernel
from daypart.ranking.key_index import KeyIndex
from daypart.ranking.keys import compute_identities, hash_ids
from daypart.ranking.profiles.events import PLAY_MS, get_frame_types
from daypart.schemas.errors import DaypartError
from daypart.schemas.profile_format import SKIP

if TYPE_CHECKING:
    import pandas as pd

NO_TRACK = -1
COLUMNS = ("user_id", "track_id", "timestamp", "event_id", "ms_played", "type")

_USER, _TIME, _TRACK, _IDENTITY, _TYPE = range(5)


@dataclass(frozen=True)
class Relevance:
    """Relevant tracks are those played for `play_seconds` or more in the user's `next_events`.

    A pause of over `pause_minutes` ends those events, and ends a session. A track that the
    request's cooldown demotes is not relevant, unless `count_recent` is set.
    """

    next_events: int = 10
    pause_minutes: float = 30
    play_seconds: float = PLAY_MS / 1000
    count_recent: bool = False

    def __post_init__(self) -> None:
        if not 1 <= self.next_events <= 1_000:
            raise DaypartError("next events must be from 1 to 1,000")
        if not 0 < self.pause_minutes <= 525_600:
            raise DaypartError("pause minutes must be above 0 and at most 525,600")
        if not self.play_seconds >= 0:
            raise DaypartError("play seconds must be at least 0")

    @property
    def pause_ms(self) -> int:
        return round(self.pause_minutes * 60_000)


class LookaheadBuffer:
    """Buffers the events from `max_cooldown_ms` before the replay cursor to shortly after it."""

    def __init__(
        self, frames: Iterator[pd.DataFrame], relevance: Relevance, max_cooldown_ms: float = 0
    ) -> None:
        self._frames, self._max_cooldown_ms = frames, max_cooldown_ms
        self._relevance = relevance
        self._events = np.empty((0, 5), np.int64)  # by user, then in time order
        self._buffered_until = -np.inf
        self._event_ids = KeyIndex()

    def find_relevant_tracks(self, users: Ints, times: Ints, cooldowns_ms: Floats) -> Ints:
        """Return `[requests, next_events]` track keys, padded with `NO_TRACK`.

        `times` must ascend across calls. Duplicates and feedback events are ignored. A track with
        an event in the `cooldowns_ms[i]` up to `times[i]` is left out.
        """
        relevance = self._relevance
        horizon_ms = relevance.next_events * relevance.pause_ms
        if self._buffered_until <= times[-1] + horizon_ms:
            # Twice the horizon, to sort less often.
            self._fill_buffer(times[0] - self._max_cooldown_ms, int(times[-1]) + 2 * horizon_ms)
        tracks = np.full((len(users), relevance.next_events), NO_TRACK)
        _collect_labels(self._events, users, times, relevance.pause_ms, tracks)
        _clear_recent_labels(self._events, users, times, cooldowns_ms, tracks)
        return tracks

    def _fill_buffer(self, start: float, end: int) -> None:
        parts = [self._events[self._events[:, _TIME] >= start]]
        while self._buffered_until <= end:
            frame = next(self._frames, None)
            self._buffered_until = np.inf if frame is None else frame["timestamp"].iloc[-1]
            if frame is not None:
                events = self._encode_events(frame)
                parts.append(events[events[:, _TIME] >= start])
        events = np.concatenate(parts)
        self._events = events[np.argsort(events[:, _USER], kind="stable")]

    def _encode_events(self, frame: pd.DataFrame) -> Ints:
        times = frame["timestamp"].to_numpy(np.int64)
        tracks = hash_ids(frame["track_id"].tolist())
        users = hash_ids(frame["user_id"].tolist())
        types = get_frame_types(frame, self._relevance.play_seconds * 1000)
        identities = compute_identities(frame["event_id"].tolist(), tracks, times)
        # A copy without an ID has its original's time, so `_collect_labels` sees both.
        with_id, known_count = np.flatnonzero(frame["event_id"] != ""), len(self._event_ids)
        rows = self._event_ids.add_keys(hash_pairs(users[with_id], identities[with_id]))
        is_kept = types <= SKIP
        is_kept[with_id] &= rows > np.maximum.accumulate(np.append(known_count - 1, rows))[:-1]
        columns = users, times, tracks, identities, types.astype(np.int64)
        events: Ints = np.column_stack(columns)[is_kept]
        return events


@compile_kernel
def _find_user_rows(events: Ints, user: int, time: int) -> tuple[int, int, int]:
    """Return the first row of `user`, their first row after `time`, and the end of their rows."""
    start = int(np.searchsorted(events[:, _USER], user, "left"))
    end = int(np.searchsorted(events[:, _USER], user, "right"))
    return start, start + int(np.searchsorted(events[start:end, _TIME], time, "right")), end


@compile_kernel
def _clear_recent_labels(
    events: Ints, users: Ints, times: Ints, cooldowns_ms: Floats, tracks: Ints
) -> None:
    for i in range(len(users)):
        start, row, _ = _find_user_rows(events, users[i], times[i])
        while cooldowns_ms[i] and row > start:
            row -= 1
            if times[i] - events[row, _TIME] > cooldowns_ms[i]:
                break
            for column in range(tracks.shape[1]):
                if tracks[i, column] == events[row, _TRACK]:
                    tracks[i, column] = NO_TRACK


@compile_kernel
def _collect_labels(events: Ints, users: Ints, times: Ints, pause_ms: int, tracks: Ints) -> None:
    identities = np.empty(tracks.shape[1], np.int64)
    for i in range(len(users)):
        last_time, event_count, track_count = times[i], 0, 0
        _, next_row, end = _find_user_rows(events, users[i], last_time)
        for row in range(next_row, end):
            if events[row, _TIME] - last_time > pause_ms:
                break
            identity, track = events[row, _IDENTITY], events[row, _TRACK]
            if identity in identities[:event_count]:
                continue
            if events[row, _TYPE] != SKIP and track not in tracks[i, :track_count]:
                tracks[i, track_count] = track
                track_count += 1
            last_time, identities[event_count] = events[row, _TIME], identity
            event_count += 1
            if event_count == len(identities):
                break
