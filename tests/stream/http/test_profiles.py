"""Profile summaries over HTTP, and the Node example that reads them."""

import asyncio
import os
import shutil
from pathlib import Path

import pytest
from listeners import FEATURES, build_event
from sidecar import run_sidecar
from xxhash import xxh3_64_hexdigest

from daypart.schemas.summaries import MAX_LIMIT, MAX_USERS

EXAMPLE_PATH = Path(__file__).parents[3] / "examples" / "read-profiles.mjs"
MORNING_MS = 1_709_625_600_000  # 2024-03-05 08:00 UTC
HOUR_MS = 3_600_000
LABELS = {
    "t1": {"track_id": "t1", "artist_id": "a1", "title": "Aube", "artist_name": "Ünï"},
    "t2": {"track_id": "t2", "artist_id": "a1"},
    "t3": {"track_id": "t3", "artist_id": "a2"},
}


def build_entry(track_id, **fields):
    return {"track_key": xxh3_64_hexdigest(track_id.encode()), **LABELS.get(track_id, {}), **fields}


async def send_history(sidecar, events):
    """Load the catalogue, and send ann's `events`: (track, ms after `MORNING_MS`, type)."""
    tracks = [labels | {"energy": 0.5, "valence": 0.25} for labels in LABELS.values()]
    await sidecar.publish_messages("catalog", tracks)
    await sidecar.worker.generation.follower.sync_topics()
    await sidecar.send(
        "events",
        [build_event("ann", track, MORNING_MS + ms, type=kind) for track, ms, kind in events],
    )


async def post_profiles(sidecar, user_ids, **fields):
    async with sidecar.http.post("/v1/profiles", json={"user_ids": user_ids, **fields}) as response:
        return response.status, await response.json()


async def test_summary_has_vectors_recent_tracks_and_top_artists_by_time_of_day():
    async with run_sidecar(features=FEATURES) as sidecar:
        night_ms = 17 * HOUR_MS
        plays = [("t2", 0), ("t1", 1), ("t1", 2), ("t3", 3), ("absent", night_ms)]
        other_events = [("t2", night_ms + 1, "skip"), ("t2", night_ms + 2, "impression")]
        await send_history(sidecar, [(*play, "play") for play in plays] + other_events)
        status, body = await post_profiles(sidecar, ["nobody", "ann"], limit=2)
    assert (status, body["features"], body["profiles"][0]) == (200, ["energy", "valence"], None)
    absent = build_entry("absent", timestamp_ms=MORNING_MS + night_ms)
    t3 = build_entry("t3", timestamp_ms=MORNING_MS + 3)
    empty = {"recent_tracks": [], "top_artists": []}
    assert body["profiles"][1] == {
        "user_id": "ann",
        "events": 7,
        "last_seen_ms": MORNING_MS + night_ms + 1,
        "conditions": {"time_of_day": {"morning": {"plays": 4, "vector": [0.5, 0.25]}}},
        "recent_tracks": [absent, t3],
        "times_of_day": {
            "night": {"recent_tracks": [absent], "top_artists": []},
            "morning": {
                "recent_tracks": [t3, build_entry("t1", timestamp_ms=MORNING_MS + 2)],
                "top_artists": [build_entry("t1", plays=3), build_entry("t3", plays=1)],
            },
            "afternoon": empty,
            "evening": empty,
        },
        "like_count": 0,
        "likes": [],
        "dislike_count": 0,
        "dislikes": [],
    }


async def test_likes_and_dislikes_are_those_in_force():
    types_by_track = {
        "liked": ["like"],
        "unliked": ["like", "unlike"],
        "liked-after-dislike": ["dislike", "like"],
        "liked-again": ["like", "dislike", "undislike"],
        "disliked-after-like": ["like", "dislike"],
        "disliked-again": ["dislike", "like", "unlike"],
        "undisliked": ["dislike", "undislike"],
    }
    pairs = [(track, kind) for track, kinds in types_by_track.items() for kind in kinds]
    async with run_sidecar(features=FEATURES) as sidecar:
        await send_history(sidecar, [(track, ms, kind) for ms, (track, kind) in enumerate(pairs)])
        (summary,) = (await post_profiles(sidecar, ["ann"]))[1]["profiles"]
    for name, expected in {
        "like": ["liked-again", "liked-after-dislike", "liked"],
        "dislike": ["disliked-again", "disliked-after-like"],
    }.items():
        actual = [entry["track_key"] for entry in summary[f"{name}s"]]
        assert actual == [build_entry(track)["track_key"] for track in expected]
        assert summary[f"{name}_count"] == len(expected)


async def test_limits_are_enforced_and_a_recovering_shard_gives_503(monkeypatch):
    async with run_sidecar() as sidecar:
        assert (await post_profiles(sidecar, []))[1]["profiles"] == []
        user_ids = list(range(MAX_USERS))
        assert (await post_profiles(sidecar, user_ids))[1]["profiles"] == [None] * MAX_USERS
        status, body = await post_profiles(sidecar, [*user_ids, "one more"])
        assert (status, "at most 100 items" in body["error"]) == (400, True)
        assert (await post_profiles(sidecar, ["ann"], limit=MAX_LIMIT + 1))[0] == 400
        monkeypatch.setattr(sidecar.worker.generation.monitor, "check_revision", lambda *_: False)
        response = await sidecar.http.post("/v1/profiles", json={"user_ids": ["ann"]})
        assert (response.status, response.headers["Retry-After"]) == (503, "1")


@pytest.mark.skipif(not shutil.which("node"), reason="needs node on the PATH")
async def test_node_example_reads_more_users_than_one_call_allows():
    token, unknown_ids = "sésame-音", [f"u{number}" for number in range(MAX_USERS)]
    async with run_sidecar(features=FEATURES, http_token=token) as sidecar:
        await send_history(sidecar, [("t1", 0, "play"), ("t3", 1, "play"), ("t2", 2, "like")])
        settings = {"DAYPART_HTTP": f"127.0.0.1:{sidecar.http.port}", "DAYPART_HTTP_TOKEN": token}
        arguments = EXAMPLE_PATH, *unknown_ids, "ann"
        process = await asyncio.create_subprocess_exec(
            "node", *arguments, env=os.environ | settings, stdout=asyncio.subprocess.PIPE
        )
        output, _ = await process.communicate()
    assert output.decode().splitlines() == [
        *(f"{user_id}: unknown" for user_id in unknown_ids),
        "ann",
        "  last seen: 2024-03-05T08:00:00.002Z",
        "  morning vector: [0.5,0.25]",
        "  morning artists: a2, Ünï",
        "  recent tracks: t3, Aube",
        "  likes: t2",
    ]
