"""Rebalances, new groups and recreated topics. Histories are too short to mask duplicates."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
from confluent_kafka import TopicPartition
from oracle import check_all_profiles, check_profiles
from traffic import TRACKS, build_request, build_requests, generate_events, to_keyed_messages
from worker_process import wait_until


def test_scaling_up_and_down_applies_each_event_once(deployment):
    def send_until(condition):
        while not sent or not condition():
            sent.append(generate_events(200, seed=len(sent)))
            deployment.produce(
                "events", [(None, value) for _, value in to_keyed_messages(sent[-1])]
            )
            deployment.produce("recommendations", build_requests(f"r{len(sent)}-", 2))

    sent = []
    first = deployment.start().wait_until_ready()
    second = deployment.start()
    send_until(
        lambda: (
            deployment.get_assignment_sizes() == deployment.get_assignment_sizes("rerank") == [2, 2]
        )
    )
    send_until(lambda: second.get_metric("events_total"))
    with ThreadPoolExecutor() as pool:
        stopped = pool.submit(first.stop)
        send_until(stopped.done)
        stopped.result()
    send_until(lambda: deployment.get_assignment_sizes() == [4])
    deployment.wait_until_drained()
    check_all_profiles(deployment, pd.concat(sent), TRACKS)
    assert len(deployment.read_responses()) == 2 * len(sent)


def test_new_consumer_group_is_idempotent(deployment):
    events = generate_events(4_000)
    deployment.produce("events", [("u0", b"junk"), *to_keyed_messages(events[:3_000])])
    deployment.start(role="profiles")
    deployment.wait_until_drained()
    deployment.run("forget", "u1")
    deployment.start(role="profiles", group="new").wait_until_ready()
    deployment.ingest_events(to_keyed_messages(events[3_000:]))
    deployment.wait_until_drained(group="new")
    assert deployment.read_profiles(["u1"]) == {"u1": None}
    check_profiles(deployment, events[events["user_id"] != "u1"], TRACKS)
    assert json.loads(deployment.run("dead-letters", "--json").out)["value_text"] == "junk"


def test_a_recreated_topic_is_read_from_its_start(deployment):
    def send_traffic(size):
        sent.append(generate_events(size, users=40, seed=len(sent)))
        deployment.produce("events", to_keyed_messages(sent[-1]))
        deployment.produce("recommendations", build_requests(f"r{len(sent)}-", 1 + size // 20))

    def recreate_topics(size):
        deployment.recreate_topic("events")
        deployment.recreate_topic("recommendations")
        send_traffic(size)

    def check_results():
        events = pd.concat(sent)
        wait_until(lambda: count_events(events) >= len(events))
        wait_until(lambda: len(deployment.read_responses()) == len(sent) + len(events) // 20)
        deployment.wait_until_drained()
        check_all_profiles(deployment, events, TRACKS)

    def count_events(events):
        profiles = deployment.read_profiles(set(events["user_id"])).values()
        return sum(profile["events"] for profile in profiles if profile)

    sent = []
    send_traffic(1_000)
    worker = deployment.start().wait_until_ready()
    check_results()
    recreate_topics(200)
    check_results()
    worker.pause()  # so that the new topic is past the old offsets when the worker first sees it
    recreate_topics(2_000)
    worker.resume()
    check_results()

    # Kafka drops a deleted topic's commits, but one that was on its way can arrive afterwards.
    late = deployment.create_consumer(deployment.settings.get_group_name("profiles"))
    positions = [TopicPartition(deployment.settings.get_topic_name("events"), p) for p in range(4)]
    for size in (4_000, 1):
        worker.stop()
        old = late.committed(positions, 60)
        recreate_topics(size)
        late.commit(offsets=old, asynchronous=False)
        worker = deployment.start()
        check_results()


def test_each_role_runs_alone(deployment):
    events = generate_events(500)
    deployment.produce("events", to_keyed_messages(events))
    deployment.produce("recommendations", build_requests("early", 5))
    reranker = deployment.start(role="rerank")
    assert {response["profile"] for response in deployment.read_responses().values()} == {"none"}
    assert deployment.get_lag() == 500

    deployment.start(role="profiles")
    deployment.wait_until_drained()
    assert reranker.rerank(build_request("r", "u0"))["profile"] == "personal"
    wait_until(
        lambda: (
            reranker.rerank(build_request("r", "nobody", scorer="global"))["profile"] == "global"
        )
    )
    assert (
        deployment.get_assignment_sizes("rerank")
        == deployment.get_assignment_sizes("profiles")
        == [4]
    )


def test_a_large_backlog_does_not_starve_reranking(deployment):
    value = b'{"user_id": "u%d", "track_id": "t1", "timestamp": %d}'
    users = np.random.default_rng(0).integers(100_000, size=300_000).tolist()
    deployment.produce("events", ((None, value % (u, n)) for n, u in enumerate(users, 10**9)))
    worker = deployment.start().wait_until_ready()
    wait_until(lambda: deployment.get_assignment_sizes("rerank") == [4])
    by_http = response_count = 0
    while worker.get_metric("events_total") < len(users):
        response_count = worker.get_metric("requests_total")
        deployment.produce("recommendations", build_requests(f"r{by_http}-", 1))
        by_http += 1
        assert not worker.rerank(build_request("r", "u0"))["degraded"]
    assert min(by_http, response_count - by_http) >= 10
