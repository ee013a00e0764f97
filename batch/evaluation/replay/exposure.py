"""What a scorer's top lists contain, whether or not it was played."""

from math import nan

import numpy as np

from daypart.batch.evaluation.replay.batches import ReplayBatch
from daypart.batch.evaluation.replay.log_statistics import LogStatistics
from daypart.ranking.arrays import Ints
from daypart.ranking.key_index import KeyIndex


class Exposure:
    """Accumulates the coverage, repeats, novelty and artist diversity of top-k lists."""

    def __init__(self, statistics: LogStatistics) -> None:
        self._statistics, self._tracks = statistics, KeyIndex()
        self._position_count = self._repeat_count = 0
        self._artist_position_count = self._distinct_artist_count = 0
        self._novelty_sum = 0.0

    def add_lists(self, batch: ReplayBatch, top_k: Ints) -> None:
        """Add the `[lists, k]` candidate indices `top_k`, which are padded with -1."""
        indices = top_k[top_k >= 0]
        self._tracks.add_keys(tracks := batch.lists.tracks[indices])
        self._position_count += len(indices)
        self._repeat_count += int(batch.heard[indices].sum())
        self._novelty_sum += float(self._statistics.get_novelty(tracks).sum())
        artists = np.sort(np.append(batch.tracks.metadata["artist"], 0)[top_k])  # 0 is unknown
        self._artist_position_count += int(np.count_nonzero(artists))
        self._distinct_artist_count += int(np.count_nonzero(np.diff(artists, prepend=0)))

    def compute_metrics(self) -> dict[str, float]:
        """Return each metric by its JSON key. One that has no data is NaN."""
        return {
            "coverage_percent": 100 * len(self._tracks) / (self._statistics.track_count or nan),
            "repeat_percent": 100 * self._repeat_count / (self._position_count or nan),
            "novelty_bits": self._novelty_sum / (self._position_count or nan),
            "artist_diversity_percent": (
                100 * self._distinct_artist_count / (self._artist_position_count or nan)
            ),
        }
