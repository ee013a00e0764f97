"""Small synthetic ratings and plays, with known structure, for testing models."""

import numpy as np
import pandas as pd

CONTEXTS = ["mood", "location"]


def make_ratings(row_count=3000, seed=0):
    """Make ratings with two user clusters, item biases and a mood effect. `location` is noise."""
    rng = np.random.default_rng(seed)
    users, items = rng.integers(30, size=row_count), rng.integers(40, size=row_count)
    moods = rng.choice(["happy", "sad", ""], row_count)
    affinity = np.where(users % 2 == items % 2, 0.8, -0.8)
    lift = np.select([moods == "happy", moods == "sad"], [0.6, -0.6])
    rating = 3 + affinity + items / 40 - 0.5 + lift + rng.normal(0, 0.3, row_count)
    return _build_frame(users, items, moods, rng).assign(rating=rating.clip(1, 5))


def make_plays(row_count=3000, seed=0):
    """Make plays of items with the user's parity, skewed to low IDs, or high IDs when sad."""
    rng = np.random.default_rng(seed)
    users, moods = rng.integers(30, size=row_count), rng.choice(["happy", "sad", ""], row_count)
    ranks = (rng.random(row_count) ** 3 * 100).astype(int)
    items = 2 * np.where(moods == "sad", 99 - ranks, ranks) + users % 2
    return _build_frame(users, items, moods, rng)


def _build_frame(users, items, moods, rng):
    return pd.DataFrame(
        {
            "user_id": [f"u{user}" for user in users],
            "item_id": [f"i{item}" for item in items],
            "mood": moods,
            "location": rng.choice(["home", "out"], len(users)),
            "category": [f"c{item % 3}" for item in items],
        }
    )
