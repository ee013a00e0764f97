"""Seeded synthetic messages in bulk. They are shaped for timing, and say nothing about quality."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from daypart.schemas.features import SPOTIFY_RANGES
from daypart.schemas.profile_format import MAX_TAIL
from daypart.schemas.settings import RankingSettings

TRACK_COUNT = 20_000
TASTE_COUNT = 100  # user n has taste n % TASTE_COUNT
TASTE_SIZE = 1_000
TRACKS_PER_ARTIST = 10
SKIP_SHARE = 0.37  # as in the real listening histories
ZONES = ("Europe/Berlin", "America/New_York", "Asia/Tokyo", "UTC")
NOW = int(time.time())
DAY_SECONDS = 86_400
# Tails of every length, as in a steady state, so that a timed run includes its compactions.
_TAIL_LENGTHS = [taste * MAX_TAIL // TASTE_COUNT for taste in range(TASTE_COUNT)]

type Message = tuple[str, str]  # key and value


def format_user_id(index: int) -> str:
    return f"user-{index}"


def _format_track_ids(users: np.ndarray, ranks: np.ndarray) -> list[str]:
    """Return the tracks at `ranks` of the tastes of `users`, in IDs as long as Spotify's."""
    indexes = (users % TASTE_COUNT * (TRACK_COUNT // TASTE_COUNT) + ranks) % TRACK_COUNT
    return [f"track-{index:016}" for index in indexes.tolist()]


def _sample_zipf(random: np.random.Generator, choice_count: int, count: int) -> np.ndarray:
    weights = 1 / np.arange(1, choice_count + 1)
    return random.choice(choice_count, count, p=weights / weights.sum())


def _format_timestamps(seconds: np.ndarray) -> list[str]:
    return np.datetime_as_string(seconds.astype("datetime64[s]"), timezone="UTC").tolist()


def _encode_events(users: np.ndarray, first_index: int, seconds: np.ndarray) -> Iterator[Message]:
    random = np.random.default_rng(first_index)
    tracks = _format_track_ids(users, _sample_zipf(random, TASTE_SIZE, len(users)))
    durations_ms = np.where(random.random(len(users)) < SKIP_SHARE, 8_000, 201_000).tolist()
    rows = zip(users.tolist(), tracks, _format_timestamps(seconds), durations_ms, strict=True)
    for index, (user, track, timestamp, ms) in enumerate(rows, first_index):
        key = format_user_id(user)
        value = (
            f'{{"event_id":"event-{index}","user_id":"{key}","track_id":"{track}",'
            f'"timestamp":"{timestamp}","time_zone":"{ZONES[user % len(ZONES)]}","ms_played":{ms}}}'
        )
        yield key, value


@dataclass(frozen=True)
class Workload:
    users: int = 10_000
    skewed: bool = False  # Zipf's law instead of equally active users
    full: bool = False  # whether every history is full before the first message
    candidates: int = 100
    embedding: int = 0  # its size, or 0 for the nine audio features
    fitted: bool = False  # whether weights with statistics and embeddings are published
    source_format: str = ""  # of a mapped source of the events, or "" for Daypart's own topic

    def __str__(self) -> str:
        return ", ".join(
            [
                f"{self.users:,} {'skewed' if self.skewed else 'even'} users",
                f"{'full' if self.full else 'new'} profiles",
                f"{self.embedding}-number embedding" if self.embedding else "9 features",
                *([f"mapped {self.source_format}"] if self.source_format else []),
            ]
        )

    @property
    def features(self) -> str:
        return f"embedding[{self.embedding}]" if self.embedding else ",".join(SPOTIFY_RANGES)

    @property
    def settings(self) -> RankingSettings:
        return RankingSettings(features=self.features)

    def count_initial_events(self, user_id: str) -> int:
        """Count the events in the profile of `user_id` before the first timed message."""
        if not self.full:
            return 0
        return self.settings.history + _TAIL_LENGTHS[int(user_id.split("-")[1]) % TASTE_COUNT]

    def list_tracks(self) -> pd.DataFrame:
        """Return each track's ID and artist."""
        indexes = np.arange(TRACK_COUNT)
        artists = [f"artist-{index // TRACKS_PER_ARTIST}" for index in indexes]
        return pd.DataFrame(
            {"track_id": _format_track_ids(0 * indexes, indexes), "artist_id": artists}
        )

    def generate_catalog(self) -> tuple[pd.DataFrame, np.ndarray]:
        """Return the tracks in raw units, and their scaled vectors."""
        columns = self.settings.feature_columns
        low, high = np.array([SPOTIFY_RANGES.get(column, (-1, 1)) for column in columns]).T
        tracks = self.list_tracks()
        raw = np.random.default_rng(0).uniform(low, high, (len(tracks), len(columns))).round(4)
        tracks = tracks.join(pd.DataFrame(raw, columns=columns))
        return tracks, (raw - low) / (high - low)

    def generate_histories(self) -> Iterator[Message]:
        """Generate a full history for one user of each taste, and one event for the others."""
        first_users = np.arange(TASTE_COUNT * self.settings.history) % TASTE_COUNT
        users = np.concatenate([first_users, np.arange(TASTE_COUNT, self.users)])
        seconds = np.linspace(NOW - 31 * DAY_SECONDS, NOW - DAY_SECONDS, len(users)).astype(int)
        return _encode_events(users, 0, seconds)

    def generate_tails(self) -> Iterator[Message]:
        """Generate the events that follow `generate_histories`, for one user of each taste."""
        users = np.repeat(np.arange(TASTE_COUNT), _TAIL_LENGTHS)
        return _encode_events(users, 1 << 40, np.full(len(users), NOW - DAY_SECONDS))

    def generate_sessions(self) -> Iterator[Message]:
        """Generate a log to fit weights on: 20 days of one session a day, for 200 users."""
        day, position, users = np.indices((20, 15, 2 * TASTE_COUNT)).reshape(3, -1)
        return _encode_events(users, 1 << 41, NOW - (60 - day) * DAY_SECONDS + 200 * position)

    def generate_events(self, count: int, id_offset: int = 0) -> Iterator[Message]:
        """Generate `count` events of the last day in time order, skipping `id_offset` event IDs."""
        first_index = TASTE_COUNT * self.settings.history + self.users + id_offset
        users = self._sample_users(count)
        seconds = np.linspace(NOW - DAY_SECONDS, NOW, count).astype(int)
        for start, end in pairwise([*range(0, count, 100_000), count]):
            yield from _encode_events(users[start:end], first_index + start, seconds[start:end])

    def generate_requests(self, count: int) -> Iterator[Message]:
        """Generate lists of each user's top tracks: the worst case for history signals."""
        random = np.random.default_rng(0)
        scores = np.linspace(1, 0, self.candidates).round(4).tolist()
        lists = []
        for taste in range(TASTE_COUNT):
            tracks = _format_track_ids(np.array(taste), random.permutation(self.candidates))
            pairs = zip(tracks, scores, strict=True)
            lists.append(",".join(f'{{"track_id":"{t}","score":{score}}}' for t, score in pairs))
        timestamp = _format_timestamps(np.array([NOW]))[0]
        for index, user in enumerate(self._sample_users(count).tolist()):
            key = format_user_id(user)
            value = (
                f'{{"request_id":"{index}","user_id":"{key}","timestamp":"{timestamp}",'
                f'"time_zone":"{ZONES[user % len(ZONES)]}",'
                f'"candidates":[{lists[user % TASTE_COUNT]}]}}'
            )
            yield key, value

    def _sample_users(self, count: int) -> np.ndarray:
        random = np.random.default_rng(self.users)
        if self.skewed:
            return _sample_zipf(random, self.users, count)
        return random.integers(self.users, size=count)
