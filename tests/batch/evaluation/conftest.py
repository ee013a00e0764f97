import numpy as np
import pandas as pd
import pytest

from daypart.schemas.features import SPOTIFY_RANGES


@pytest.fixture(scope="session")
def synthetic_tracks():
    """60 tracks whose energy rises with their number."""
    rng = np.random.default_rng(0)
    columns = {
        name: low + (high - low) * rng.uniform(0.45, 0.55, 60)
        for name, (low, high) in SPOTIFY_RANGES.items()
    }
    ids = [f"t{n}" for n in range(60)]
    return pd.DataFrame({"track_id": ids, **columns, "energy": np.linspace(0, 1, 60)})


@pytest.fixture(scope="session")
def synthetic_plays():
    """Even users play calm tracks in the morning and lively ones at night; odd users the reverse.

    No user plays a track twice.
    """
    rng = np.random.default_rng(0)
    rows = [
        (f"u{user}", f"t{track}", time_of_day, str(rng.integers(1, 4)))
        for user in range(20)
        for time_of_day, first in (("morning", 40 * (user % 2)), ("night", 40 - 40 * (user % 2)))
        for track in first + rng.choice(20, 12, replace=False)
    ]
    return pd.DataFrame(rows, columns=["user_id", "track_id", "time_of_day", "fold"])


@pytest.fixture(scope="session")
def synthetic_lists(synthetic_plays):
    """Every track in a random order, for each user, time of day and fold."""
    rng = np.random.default_rng(0)
    lists = synthetic_plays.drop(columns="track_id").drop_duplicates(ignore_index=True)
    tops = [" ".join(f"t{n}" for n in rng.permutation(60)) for _ in lists.index]
    return lists.assign(top_60=tops)


@pytest.fixture(scope="session")
def synthetic_ratings():
    """Ratings that depend on the item, and on the mood in a way that differs by user."""
    rng = np.random.default_rng(0)
    users, items, happy = (rng.integers(0, high, 1_200) for high in (12, 15, 2))
    ratings = 2 + items / 10 + 1.5 * (happy == users % 2) + rng.normal(0, 0.1, len(users))
    moods = np.where(happy, "happy", "sad")
    return pd.DataFrame({"user_id": users, "item_id": items, "rating": ratings, "mood": moods})
