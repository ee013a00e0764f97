"""Reference profiles and scores, computed from the documented rules without Daypart's code."""

import math

import numpy as np
import pandas as pd

FEATURES = [
    *("acousticness", "danceability", "energy", "instrumentalness", "liveness"),
    *("loudness", "speechiness", "tempo", "valence"),
]
TIMES_OF_DAY = np.array(["night", "morning", "afternoon", "evening"])
TOLERANCE = 1e-6


def scale_vectors(tracks, features=FEATURES):
    scaled = tracks.assign(loudness=(tracks["loudness"] + 40) / 40, tempo=tracks["tempo"] / 220)
    return scaled.set_index("track_id")[features].dropna().clip(0, 1)


def compute_centroids(events, tracks, by, features=FEATURES):
    """Compute play counts and mean features, grouped by the columns `by` and the time of day."""
    plays = events[~(events["ms_played"] < 30_000)].reset_index(drop=True)
    timestamps = pd.to_datetime(plays["timestamp"], unit="ms", utc=True)
    hours = timestamps.groupby(plays["time_zone"]).transform(
        lambda group: group.dt.tz_convert(group.name).dt.hour
    )
    plays["time_of_day"] = TIMES_OF_DAY[hours.to_numpy(int) // 6]
    plays = plays.join(scale_vectors(tracks, features), on="track_id", how="inner")
    groups = plays.groupby([*by, "time_of_day"])
    return groups[features].mean().assign(plays=groups.size())


def check_profiles(deployment, events, tracks, features=FEATURES):
    """Counts must be exact, and centroids close. Returns the largest error of a centroid."""
    counts = events.groupby("user_id").size().to_dict()
    profiles = deployment.read_profiles(counts)
    assert {user: p and p["events"] for user, p in profiles.items()} == counts
    actual = {
        (user, condition): entry
        for user, profile in profiles.items()
        for condition, entry in profile["conditions"].get("time_of_day", {}).items()
    }
    return _compare_centroids(
        actual, compute_centroids(events, tracks, ["user_id"], features), features
    )


def check_all_profiles(deployment, events, tracks, features=FEATURES):
    """Check the profiles and the global centroids. `events` must be all ingested events."""
    personal = check_profiles(deployment, events, tracks, features)
    actual = deployment.read_global_centroids()["time_of_day"]
    return max(
        personal,
        _compare_centroids(actual, compute_centroids(events, tracks, [], features), features),
    )


def _compare_centroids(actual, expected, features):
    assert {key: entry["plays"] for key, entry in actual.items()} == expected["plays"].to_dict()
    means = pd.DataFrame([actual[key]["centroid"] for key in expected.index])
    assert list(means) == features
    error = np.abs(means.to_numpy() - expected[features].to_numpy()).max()
    assert error <= TOLERANCE
    return error


def compute_paper_scores(candidates, centroid, vectors_by_track, weight=0.3, opposite=False):
    """Compute λ · Sim + (1 − λ) · Rec for each of the distinct `candidates`."""
    tracks = [candidate["track_id"] for candidate in candidates]
    scores = [candidate.get("score") for candidate in candidates]
    if None in scores or min(scores) == max(scores):
        scores = [-index for index in range(len(scores))]
    distances = {
        t: math.dist(vectors_by_track[t], centroid) for t in tracks if t in vectors_by_track
    }
    similar = {t: 1 - d for t, d in zip(distances, _scale_min_max(distances.values()), strict=True)}
    unknown = sum(similar.values()) / len(similar)
    sims = [similar.get(track, unknown) for track in tracks]
    return {
        track: weight * (1 - sim if opposite else sim) + (1 - weight) * rec
        for track, sim, rec in zip(tracks, sims, _scale_min_max(scores), strict=True)
    }


def check_list(response, scores):
    """The scores must be close, and the order theirs. Only rounding may swap two tracks."""
    ranks = {track: rank for rank, track in enumerate(scores, 1)}
    assert {item["track_id"]: item["original_rank"] for item in response["items"]} == ranks
    expected = np.array([scores[item["track_id"]] for item in response["items"]])
    assert np.abs(expected - [item["score"] for item in response["items"]]).max() <= TOLERANCE
    assert np.diff(expected).max() <= 1e-9


def _scale_min_max(values):
    low, high = min(values), max(values)
    return [(value - low) / (high - low) if high > low else 0.5 for value in values]
