import asyncio
import time

from sidecar import run_sidecar

from daypart.stream.admin.erasure import erase_user

PLAY = {"user_id": "u", "track_id": "t", "timestamp": 1_700_000_000}


async def test_erased_user_gets_a_profile_only_from_later_events():
    future_event = PLAY | {"timestamp": "2999-01-01"}
    async with run_sidecar() as daypart:
        await daypart.send("events", [PLAY, future_event])
        await erase_user(daypart.worker.generation, "u")
        await daypart.redis.flushall()
        await daypart.send("events", [PLAY | {"track_id": "offline"}])
        assert await daypart.profile("u") is None
        await asyncio.sleep(0.002)
        await daypart.send("events", [PLAY | {"timestamp": time.time()}])
        assert (await daypart.profile("u"))["events"] == 1
