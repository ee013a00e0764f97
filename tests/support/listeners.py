"""Events with known centroids: low energy at night, and high energy in the morning."""

FEATURES = "energy,valence"
TRACKS = {"calm": [0.1, 0.2], "mild": [0.5, 0.5], "loud": [0.9, 0.8]}


def build_event(user, track, timestamp, **fields):
    return {"user_id": user, "track_id": track, "timestamp": timestamp, **fields}


def build_request(user, tracks=("mild", "calm", "loud"), **fields):
    candidates = [{"track_id": track} for track in tracks]
    return {"request_id": "r", "user_id": user, "candidates": candidates, **fields}


async def load_tracks(daypart, tracks):
    rows = [{"track_id": id_, "energy": a, "valence": b} for id_, (a, b) in tracks.items()]
    await daypart.publish_messages("catalog", rows)
    await daypart.worker.generation.follower.sync_topics()


async def send_sample_events(daypart, user="ann"):
    """The user plays at 01:00 and 08:00 in Tokyo, and another plays `mild` in the morning."""
    await load_tracks(daypart, TRACKS)
    plays = [
        build_event(user, "calm", "2024-03-04T16:00:00Z", time_zone="Asia/Tokyo"),
        build_event(user, "loud", "2024-03-04T23:00:00Z", time_zone="Asia/Tokyo"),
        build_event("bob", "mild", "2024-03-05T08:00:00Z"),
    ]
    await daypart.send("events", plays)
