"""The default first stage: each user's most played tracks, then popular unplayed ones."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from daypart.ranking.arrays import Ints
from daypart.schemas.messages import Candidate

NEW_SHARE = 0.2


def recommend_favourites(plays: pd.DataFrame, users: Ints, size: int) -> Iterator[list[Candidate]]:
    """Yield `size` candidates for each key in `users`, ordered by play count and then recency.

    `plays` is in time order, with keys in `user_id` and `track`, and track IDs in `item_id`.
    """
    tracks, keys = pd.factorize(plays["track"].to_numpy())
    last_rows = np.zeros(len(keys), np.int64)
    last_rows[tracks] = np.arange(len(tracks))
    popular = np.argsort(-(np.bincount(tracks) * len(tracks) + last_rows))[: 10 * size]

    unique_users, user_indices = np.unique(users, return_inverse=True)
    play_users = pd.Index(unique_users).get_indexer(pd.Index(plays["user_id"]))
    reversed_pairs = (play_users * len(keys) + tracks)[play_users >= 0][::-1]
    pairs, ages, counts = np.unique(reversed_pairs, return_index=True, return_counts=True)
    order = np.lexsort((ages, -counts, pairs // len(keys)))
    play_users, user_tracks = np.divmod(pairs[order], len(keys))
    counts, bounds = counts[order], play_users.searchsorted(np.arange(len(unique_users) + 1))

    track_ids = plays["item_id"].take(last_rows).to_numpy(object)
    played = np.zeros(len(keys), np.bool_)
    for user in user_indices:
        user_slice = slice(bounds[user], bounds[user + 1])
        known = user_tracks[user_slice]
        played[known] = True
        new = popular[~played[popular]][: max(int(size * NEW_SHARE), size - len(known))]
        played[known] = False
        known = known[: size - len(new)]
        scores = counts[user_slice][: len(known)].tolist() + [0] * len(new)
        candidates = zip(track_ids[np.append(known, new)].tolist(), scores, strict=True)
        yield [{"track_id": track_id, "score": score} for track_id, score in candidates]
