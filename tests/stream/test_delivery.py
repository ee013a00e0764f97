import pytest
from sidecar import run_sidecar

PLAY = {"user_id": "u", "track_id": "t", "timestamp": 1_700_000_000}


async def test_a_failing_agent_stops_the_worker_with_nothing_committed(monkeypatch):
    async def run():
        async with run_sidecar() as daypart:
            topics.append(daypart.broker.get_topic("events"))
            await daypart.send("events", [PLAY])

    topics = []
    monkeypatch.setattr("daypart.stream.ingest.handler.BatchWriter", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        await run()
    assert topics[0].committed == 0
