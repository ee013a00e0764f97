"""Seeded synthetic tracks, events and requests for tests on real services."""

import numpy as np
import orjson
import pandas as pd
from oracle import FEATURES

START_MS = 1_709_251_200_000  # 1 March 2024
DAY_MS = 86_400_000
_ZONES = ["UTC", "Europe/Berlin", "America/New_York", "Asia/Kolkata"]
_CATALOGUED = 500

_random = np.random.default_rng(0)
TRACKS = pd.DataFrame(_random.random((_CATALOGUED, len(FEATURES))).round(4), columns=FEATURES)
TRACKS["loudness"] = (TRACKS["loudness"] * 50 - 45).round(2)  # some are clipped, at either end
TRACKS["tempo"] = (TRACKS["tempo"] * 200 + 40).round(2)
TRACKS.insert(0, "track_id", [f"t{number}" for number in range(_CATALOGUED)])


def generate_events(count, users=5, name="u", seed=0, start_ms=START_MS):
    """Generate distinct events in time order: a third skips, a few of uncatalogued tracks."""
    random = np.random.default_rng([seed, *name.encode()])
    return pd.DataFrame(
        {
            "event_id": [f"{name}-{seed}-{number}" for number in range(count)],
            "user_id": [f"{name}{number}" for number in random.integers(users, size=count)],
            "track_id": [f"t{number}" for number in random.integers(_CATALOGUED + 20, size=count)],
            "timestamp": start_ms + np.sort(random.choice(60 * DAY_MS, count, replace=False)),
            "time_zone": random.choice(_ZONES, count),
            "ms_played": random.integers(90_000, size=count),
        }
    )


def to_keyed_messages(events):
    """Convert `events` to (key, value) messages."""
    rows = events.to_dict("records")
    # Copied, because each of orjson's results keeps a buffer of several kilobytes.
    return [(row["user_id"], memoryview(orjson.dumps(row)).tobytes()) for row in rows]


def build_request(request_id, user_id, size=20, **fields):
    candidates = [{"track_id": f"t{rank}", "score": 1 / (1 + rank)} for rank in range(size)]
    return {"request_id": request_id, "user_id": user_id, "candidates": candidates, **fields}


def build_requests(name, count, user_id="u0"):
    """Build unkeyed messages, whose IDs are `name` and a number."""
    return [(None, build_request(f"{name}{number}", user_id)) for number in range(count)]


def get_track_ids(response):
    return [item["track_id"] for item in response["items"]]
