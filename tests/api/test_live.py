"""Reading live profiles from a real Redis: through the API, and through its functions."""

import json
import random
from hashlib import sha1

import orjson
import pytest
import redis
from services import Redis, RedisCluster

from daypart import api
from daypart.api.live import read_profiles
from daypart.schemas.summaries import MAX_LIMIT, MAX_USERS
from daypart.stream.kafka.memory import MemoryBroker
from daypart.stream.kafka.protocols import EVENTS, Topic
from daypart.stream.store.connection import Connection
from daypart.stream.worker import Worker

PLAY = {
    "user_id": 7,
    "track_id": "t1",
    "timestamp": "2024-03-05T07:41:00Z",
    "features": {"energy": 0.5},
}
USER_IDS = ["ann", "ünï/\n", "7", "nobody"]
SHARD_COUNT = 4


async def ingest_messages(settings, tracks, event_batches):
    broker = MemoryBroker()
    await broker.send_messages(Topic.CATALOG, [(None, orjson.dumps(track)) for track in tracks])
    async with (
        Connection(settings) as connection,
        Worker(settings, connection, broker).run_in_background(),
    ):
        for events in event_batches:
            await broker.send_messages(EVENTS, [(None, orjson.dumps(event)) for event in events])
            await broker.get_topic(EVENTS).wait_until_drained()


async def store_random_profiles(url):
    """Store profiles with a body, a tail, evicted tracks and late events. Return the settings."""
    rng = random.Random(0)
    settings = api.Settings(redis=url, features="energy,audio[3]", history=64, shards=SHARD_COUNT)
    tracks = [
        {"track_id": f"t{n}", "artist_id": f"a{n % 9}" * (n % 7 > 0), "title": f"音 {n}" * (n % 2)}
        | ({"energy": rng.random(), "audio": [rng.random(), 1, -2]} if n % 5 else {})
        for n in range(50)
    ]
    types = ["play"] * 8 + ["skip", "like", "unlike", "dislike", "undislike", "impression"]
    events = [
        {
            "user_id": rng.choices(USER_IDS, (60, 30, 1, 0))[0],
            "track_id": f"t{rng.randrange(60)}",
            "timestamp": 1_700_000_000_000 + rng.randrange(300) * 1_000_500,
            "type": rng.choice(types),
        }
        for _ in range(1_000)
    ]
    future_event = PLAY | {"user_id": "ann", "timestamp": "2100-01-01T00:00:00Z"}
    await ingest_messages(settings, tracks, [events[:960], [*events[960:], future_event]])
    return settings


async def test_a_live_profile_is_read_from_within_a_running_event_loop(services, monkeypatch):
    for name, value in services.items():
        monkeypatch.setenv(name, value)
    settings = api.Settings(features="energy")
    await ingest_messages(settings, [], [[PLAY]])

    in_process = api.Reranker(settings=settings)
    in_process.observe(PLAY)
    assert api.read_profile(7) == in_process.profile(7)
    assert api.read_profile(7)["conditions"]["time_of_day"]["morning"]["plays"] == 1
    assert api.read_profile("nobody") is None
    *unknown, summary = read_profiles([*range(8, 8 + MAX_USERS), 7])["profiles"]
    assert unknown == [None] * MAX_USERS
    assert summary["conditions"] == {"time_of_day": {"morning": {"plays": 1, "vector": [0.5]}}}


@pytest.mark.usefixtures("services")
async def test_redis_function_returns_what_the_api_returns():
    with Redis() as server, redis.Redis.from_url(server.url) as client:
        settings = await store_random_profiles(server.url)
        for limit in (0, 3, MAX_LIMIT):
            request = json.dumps({"user_ids": USER_IDS, "limit": limit})
            actual = json.loads(client.fcall_ro("daypart_profiles", 0, request))
            assert actual == read_profiles(USER_IDS, settings, limit=limit)
        assert min(len(actual["profiles"][0][name]) for name in ("likes", "dislikes")) > 3
        profile = json.loads(client.fcall_ro("daypart_profile", 0, "ann"))
        expected = api.read_profile("ann", settings)["conditions"]["time_of_day"]["night"]
        centroid = profile["conditions"]["time_of_day"]["night"]["centroid"]
        assert centroid == pytest.approx(expected["centroid"])
        for request in (
            "ann",
            '["ann"]',
            '{"user_ids": [7]}',
            json.dumps({"user_ids": ["ann"] * (MAX_USERS + 1)}),
            json.dumps({"user_ids": ["ann"], "limit": MAX_LIMIT + 1}),
        ):
            with pytest.raises(redis.ResponseError, match="usage: daypart_profiles"):
                client.fcall_ro("daypart_profiles", 0, request)
        with pytest.raises(redis.ResponseError, match="have this prefix"):
            client.fcall_ro("daypart_profiles", 0, '{"user_ids": []}', "misspelt")


@pytest.mark.usefixtures("services")
async def test_on_a_cluster_track_keys_are_resolved_in_their_own_shards():
    with RedisCluster() as cluster:
        url = cluster.environment["DAYPART_REDIS"]
        (expected,) = read_profiles(["ann"], await store_random_profiles(url))["profiles"]
        with redis.RedisCluster.from_url(url) as client:

            def call_function(name, number, request):
                shard_name = f"daypart:{{{number % SHARD_COUNT}}}"
                return json.loads(client.fcall_ro(name, 1, shard_name, json.dumps(request)))

            number, request = int(sha1(b"ann").hexdigest()[:4], 16), {"user_ids": ["ann"]}
            (actual,) = call_function("daypart_profiles", number, request)["profiles"]
            assert actual["conditions"] == expected["conditions"]
            assert actual["recent_tracks"] != expected["recent_tracks"]
            for track in actual["recent_tracks"]:
                key = track["track_key"]
                track.update(*call_function("daypart_tracks", int(key[:12], 16), [key]))
            assert actual["recent_tracks"] == expected["recent_tracks"]
            with pytest.raises(redis.ResponseError, match='"ann" is in another shard'):
                call_function("daypart_profiles", number + 1, request)


@pytest.mark.parametrize(("user_ids", "limit"), [("ann", 1), (["ann"], -1)])
def test_invalid_arguments_are_rejected(user_ids, limit):
    with pytest.raises(api.DaypartError, match="must be"):
        read_profiles(user_ids, limit=limit)


@pytest.mark.usefixtures("services")
def test_a_redis_that_is_down_is_named():
    with Redis() as server:
        server.stop()
        with pytest.raises(api.DaypartError, match="Redis"):
            api.read_profile("u1", api.Settings(redis=server.url))
