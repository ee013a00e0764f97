"""An erased user stays erased."""

import time

import pandas as pd
from deployment import LONG_REDIS_TIMEOUT, Deployment
from oracle import check_all_profiles, check_profiles
from traffic import TRACKS, build_request, generate_events, to_keyed_messages
from worker_process import wait_until

EVENTS = generate_events(3_000)


def test_erasure_persists_and_later_events_create_a_new_profile(deployment):
    def is_erased():
        return not any(deployment.read_profiles(["u0", "u1", "u2"]).values())

    future = EVENTS[:1].assign(event_id="future", user_id="u0", timestamp=4 * 10**12)
    deployment.produce("events", to_keyed_messages(EVENTS[:2_000]))
    # Some producers copy an event's time into Kafka's own timestamp.
    producer, (key, value) = deployment.create_producer(), to_keyed_messages(future)[0]
    ahead = time.time_ns() // 1_000_000 + 1_800_000
    producer.produce(deployment.settings.get_topic_name("events"), value, key, timestamp=ahead)
    producer.flush()
    deployment.run_json("forget", "u0")  # while all of their events are a backlog
    worker = deployment.start().wait_until_ready()
    deployment.wait_until_drained()
    deployment.wait_until_recovered()
    deployment.run_json("forget", "u1")
    assert worker.send_request("DELETE", "/v1/users/u2")[0] == 204
    assert worker.send_request("GET", "/v1/users/u2/profile")[0] == 404
    assert worker.rerank(build_request("r", "u2", scorer="personal"))["profile"] == "global"
    deployment.ingest_events(to_keyed_messages(EVENTS[2_000:2_500]))
    assert is_erased()

    deployment.delete_all_keys()
    deployment.ingest_events(to_keyed_messages(EVENTS[2_500:]))
    deployment.wait_until_recovered()
    assert is_erased()
    archive = deployment.write_csv(
        "archive.csv", pd.concat([EVENTS, future.assign(event_id="other")])
    )
    deployment.run_json("rebuild", "--events", archive)
    assert is_erased()
    others = EVENTS[EVENTS["user_id"] > "u2"]
    check_all_profiles(deployment, others, TRACKS)

    deployment.wait_until_switched()
    later = generate_events(30, users=3, seed=1).assign(timestamp=time.time_ns() // 1_000_000)
    deployment.ingest_events(to_keyed_messages(later))
    check_profiles(deployment, later, TRACKS)
    deployment.run_json("rebuild", "--replace")
    check_all_profiles(deployment, pd.concat([others, later]), TRACKS)


def test_erasure_survives_a_fast_clock_and_a_recreated_topic_and_removes_context_text(services):
    events = generate_events(200, users=2, start_ms=time.time_ns() // 1_000_000 + 3_600_000)
    events["context"] = [{"activity": f"secret-of-{user}"} for user in events["user_id"]]
    settings = {"history": 16, "shards": 4, "contexts": "time_of_day,activity"}
    with Deployment(services | LONG_REDIS_TIMEOUT, **settings) as deployment:
        deployment.load_catalog(TRACKS)
        deployment.start()
        deployment.ingest_events(to_keyed_messages(events))
        assert deployment.contains_text("secret-of-u0")
        for user in "", "\udcff", "u" * 257:
            assert "is not a valid user ID" in deployment.run("forget", user).err
        deployment.run_json("forget", "u0")
        deployment.ingest_events(to_keyed_messages(events))  # the producer repeats itself
        assert deployment.read_profiles(["u0"]) == {"u0": None}
        assert not deployment.contains_text("secret-of-u0")

        deployment.recreate_topic("erasures", 1)
        assert "cleanup.policy" in deployment.get_doctor_problems()["retention"]
        wait_until(lambda: deployment.get_end_offsets("erasures")[0])  # restored from Redis
        deployment.delete_all_keys()
        deployment.ingest_events(to_keyed_messages(events))
        deployment.run_json("rebuild")
        assert deployment.read_profiles(["u0"]) == {"u0": None}
        assert not deployment.contains_text("secret-of-u0")
        check_all_profiles(deployment, events[events["user_id"] == "u1"], TRACKS)
