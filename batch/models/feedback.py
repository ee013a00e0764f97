"""Which rows are positive feedback, and which show that the user knows the item."""

import numpy as np
import pandas as pd

from daypart.ranking.arrays import Bools, Floats
from daypart.ranking.profiles.events import PLAY_MS, is_skip
from daypart.schemas.errors import DaypartError

_MAX_COUNT = 1e12
_POSITIVE_FEEDBACK_TYPES = ["like", "playlist_add"]
_NON_POSITIVE_TYPES = ["skip", "unlike", "dislike", "undislike", "impression"]


def get_play_counts(rows: pd.DataFrame) -> Floats | None:
    """Return the `(rows,)` `count` column of plays, if any. A text column is a context."""
    if "rating" in rows or "count" not in rows or rows["count"].dtype.kind not in "iuf":
        return None
    counts = rows["count"].fillna(1).to_numpy(np.float64)
    if not ((counts >= 0) & (counts <= _MAX_COUNT)).all():
        raise DaypartError(f"every count must be from 0 to {_MAX_COUNT:g}")
    return counts


def is_seen(rows: pd.DataFrame) -> Bools:
    """Return a mask of all `rows` except impressions and those with a `count` of 0."""
    counts = get_play_counts(rows)
    return ~_has_type(rows, ["impression"]) & (True if counts is None else counts > 0)


def drop_skips(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the ratings of `rows` or, without any, its plays, likes and playlist additions."""
    mask = is_seen(rows) & ~_has_type(rows, _NON_POSITIVE_TYPES)
    if "ms_played" in rows and "rating" not in rows:
        mask &= ~is_skip(rows["ms_played"]) | _has_type(rows, _POSITIVE_FEEDBACK_TYPES)
    if not mask.any():
        raise DaypartError(f"no ratings or plays to train on (under {PLAY_MS // 1000} s is a skip)")
    return rows if mask.all() else rows[mask]


def convert_implicit_ratings(rows: pd.DataFrame, keep_binary: bool) -> tuple[pd.DataFrame, str]:
    """Convert constant ratings, and 0/1 ratings unless `keep_binary`, to plays.

    Return the rows, and a note for the user that is empty if they are unchanged.
    """
    levels = set(rows["rating"].unique()) if "rating" in rows else set()
    if len(levels) == 1:
        return rows.drop(columns="rating"), f"every rating is {levels.pop():g}, so rows are plays"
    if levels != {0, 1} or keep_binary:
        return rows, ""
    plays, is_zero = rows.drop(columns="rating"), rows["rating"] == 0
    pair_count = len(rows.drop_duplicates(["user_id", "item_id"]))
    if pair_count == rows["user_id"].nunique() * rows["item_id"].nunique():
        return plays[~is_zero], "the ratings are a full 0/1 matrix, so 1 is a play and 0 is no row"
    ms_played = np.where(is_zero, 0, rows.get("ms_played", np.nan))
    return plays.assign(ms_played=ms_played), "every rating is 0 or 1, so 1 is a play and 0 a skip"


def _has_type(rows: pd.DataFrame, types: list[str]) -> Bools:
    if "rating" in rows or "type" not in rows:
        return np.zeros(len(rows), np.bool_)
    return rows["type"].isin(types).to_numpy()
