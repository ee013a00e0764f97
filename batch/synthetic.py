"""Synthetic listeners and tracks, for the demo, tests and benchmarks. Deterministic for a seed.

Tracks belong to six styles. Each listener favours another style at each time of their local day,
listens in sessions, returns to favourite artists, plays albums in order, and skips what doesn't
fit. Track t has style `t % 6` and rank `t // 6`; consecutive ranks form albums, and then artists.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from daypart.ranking.arrays import Ints
from daypart.ranking.context import TIMES_OF_DAY, compute_week_slots, to_epoch_ms, to_local_ms
from daypart.ranking.profiles.events import is_skip
from daypart.schemas.errors import DaypartError
from daypart.schemas.features import SPOTIFY_RANGES

# Each style's mean features, scaled to [0, 1], in the order of SPOTIFY_RANGES
STYLES = {
    "ambient": (0.85, 0.22, 0.12, 0.88, 0.10, 0.42, 0.04, 0.36, 0.15),
    "folk": (0.78, 0.50, 0.33, 0.08, 0.14, 0.70, 0.04, 0.48, 0.45),
    "soul": (0.40, 0.66, 0.52, 0.05, 0.20, 0.77, 0.08, 0.44, 0.68),
    "pop": (0.14, 0.72, 0.72, 0.02, 0.16, 0.86, 0.09, 0.54, 0.78),
    "rock": (0.05, 0.42, 0.88, 0.12, 0.28, 0.88, 0.07, 0.64, 0.42),
    "dance": (0.03, 0.82, 0.86, 0.62, 0.14, 0.85, 0.07, 0.58, 0.52),
}
ZONES = (
    "Europe/Berlin",
    "America/New_York",
    "Asia/Tokyo",
    "Europe/London",
    "America/Sao_Paulo",
    "Asia/Kolkata",
    "America/Los_Angeles",
    "Australia/Sydney",
)

_HOUR_WEIGHTS = np.array([3, 2, 1, 1, 1, 2, 4, 8, 9, 6, 5, 5, 6, 6, 5, 5, 6, 8, 8, 7, 7, 6, 5, 4])
_MEAN_SESSION_LENGTH = 10
_CHOICE_RATES = np.array([[0.85], [0.75], [0.35]])  # preferred style, favourite, album order
_STYLE_SKIP_RATE, _OTHER_SKIP_RATE = 0.1, 0.6
_CHUNK_EVENTS = 1 << 18
_ALBUM_TRACKS, _ARTIST_TRACKS = 5, 10
_FAVOURITE_ARTISTS = 3  # per listener and style
_TITLE_WORDS = (
    ("Amber", "Distant", "Early", "Hollow", "Northern", "Paper", "Quiet", "Slow", "Winter"),
    ("Bridge", "Current", "Field", "Harbour", "Lantern", "Orbit", "Signal", "Tide"),
)


@dataclass(frozen=True)
class Synthetic:
    """About `users × days × sessions_a_day × 10` events, as frames like the file reader's.

    `feedback` adds likes, dislikes and other events, and a `type` column.
    """

    users: int = 100
    tracks: int = 1_200
    days: int = 28
    sessions_a_day: float = 1.5
    start: datetime = datetime(2024, 1, 1, tzinfo=UTC)
    seed: int = 0
    feedback: bool = False

    def __post_init__(self) -> None:
        if min(self.users, self.days) < 1 or self.tracks < len(STYLES) or self.sessions_a_day <= 0:
            raise DaypartError(f"need users, days, sessions_a_day > 0 and tracks >= {len(STYLES)}")

    @cached_property
    def user_ids(self) -> pd.Index[str]:
        return "u" + pd.RangeIndex(1, self.users + 1).astype("str")

    @cached_property
    def track_ids(self) -> pd.Index[str]:
        return "t" + pd.RangeIndex(1, self.tracks + 1).astype("str")

    def catalog(self) -> pd.DataFrame:
        """Return `track_id`, the nine features in Spotify's units, `style` and the metadata."""
        styles = np.arange(self.tracks) % len(STYLES)
        means = np.array(list(STYLES.values()))[styles]
        scaled = np.clip(self._create_rng(0).normal(means, 0.07), 0, 1)
        low, high = np.array(list(SPOTIFY_RANGES.values())).T
        frame = pd.DataFrame((low + scaled * (high - low)).round(3), columns=list(SPOTIFY_RANGES))
        frame.insert(0, "track_id", self.track_ids)
        return frame.assign(style=np.array(list(STYLES))[styles], **self._generate_metadata())

    def listeners(self) -> pd.DataFrame:
        """Return `user_id`, `time_zone`, and the style that each favours at each time of day."""
        styles = np.array(list(STYLES))[self._preferred_styles]
        frame = pd.DataFrame({"user_id": self.user_ids, "time_zone": np.resize(ZONES, self.users)})
        return frame.join(pd.DataFrame(styles, columns=list(TIMES_OF_DAY)))

    def events(self) -> pd.DataFrame:
        """Return all events, in time order."""
        events = pd.concat(self.event_chunks())
        return events.sort_values("timestamp", kind="stable", ignore_index=True)

    def event_chunks(self) -> Iterator[pd.DataFrame]:
        """Yield the same events in bounded memory, in chunks of users and not in time order."""
        events_per_user = self.days * self.sessions_a_day * _MEAN_SESSION_LENGTH
        chunk_users, event_count = max(1, int(_CHUNK_EVENTS / events_per_user)), 0
        for first_user in range(0, self.users, chunk_users):
            users = np.arange(first_user, min(first_user + chunk_users, self.users))
            chunk = self._generate_events(users, self._create_rng(2, first_user))
            if self.feedback:
                chunk = self._add_feedback(chunk, self._create_rng(3, first_user))
            event_numbers = pd.RangeIndex(event_count, event_count + len(chunk))
            yield chunk.assign(event_id="e" + event_numbers.astype("str"))
            event_count += len(chunk)

    @cached_property
    def _preferred_styles(self) -> Ints:
        """`[users, times of day]` styles. Most listeners prefer their calmest style at night."""
        affinities = self._create_rng(1).random((self.users, len(STYLES)))
        calm_first = np.sort(np.argsort(affinities)[:, : len(TIMES_OF_DAY)])
        is_inverted = np.arange(self.users)[:, None] % 3 == 2
        return np.where(is_inverted, calm_first[:, [3, 0, 1, 2]], calm_first[:, [0, 3, 2, 1]])

    def _create_rng(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *stream])

    def _generate_metadata(self) -> dict[str, Any]:
        tracks, rng = np.arange(self.tracks), self._create_rng(4)
        ranks, styles = np.divmod(tracks, len(STYLES))
        artists, albums = (
            ranks // n * len(STYLES) + styles for n in (_ARTIST_TRACKS, _ALBUM_TRACKS)
        )
        artist_numbers = pd.Index(artists + 1).astype("str")
        genres = pd.Series(
            [[name, f"{era} {name}"] for era in ("classic", "modern") for name in STYLES]
        )
        ages = rng.integers(1, 20 * 365, albums.max() + 1)[albums].astype("timedelta64[D]")
        adjectives, nouns = (
            pd.Index(words)[rng.integers(len(words), size=len(tracks))] for words in _TITLE_WORDS
        )
        return {
            "artist_id": "a" + artist_numbers,
            "album_id": "al" + pd.Index(albums + 1).astype("str"),
            "genres": genres.to_numpy()[artists % len(genres)],
            "explicit": rng.random(len(tracks)) < 0.1,
            "release_date": (np.datetime64(self.start.date()) - ages).astype(str),
            "duration_ms": 1000 * _compute_seconds(tracks),
            "title": adjectives + " " + nouns,
            "artist_name": pd.Index(list(STYLES)).str.title()[styles]
            + " Ensemble "
            + artist_numbers,
        }

    def _add_feedback(self, plays: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
        """Add the feedback that follows some of `plays`, and impressions of random tracks."""

        def sample_events(
            rows: pd.DataFrame, rate: float, event_type: str, delay_ms: int
        ) -> pd.DataFrame:
            rows = rows[rng.random(len(rows)) < rate]
            return rows.assign(
                timestamp=rows["timestamp"] + delay_ms, ms_played=np.nan, type=event_type
            )

        skipped = is_skip(plays["ms_played"])
        likes = sample_events(plays[~skipped], 0.04, "like", 500)
        impressions = sample_events(plays, 0.3, "impression", -500)
        impressions["track_id"] = self.track_ids[rng.integers(self.tracks, size=len(impressions))]
        parts = [
            plays.assign(type="play"),
            likes,
            sample_events(likes, 0.15, "unlike", 60_000),
            sample_events(plays[skipped], 0.05, "dislike", 500),
            sample_events(plays[~skipped], 0.02, "playlist_add", 700),
            impressions,
        ]
        return pd.concat(parts, ignore_index=True)

    def _generate_events(self, users: Ints, rng: np.random.Generator) -> pd.DataFrame:
        session_counts = rng.poisson(self.days * self.sessions_a_day, len(users))
        users = users.repeat(np.maximum(session_counts, 1))
        zones = np.array(ZONES, object)[users % len(ZONES)]
        hours = 24 * rng.integers(self.days, size=len(users)) + rng.random(len(users))
        hours += rng.choice(24, len(users), p=_HOUR_WEIGHTS / _HOUR_WEIGHTS.sum())
        local_times = to_epoch_ms(self.start) + (hours * 3600).astype(np.int64) * 1000
        starts = local_times - (to_local_ms(local_times, zones.tolist(), "UTC") - local_times)
        styles = self._preferred_styles[users, compute_week_slots(local_times) % len(TIMES_OF_DAY)]

        lengths = rng.geometric(1 / _MEAN_SESSION_LENGTH, len(users))
        session_rows = users, styles, starts, lengths.cumsum() - lengths
        users, styles, starts, first_rows = (values.repeat(lengths) for values in session_rows)
        tracks = self._choose_tracks(users, styles, first_rows, rng)
        skip_rates = np.where(tracks % len(STYLES) == styles, _STYLE_SKIP_RATE, _OTHER_SKIP_RATE)
        skipped = rng.random(len(tracks)) < skip_rates
        seconds = np.where(skipped, rng.integers(2, 25, len(tracks)), _compute_seconds(tracks))
        elapsed = seconds.cumsum()
        return pd.DataFrame(
            {
                "user_id": self.user_ids.take(users),
                "track_id": self.track_ids.take(tracks),
                "timestamp": starts + 1000 * (elapsed - (elapsed - seconds)[first_rows]),
                "event_id": "",
                "time_zone": pd.array(zones, "str").repeat(lengths),
                "ms_played": seconds * 1000.0,
            }
        )

    def _choose_tracks(
        self, users: Ints, styles: Ints, first_rows: Ints, rng: np.random.Generator
    ) -> Ints:
        """Sample a track per event. Favourite artists are adjacent, so that tastes overlap."""
        rows, style_size = np.arange(len(users)), self.tracks // len(STYLES)
        in_style, is_favourite, in_album_order = rng.random((3, len(rows))) < _CHOICE_RATES
        styles = np.where(in_style, styles, rng.integers(len(STYLES), size=len(rows)))
        draws = _sample_long_tail(_FAVOURITE_ARTISTS * _ARTIST_TRACKS, len(rows), rng)
        positions, artists = np.divmod(draws, _FAVOURITE_ARTISTS)
        artists = (artists + users * 7_919 + styles) % max(style_size // _ARTIST_TRACKS, 1)
        favourites = artists * _ARTIST_TRACKS + (positions + 3 * users) % _ARTIST_TRACKS
        ranks = np.where(is_favourite, favourites, _sample_long_tail(style_size, len(rows), rng))
        anchors = np.maximum.accumulate(np.where(in_album_order, first_rows, rows))
        artists, positions = np.divmod(ranks[anchors], _ARTIST_TRACKS)
        positions = (positions + rows - anchors) % _ARTIST_TRACKS
        ranks = (artists * _ARTIST_TRACKS + positions) % style_size
        return np.asarray(ranks * len(STYLES) + styles[anchors])


def _compute_seconds(tracks: Ints) -> Ints:
    return 150 + tracks * 37 % 120


def _sample_long_tail(limit: int, count: int, rng: np.random.Generator) -> Ints:
    """Draw `count` integers n below `limit`, with probability about ∝ 1 / (n + 1)."""
    return ((limit + 1.0) ** rng.random(count)).astype(np.int64) - 1
