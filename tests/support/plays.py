"""Small logs with many duplicates, and a reference implementation of the profile rules."""

from collections import defaultdict
from itertools import pairwise

import numpy as np
from hypothesis import strategies as st

WINDOW = 16
SETTINGS = {"features": "a,b", "history": WINDOW}
TIMES_OF_DAY = ["night", "morning", "afternoon", "evening"]

play = st.fixed_dictionaries(
    {
        "user_id": st.sampled_from(["u1", "u2", "{u}/3"]),
        "track_id": st.sampled_from(["t1", "t2", "t3"]),
        "timestamp": st.integers(0, 30).map(lambda hour: 1_700_006_400 + 3600 * hour),
    },
    optional={
        "event_id": st.integers(0, 160).map(str),
        "ms_played": st.sampled_from([0, 29_999, 30_000]),
        "features": st.fixed_dictionaries(
            {"a": st.floats(-9, 9)}, optional={"b": st.floats(-9, 9)}
        ),
    },
)
logs = st.lists(play, min_size=1, max_size=40) | st.lists(play, min_size=200, max_size=260)
cuts = st.lists(st.integers(0, 260), max_size=5)


def split_batches(log, indices):
    bounds = sorted({0, len(log), *(index % len(log) for index in indices)})
    return [log[start:end] for start, end in pairwise(bounds)]


def get_identity(event):
    return event.get("event_id") or (event["track_id"], event["timestamp"])


def deduplicate_events(log):
    """Return each user's events in arrival order, without duplicates."""
    accepted = defaultdict(list)
    for event in log:
        events = accepted[event["user_id"]]
        if get_identity(event) not in map(get_identity, events):
            events.append(event)
    return accepted


def compute_centroids(events):
    """Return the play count and mean features by time of day."""
    vectors = defaultdict(list)
    for event in events:
        features = event.get("features", {})
        if event.get("ms_played", 30_000) >= 30_000 and len(features) == 2:
            name = TIMES_OF_DAY[event["timestamp"] // 21_600 % 4]
            vectors[name].append([features["a"], features["b"]])
    return {name: (len(rows), np.mean(rows, axis=0)) for name, rows in vectors.items()}


def assert_centroids(conditions, events):
    actual, expected = conditions.get("time_of_day", {}), compute_centroids(events)
    assert actual.keys() == expected.keys()
    for name, (plays, mean) in expected.items():
        assert actual[name]["plays"] == plays
        np.testing.assert_allclose(list(actual[name]["centroid"].values()), mean, atol=1e-9)
