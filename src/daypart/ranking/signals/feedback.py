"""Linear signals from likes, playlist additions and impressions."""

import numpy as np

from daypart.ranking.arrays import Floats, Ints, Records, compile_fast_kernel
from daypart.ranking.signals.numbering import find_slot, number_items
from daypart.ranking.signals.timeline import WEEK, compute_decay
from daypart.schemas.profile_format import IMPRESSION, LIKE, PLAYLIST_ADD

FEEDBACK_SIGNALS = ("liked", "in_playlist", "liked_artist", "impressions")


@compile_fast_kernel
def compute_feedback_signals(
    records: Records, now: int, tracks: Ints, artists: Ints, history: Ints, history_times: Ints
) -> Floats:
    """Return `[FEEDBACK_SIGNALS, candidates]` for one list, each within [-1, 1].

    `records` hold only a track's latest like or unlike. `now` and `history_times` are in seconds.
    """
    by_track, by_artist = number_items(tracks, history), number_items(artists, artists[:0])
    flags = np.zeros((2, len(by_track.keys)))
    impressions, artist_counts = np.zeros(len(by_track.keys)), np.zeros(len(by_artist.keys))
    for record in records:
        track = by_track.slots[find_slot(by_track.slots, by_track.keys, record["track"], 0)]
        if record["type"] == LIKE or record["type"] == PLAYLIST_ADD:
            flags[int(record["type"] == PLAYLIST_ADD), track] = 1
            key = np.int64(record["artist"]) << 32
            artist_counts[by_artist.slots[find_slot(by_artist.slots, by_artist.keys, key, 0)]] += 1
        elif record["type"] == IMPRESSION:
            latest, seconds = by_track.latest[track], record["time"] // 1000
            if latest < 0 or history_times[latest] < seconds:
                impressions[track] += compute_decay(now - seconds, WEEK)
    artist_counts[0] = 0
    values = np.empty((4, len(tracks)))
    for i in range(len(tracks)):
        track, artist_count = by_track.candidates[i], artist_counts[by_artist.candidates[i]]
        values[0, i], values[1, i] = flags[0, track], flags[1, track]
        values[2, i] = artist_count / (artist_count + 1)
        values[3, i] = 0.0 - impressions[track] / (impressions[track] + 3)
    return values
