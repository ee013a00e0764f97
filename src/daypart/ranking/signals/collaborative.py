"""Signals from all users' listening: transitions, neighbours, centroids and popularity."""

import numpy as np

from daypart.ranking.arrays import Floats32, Records, compile_helper
from daypart.ranking.prefetch import prefetch_item
from daypart.ranking.signals.centroids import CENTROID_NAMES, SHORT_TERM_COUNT, compute_cosines
from daypart.ranking.signals.neighbors import (
    NEIGHBOR_NAMES,
    TRANSITION_NAMES,
    compute_neighbor_shares,
    compute_transitions,
)
from daypart.ranking.signals.numbering import Numbering, copy_rows
from daypart.ranking.statistics import (
    POPULARITY_NAMES,
    ItemTable,
    find_rows,
)

_TRACK_CENTROID_DEPTH = 128  # events; the artists' centroids read the whole history

# In the order of the columns that `fill_collaborative_signals` writes.
COLLABORATIVE_SIGNALS = [
    f"{prefix}_{name}"
    for prefix, names in {
        "transition": TRANSITION_NAMES,
        "track_neighbors": NEIGHBOR_NAMES,
        "artist_neighbors": NEIGHBOR_NAMES,
        "track_centroid": CENTROID_NAMES[:SHORT_TERM_COUNT],
        "artist_centroid": CENTROID_NAMES,
        "track_popularity": POPULARITY_NAMES,
        "artist_popularity": POPULARITY_NAMES,
        "track_share": POPULARITY_NAMES[:2],
    }.items()
    for name in names
]


@compile_helper
def fill_collaborative_signals(
    events: Records,
    tracks: Numbering,
    artists: Numbering,
    track_table: ItemTable,
    artist_table: ItemTable,
    table: Floats32,
    column: int,
) -> None:
    """Fill `COLLABORATIVE_SIGNALS` in `[candidates, signals]` `table`, from `column` on."""
    track_rows = find_rows(track_table, tracks.keys)
    artist_rows = find_rows(artist_table, artists.keys)
    for row in track_rows[: tracks.listed_count]:
        prefetch_item(track_table.popularity, row * len(POPULARITY_NAMES))
    values = compute_transitions(events, tracks, track_table, track_rows)
    column = copy_rows(values, tracks.candidates, table, column)
    values = compute_neighbor_shares(events, tracks, track_table, track_rows)
    column = copy_rows(values, tracks.candidates, table, column)
    values = compute_neighbor_shares(events, artists, artist_table, artist_rows)
    column = copy_rows(values, artists.candidates, table, column)
    # np.int64, because numba compiles a kernel again for each literal argument
    short_term, long_term = np.int64(SHORT_TERM_COUNT), np.int64(len(CENTROID_NAMES))
    first_event = max(len(events) - _TRACK_CENTROID_DEPTH, 0)
    values = compute_cosines(
        events, tracks, track_table.embeddings, track_rows, first_event, short_term
    )
    column = copy_rows(values, tracks.candidates, table, column)
    values = compute_cosines(
        events, artists, artist_table.embeddings, artist_rows, np.int64(0), long_term
    )
    column = copy_rows(values, artists.candidates, table, column)

    by_track, by_artist = track_table.popularity, artist_table.popularity
    listed_tracks, listed_artists = np.empty(len(table), np.uint32), np.empty(len(table), np.uint32)
    for i in range(len(table)):
        listed_tracks[i] = track_rows[tracks.candidates[i]]
        listed_artists[i] = artist_rows[artists.candidates[i]]
    column = copy_rows(by_track, listed_tracks, table, column)
    column = copy_rows(by_artist, listed_artists, table, column)
    for i in range(len(table)):
        track, artist = listed_tracks[i], listed_artists[i]
        if by_artist[artist, 0] > 0:
            table[i, column] = by_track[track, 0] / (by_artist[artist, 0] + 0.02)
            table[i, column + 1] = by_track[track, 1] / (by_artist[artist, 1] + 0.1)
