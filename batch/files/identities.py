"""Derive `event_id` for distinct rows that share a user, a track and a coarse timestamp."""

import numpy as np
import pandas as pd
from xxhash import xxh3_64_hexdigest

_IDENTITY = ["user_id", "track_id", "timestamp"]


def derive_event_ids(frame: pd.DataFrame, is_export: bool) -> pd.DataFrame:
    """Return `frame` with an `event_id`, hashed from track, time and `ms_played`, where needed.

    In a listener's export every row with `ms_played` gets one, so that it is the same in any
    overlapping export. In other files only the shorter of colliding rows do, so that the others
    keep the identity that they have as messages.
    """
    needs_id = (frame["ms_played"].notna() & (frame["event_id"] == "")).to_numpy(copy=True)
    if not is_export and needs_id.any():
        needs_id &= frame["timestamp"].duplicated(keep=False).to_numpy()
        rows = frame.loc[needs_id, [*_IDENTITY, "ms_played"]]
        longest = rows.groupby(_IDENTITY, sort=False)["ms_played"].transform("max")
        needs_id[np.flatnonzero(needs_id)] = rows["ms_played"] < longest
    if not needs_id.any():
        return frame
    columns = [frame.loc[needs_id, n].tolist() for n in ("timestamp", "ms_played", "track_id")]
    frame.loc[needs_id, "event_id"] = [
        xxh3_64_hexdigest(f"{timestamp} {ms_played} {track_id}".encode())
        for timestamp, ms_played, track_id in zip(*columns, strict=True)
    ]
    return frame
