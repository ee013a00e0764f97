"""Repeated files, late tracks, junk contexts, idle users and group changes, on real servers."""

import re
from pathlib import Path

import orjson
import pandas as pd
import pytest
from deployment import LONG_REDIS_TIMEOUT, Deployment
from oracle import check_all_profiles, check_profiles
from traffic import TRACKS, build_requests, generate_events, to_keyed_messages
from worker_process import wait_until


@pytest.fixture(scope="module")
def live(create_service_environment):
    settings = {"history": 16, "shards": 4, "contexts": "time_of_day,activity"}
    with Deployment(create_service_environment() | LONG_REDIS_TIMEOUT, **settings) as deployment:
        deployment.load_catalog(TRACKS)
        deployment.start().wait_until_ready()
        yield deployment


def count_plays(deployment, user, context="time_of_day"):
    conditions = deployment.read_profiles([user])[user]["conditions"].get(context, {})
    return {name: condition["plays"] for name, condition in conditions.items()}


def test_a_file_sent_twice_counts_once(live):
    events = generate_events(3_000, users=2, name="twice").assign(event_id="")
    for _ in range(2):
        live.run_json("send", live.write_csv("events.csv", events))
        live.wait_until_drained()
        check_profiles(live, events, TRACKS)


def test_a_late_catalog_completes_the_history_and_counts_the_older_plays(live):
    tracks = TRACKS.assign(track_id="late-" + TRACKS["track_id"])
    older_count = live.load_catalog(TRACKS)["older_plays"]
    events = generate_events(100, users=1, name="late").assign(ms_played=60_000)
    events["track_id"] = tracks["track_id"][:100]
    live.ingest_events(to_keyed_messages(events))
    assert count_plays(live, "late0") == {}
    live.produce("catalog", [(row["track_id"], row) for row in tracks.to_dict("records")])
    wait_until(lambda: sum(count_plays(live, "late0").values()) == 16)  # with no further event
    assert live.load_catalog(tracks)["older_plays"] == older_count + 84


def test_junk_context_values_cost_no_event_and_affect_no_other_user(live):
    junk = generate_events(1_200, users=1, name="junk").assign(ms_played=60_000, track_id="t1")
    junk["context"] = [{"activity": f"a{n}", "time_of_day": f"t{n}"} for n in range(len(junk))]
    live.ingest_events(to_keyed_messages(junk))
    event = junk.iloc[0].to_dict() | {"user_id": "runner", "context": {"activity": "running"}}
    live.ingest_events([("runner", orjson.dumps(event, default=int))])
    assert count_plays(live, "runner", "activity") == {"running": 1}
    profile = live.read_profiles(["junk0"])["junk0"]
    assert profile["events"] == len(junk)
    assert sum(map(len, profile["conditions"].values())) <= 2 * live.settings.context_values + 8
    assert live.read_messages("dead-letters") == []


def test_doctor_reports_no_loss_after_dead_letters_and_aborted_transactions(live):
    events = generate_events(40, users=1, name="aborted")
    producer = live.create_producer({"transactional.id": live.settings.prefix})
    producer.init_transactions()
    producer.begin_transaction()
    live.produce("events", to_keyed_messages(events[:20]), producer)
    producer.abort_transaction()
    live.ingest_events([*to_keyed_messages(events[20:]), *[(None, b"junk")] * 20])
    # The broker writes the abort marker later, and until then it hides what follows.
    wait_until(lambda: live.read_profiles(["aborted0"])["aborted0"])
    live.wait_until_drained()
    check_profiles(live, events[20:], TRACKS)
    assert live.get_doctor_problems() == {}


def test_requests_are_not_answered_again_after_the_groups_offsets_expire(live):
    live.produce("recommendations", build_requests("old", 20))
    live.wait_until_drained("rerank")
    live.workers[-1].stop()
    group = live.settings.get_group_name("rerank")
    live.admin.delete_consumer_groups([group])[group].result()
    live.produce("recommendations", build_requests("new", 5))
    live.start()
    assert len(live.read_responses()) == len(live.read_messages("reranked")) == 25


def test_a_backlog_of_large_events_stays_under_800_mib(live, record_property):
    live.workers[-1].stop()
    rows = generate_events(1_500, name="large").assign(padding="").to_dict("records")
    padding = "x" * 900_000
    messages = ((row["user_id"], row | {"padding": padding}) for row in rows)
    options = {"compression.type": "lz4", "queue.buffering.max.kbytes": 2_000_000}
    live.produce("events", messages, live.create_producer(options))
    worker = live.start()
    live.wait_until_drained()
    check_profiles(live, pd.DataFrame(rows), TRACKS)
    status = Path(f"/proc/{worker.process.pid}/status").read_text()
    peak_mib = int(re.search(r"VmHWM:\s+(\d+)", status)[1]) >> 10
    record_property("peak_mib", peak_mib)
    assert peak_mib < 800


def test_idle_profiles_expire_without_a_ttl(services):
    with Deployment(services, shards=4, profile_idle_days=3 / 86_400) as deployment:
        deployment.load_catalog(TRACKS)
        worker = deployment.start().wait_until_ready()
        deployment.ingest_events(to_keyed_messages(generate_events(200, users=2)))
        assert worker.get_metric("events_total") - worker.get_metric("events_ignored_total") == 200
        wait_until(lambda: not any(deployment.read_profiles(["u0", "u1"]).values()))
        assert deployment.read_global_centroids() == {}
        with deployment.connect_redis() as client:
            assert not list(client.scan_iter(f"{deployment.settings.prefix}:*:user:*", 10_000))


@pytest.mark.parametrize(
    "options",
    [{"group.protocol": "consumer"}, {"partition.assignment.strategy": "cooperative-sticky"}],
    ids=["KIP-848", "cooperative-sticky"],
)
def test_incremental_rebalancing_applies_each_event_once(services, options):
    def send_until(condition):
        def send_and_check():
            sent.append(generate_events(50, seed=len(sent)))
            deployment.produce("events", [(None, v) for _, v in to_keyed_messages(sent[-1])])
            return condition()

        wait_until(send_and_check, 120)

    settings = {"shards": 4, "partitions": 2, "kafka_options": orjson.dumps(options).decode()}
    with Deployment(services | LONG_REDIS_TIMEOUT, role="profiles", **settings) as deployment:
        deployment.load_catalog(TRACKS)
        sent, first = [], deployment.start().wait_until_ready()
        others = [deployment.start(), deployment.start()]
        send_until(lambda: sorted(deployment.get_assignment_sizes()) == [0, 1, 1])
        for worker in others:
            worker.wait_until_ready()  # even the one with no partition
        first.stop()
        send_until(lambda: deployment.get_assignment_sizes() == [1, 1])
        deployment.wait_until_drained()
        check_all_profiles(deployment, pd.concat(sent), TRACKS)
