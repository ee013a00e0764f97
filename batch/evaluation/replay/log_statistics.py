"""Counts and the time range of a log."""

import numpy as np

from daypart.batch.evaluation.replay.log import ReplayLog
from daypart.ranking.arrays import Floats, Ints
from daypart.ranking.key_index import KeyIndex
from daypart.ranking.keys import hash_ids

_IDENTITY_COLUMNS = ["user_id", "track_id", "timestamp"]


class LogStatistics:
    """The result of one pass over the events of `log`."""

    def __init__(self, log: ReplayLog) -> None:
        self._catalog, self._uncatalogued, self.users = log.catalog, KeyIndex(), KeyIndex()
        self.start_ms = self.end_ms = 0
        self.has_zones = False
        self._logged_tracks, self._event_counts = KeyIndex(), np.zeros(0, np.int64)
        for frame in log.events.iter_frames([*_IDENTITY_COLUMNS, "time_zone"]):
            if not self.users:
                self.start_ms = int(frame["timestamp"].iloc[0])
            self.end_ms = int(frame["timestamp"].iloc[-1])
            self.has_zones |= bool((frame["time_zone"] != "").any())
            self.users.add_keys(hash_ids(frame["user_id"].unique().tolist()))
            counts = frame.drop_duplicates(_IDENTITY_COLUMNS)["track_id"].value_counts(sort=False)
            self.record_tracks(tracks := hash_ids(counts.index.tolist()))
            rows = self._logged_tracks.add_keys(tracks)
            padding = len(self._logged_tracks) - len(self._event_counts)
            self._event_counts = np.pad(self._event_counts, (0, padding))
            self._event_counts[rows] += counts.to_numpy()
        counts_with_absent = np.append(self._event_counts, 0)  # an absent track indexes the last
        self._novelty = -np.log2((counts_with_absent + 1) / (counts_with_absent.sum() + 1))

    @property
    def track_count(self) -> int:
        """The number of distinct tracks that are catalogued, in the log, or recorded."""
        return len(self._catalog) + len(self._uncatalogued)

    def get_novelty(self, tracks: Ints) -> Floats:
        """Return -log₂ of each of `tracks`' share of the events, adding one to both counts."""
        return np.asarray(self._novelty[self._logged_tracks.find_rows(tracks)])

    def record_tracks(self, tracks: Ints) -> None:
        """Include the track keys `tracks` in `track_count`."""
        self._uncatalogued.add_keys(tracks[self._catalog.get_tracks(tracks)[1]])
