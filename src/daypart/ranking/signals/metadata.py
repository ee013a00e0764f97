"""Linear signals from the albums and genres of the candidates and of the latest events."""

from daypart.ranking.arrays import Bools, Floats, Ints, Records, compile_fast_kernel
from daypart.ranking.candidates import RECENT
from daypart.ranking.catalog import MAX_GENRES
from daypart.ranking.signals.timeline import DAY, compute_decay

METADATA_SIGNALS = ("same_album", "same_genre")


@compile_fast_kernel
def fill_metadata_signals(
    metadata: Records,
    bounds: Ints,
    times_ms: Ints,
    history_bounds: Ints,
    history_times: Ints,
    skipped: Bools,
    values: Floats,
) -> None:
    """Fill zeroed `[METADATA_SIGNALS, candidates]` `values` with shares of the latest plays.

    `metadata` is that of `CandidateBatch.lookup_tracks`. A play counts towards `same_genre` by the
    share of its genres that the candidate has.
    """
    for i in range(len(times_ms)):
        end, lag_weight = history_bounds[i + 1], 0.3
        for lag in range(min(RECENT, end - history_bounds[i])):
            recent = metadata[bounds[-1] + RECENT * i + lag]
            age = times_ms[i] // 1000 - history_times[end - 1 - lag]
            weight = lag_weight * compute_decay(age, DAY) * (not skipped[end - 1 - lag])
            lag_weight *= 0.7
            if recent["album"]:
                for item in range(bounds[i], bounds[i + 1]):
                    values[0, item] += weight * (metadata[item]["album"] == recent["album"])
            genres, genre_count = recent["genres"], 0
            for genre in genres:
                genre_count += genre != 0
            for genre in genres[:genre_count]:
                for item in range(bounds[i], bounds[i + 1]):
                    matches = 0
                    for j in range(MAX_GENRES):
                        matches += metadata[item]["genres"][j] == genre
                    values[1, item] += matches * weight / genre_count
