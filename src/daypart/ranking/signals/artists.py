"""Signals and gates from the listener's history with each candidate's artist."""

import numpy as np

from daypart.ranking.arrays import Floats, Floats32, Records, compile_helper
from daypart.ranking.signals.numbering import Numbering, copy_rows
from daypart.ranking.signals.timeline import ONE, compute_decay

# In the order of the columns that `fill_artist_signals` writes.
ARTIST_SIGNALS = [
    f"artist_{name}"
    for name in (
        *("plays_hour", "plays_day", "plays_week", "plays", "recency", "last", "streak", "skips"),
        *("skips_lately", "time_of_day", "sessions", "new_now", "new_lately", "variety", "runs"),
        *("follows", "list_count", "list_rank"),
    )
]
ARTIST_GATES = ["same_artist_now", "same_artist_lately", "new_artists", "artists_on_list"]

_ROW = np.dtype([(name, np.float32) for name in ARTIST_SIGNALS[:-2]])
_HIT = np.dtype(
    [
        ("follows", np.float32),  # how closely the event follows the artists of the last events
        ("event", np.uint16),
        ("is_run", np.bool_),  # it follows another track of its artist
        ("opens_session", np.bool_),  # it is its artist's first in the session
    ]
)


@compile_helper
def fill_artist_signals(
    events: Records, artists: Numbering, table: Floats32, first_column: int, gates: Floats32
) -> None:
    """Fill `ARTIST_SIGNALS` in `[candidates, signals]` `table`, and `[ARTIST_GATES]` `gates`."""
    numbers, listed_count = artists.history, artists.listed_count
    values, counts = np.zeros(listed_count, _ROW), np.zeros(len(artists.keys), np.int32)
    for artist in numbers:
        counts[artist] += 1
    recurrences, streak_weight = np.zeros(len(artists.keys)), 1.0
    for i in range(len(events) - 1, max(len(events) - 20, 0) - 1, -1):
        artist = numbers[i]
        is_recent = (artist > 0) & (i >= len(events) - 10)
        recurrences[artist] = max(recurrences[artist], is_recent * streak_weight / counts[artist])
        if 0 < artist < listed_count:
            values[artist]["artist_streak"] += (0.3 + 0.7 * events[i]["played"]) * streak_weight
        streak_weight *= 0.7

    for hit in _list_artist_events(events, artists, recurrences, gates):
        event, row = events[hit["event"]], values[numbers[hit["event"]]]
        played, is_new_track = event["played"], event["previous"] < 0
        distance = np.float32(len(events) - 1 - hit["event"])
        row["artist_plays_hour"] += played * event["hour_decay"]
        row["artist_plays_day"] += played * event["day_decay"]
        row["artist_plays_week"] += played * event["decay"]
        row["artist_plays"] += played
        row["artist_skips_lately"] += (ONE - played) * event["hour_decay"]
        row["artist_time_of_day"] += played * event["proximity"] * event["decay"]
        row["artist_sessions"] += hit["opens_session"] * compute_decay(event["sessions_ago"], 10)
        row["artist_new_now"] += is_new_track * compute_decay(distance, 4)
        row["artist_new_lately"] += is_new_track * played * compute_decay(distance, 60)
        row["artist_variety"] += is_new_track
        row["artist_runs"] += hit["is_run"]
        row["artist_follows"] += hit["follows"] * (distance >= 10)

    for artist in range(1, listed_count):
        count = counts[artist]
        if count:
            row, lag = values[artist], len(events) - 1 - artists.latest[artist]
            row["artist_recency"], row["artist_last"] = compute_decay(lag, 10), lag == 0
            row["artist_skips"] = (count - row["artist_plays"]) / (count + 1)
            row["artist_variety"] /= count + 2
            row["artist_runs"] /= count + 2
    matrix = values.view(np.float32).reshape(listed_count, -1)
    _fill_list_signals(artists, table, copy_rows(matrix, artists.candidates, table, first_column))


@compile_helper
def _list_artist_events(
    events: Records, artists: Numbering, recurrences: Floats, gates: Floats32
) -> Records:
    """Return a `_HIT` for each event of a candidate's artist, and fill `gates`."""
    numbers, listed_count = artists.history, artists.listed_count
    hits, count = np.empty(len(events), _HIT), np.uint64(0)
    previous = np.zeros(len(artists.keys), np.int32)  # 1 + the index of the artist's last event
    follows, last_artist = 0.0, numbers[0]
    for i in range(len(events)):
        hit, artist, position = hits[count], numbers[i], events[i]["position"]
        is_run = (position > 0) & (last_artist == artist) & (events[i]["previous"] != i - 1)
        hit["event"], hit["is_run"], hit["follows"] = i, is_run, follows * (position > 0)
        hit["opens_session"] = previous[artist] <= i - position
        count += np.uint64((artist > 0) & (artist < listed_count))
        follows = follows * (0.75 * (position > 0)) + recurrences[artist]
        if len(events) - i <= 128 and artist:
            gates[0] += (is_run - gates[0]) / np.float32(4)
            gates[1] += (is_run - gates[1]) / np.float32(40)
            gates[2] += ((previous[artist] == 0) - gates[2]) / np.float32(15)
            gates[3] += ((artist < listed_count) - gates[3]) / np.float32(8)
        previous[artist], last_artist = i + 1, artist
    return hits[: np.int64(count)]


@compile_helper
def _fill_list_signals(artists: Numbering, table: Floats32, column: int) -> None:
    """Write how many candidates an artist has, and the reciprocal of each one's rank among them."""
    numbers, counts = artists.candidates, np.zeros(artists.listed_count, np.float32)
    for i in range(len(numbers)):
        counts[numbers[i]] += numbers[i] > 0
        table[i, column + 1] = (numbers[i] > 0) / max(counts[numbers[i]], 1)
    for i in range(len(numbers)):
        table[i, column] = counts[numbers[i]]
