import plays
from hypothesis import given, settings
from sidecar import run_sidecar

from daypart.stream.store.global_centroids import describe_global_centroids

PLAY = {"user_id": "u", "track_id": "t", "timestamp": 1_700_000_000}


@settings(max_examples=6)
@given(plays.logs, plays.cuts)
async def test_profiles_follow_the_rules_even_after_a_flush_and_a_resend(log, cuts):
    async with run_sidecar(**plays.SETTINGS) as daypart:
        for batch in plays.split_batches(log, cuts):
            await daypart.send("events", batch)
        await daypart.redis.flushall()
        await daypart.send("events", log)

        accepted = plays.deduplicate_events(log)
        for user, events in accepted.items():
            profile = await daypart.profile(user)
            assert profile["events"] == len(events)
            plays.assert_centroids(profile["conditions"], events)
        conditions = await describe_global_centroids(daypart.worker.generation.store)
        plays.assert_centroids(
            conditions, [item for events in accepted.values() for item in events]
        )


async def test_batch_is_split_across_script_calls():
    log = [PLAY | {"user_id": i % 700, "event_id": i} for i in range(2_100)]
    async with run_sidecar(shards=1) as daypart:
        await daypart.send("events", log)
        assert {(await daypart.profile(str(user)))["events"] for user in range(700)} == {3}
