from sidecar import run_sidecar

PLAY = {"user_id": "u", "track_id": "t", "timestamp": 1_700_000_000}
REQUEST = {"request_id": "r", "user_id": "u", "candidates": [{"track_id": t} for t in "abc"]}


async def test_worker_runs_without_features():
    async with run_sidecar(features="none") as daypart:
        await daypart.send("events", [PLAY | {"track_id": "c", "event_id": i} for i in range(5)])
        await daypart.send("recommendations", [REQUEST | {"timestamp": PLAY["timestamp"] + 86_400}])
        assert await daypart.profile("u") == {"user_id": "u", "events": 5, "conditions": {}}
    assert daypart.read_json("reranked")[0]["items"][0]["track_id"] == "c"


async def test_redis_outage_degrades_responses_and_blocks_ingest():
    async with run_sidecar() as daypart:
        await daypart.send("events", [PLAY])
        daypart.server.connected = False
        await daypart.publish_messages("events", [PLAY | {"track_id": "c"}])
        await daypart.send("recommendations", [REQUEST])
        assert await daypart.broker.get_topic("events").get_lag() == 1
        daypart.server.connected = True
        await daypart.send("events", [])
        assert (await daypart.profile("u"))["events"] == 2
    [response] = daypart.read_json("reranked")
    assert response["degraded"]
    assert [item["track_id"] for item in response["items"]] == list("abc")
