"""The times of generated requests."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from daypart.ranking.arrays import Bools, Floats
from daypart.ranking.key_index import KeyIndex
from daypart.ranking.keys import hash_ids
from daypart.ranking.profiles.events import get_frame_types
from daypart.schemas.profile_format import SKIP


def sample_request_events(
    frames: Iterable[pd.DataFrame],
    pause_ms: int,
    every: int,
    since: float,
    max_count: int,
    seed: int,
) -> tuple[pd.DataFrame, int]:
    """Return up to `max_count` events that trigger a request, and the count before sampling.

    A request is made a millisecond before each session, and with every `every`th event of a user.
    The rows are in time order, and their index numbers the requests before sampling.
    """
    rng = np.random.default_rng(seed)
    activity = _UserActivity()
    samples: list[pd.DataFrame] = []
    total = sample_count = 0
    for chunk in frames:
        frame = chunk[get_frame_types(chunk) <= SKIP]
        gaps, counts = activity.compute_gaps_and_counts(frame)
        is_start: Bools = ~(gaps <= pause_ms)
        is_periodic = counts % every == 0 if every else np.zeros_like(is_start)
        triggers = frame.assign(timestamp=frame["timestamp"] - is_start)[is_start | is_periodic]
        triggers = triggers[triggers["timestamp"] >= since]
        triggers.index = pd.RangeIndex(total, total + len(triggers))
        samples.append(triggers.assign(priority=rng.random(len(triggers))))
        total += len(triggers)
        sample_count += len(triggers)
        if max_count and sample_count > 2 * max_count:
            samples, sample_count = [_sample_rows(samples, max_count)], max_count
    return _sample_rows(samples, max_count).sort_values("timestamp", kind="stable"), total


def _sample_rows(parts: list[pd.DataFrame], max_count: int) -> pd.DataFrame:
    triggers = pd.concat(parts)
    return triggers.nsmallest(max_count, "priority").sort_index() if max_count else triggers


class _UserActivity:
    def __init__(self) -> None:
        self._users = KeyIndex()
        self._state = np.empty((0, 2))  # each user's latest time and event count

    def compute_gaps_and_counts(self, frame: pd.DataFrame) -> tuple[Floats, Floats]:
        """Return the time since the user's previous event, or NaN, and the user's running count."""
        users = self._users.add_keys(hash_ids(frame["user_id"].tolist()))
        added = np.full((len(self._users) - len(self._state), 2), np.nan)
        self._state = np.concatenate((self._state, added))
        times = frame["timestamp"].astype(np.float64)
        last_times, last_counts = self._state[users].T
        by_user = times.groupby(users, sort=False)
        previous = by_user.shift().to_numpy()
        gaps = times.to_numpy() - np.where(np.isnan(previous), last_times, previous)
        counts = by_user.cumcount().to_numpy() + 1 + np.nan_to_num(last_counts)
        self._state[users] = np.column_stack((times, counts))
        return gaps.astype(np.float64), counts
