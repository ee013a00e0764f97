"""One worker, through its topics, routes and commands. Each test has users of its own."""

import json
import subprocess
import time
from base64 import b64decode
from hashlib import sha1

import pandas as pd
import pytest
from oracle import (
    FEATURES,
    check_list,
    check_profiles,
    compute_centroids,
    compute_paper_scores,
    scale_vectors,
)
from traffic import (
    START_MS,
    TRACKS,
    build_request,
    generate_events,
    get_track_ids,
    to_keyed_messages,
)
from worker_process import wait_until

from daypart.batch.training import save_weights
from daypart.ranking.weights import build_upstream_weights, load_shipped_weights
from daypart.schemas.profile_format import MAX_TAIL, RECORD


@pytest.fixture
def worker(live):
    return live.workers[0]


def test_doctor_passes_a_healthy_deployment(live):
    live.ingest_events(to_keyed_messages(generate_events(100, name="sound")))
    assert live.get_doctor_problems().keys() <= {"persistence"}


def test_a_file_of_events_becomes_profiles_that_order_lists(live, worker):
    events = generate_events(2_000, name="file")
    assert live.run_json("send", live.write_csv("events.csv", events))["sent"] == 2_000
    live.wait_until_drained()
    check_profiles(live, events, TRACKS)
    assert (
        live.run_json("profile", "file0")
        == worker.send_request("GET", "/v1/users/file0/profile")[1]
    )

    requested = build_request(
        "r", "file0", 510, timestamp="2024-06-01T07:00:00+02:00", scorer="personal"
    )
    live.produce("recommendations", [("file0", requested)])
    response = live.read_responses()["r"]
    centroid = compute_centroids(events, TRACKS, ["user_id"]).loc[("file0", "morning"), FEATURES]
    vectors_by_track = scale_vectors(TRACKS).T.to_dict("list")
    check_list(response, compute_paper_scores(requested["candidates"], centroid, vectors_by_track))
    assert (response["profile"], response["degraded"]) == ("personal", False)
    assert worker.rerank(requested) == response


def test_posted_events_count_once_however_often_they_are_posted(live, worker):
    events = generate_events(40, name="posted")
    for _ in range(2):
        assert worker.send_request("POST", "/v1/events", events.to_dict("records"))[0] == 202
    live.wait_until_drained()
    check_profiles(live, events, TRACKS)


def test_an_unsorted_log_gives_the_sorted_logs_result(live, worker):
    events = generate_events(15, users=1, name="sorted")
    shuffled = events.sample(frac=1, random_state=0).assign(user_id="unsorted0")
    live.ingest_events(
        to_keyed_messages(events) + [(None, value) for _, value in to_keyed_messages(shuffled)]
    )
    check_profiles(live, pd.concat([events, shuffled]), TRACKS)
    timestamp = int(events["timestamp"].max()) + 60_000
    first, second = (
        worker.rerank(build_request("r", user, 500, timestamp=timestamp))
        for user in ("sorted0", "unsorted0")
    )
    assert get_track_ids(first) == get_track_ids(second) != list(TRACKS["track_id"])


def test_future_dated_event_does_not_pin_the_time_zone(live, worker):
    events = generate_events(10, users=1, name="future").assign(time_zone="Asia/Kolkata")
    live.ingest_events(
        to_keyed_messages(events[:1].assign(timestamp=4 * 10**12, time_zone="America/New_York"))
    )
    now = events[1:].assign(timestamp=time.time_ns() // 1_000_000)
    live.ingest_events(to_keyed_messages(now))
    response = worker.rerank(build_request("r", "future0", timestamp="2024-06-01T03:00:00Z"))
    assert response["context"] == {"time_of_day": "morning"}
    assert live.run_json("profile", "future0")["events"] == 10


def test_bad_json_becomes_a_dead_letter_and_the_next_event_is_processed(live):
    events = generate_events(10, users=1, name="after")
    live.ingest_events([("after0", b'{"user_id": \xff')])  # a batch with nothing valid in it
    live.ingest_events([("after0", b'{"user_id": "after0"}'), *to_keyed_messages(events)])
    live.produce("recommendations", [("a", b"[]"), ("a", build_request("after", "after0"))])
    assert "after" in live.read_responses()
    check_profiles(live, events, TRACKS)
    letters = {
        b64decode(item["value_base64"] or ""): item for item in live.read_json("dead-letters")
    }
    assert "JSON" in letters[b'{"user_id": \xff']["reason"]
    assert "track_id" in letters[b'{"user_id": "after0"}']["reason"]
    assert letters[b"[]"]["topic"] == live.settings.get_topic_name("recommendations")


def test_tombstones_and_gaps_from_transactions_do_not_stop_commits(live, worker):
    events, aborted = generate_events(300, name="committed"), generate_events(300, name="aborted")
    producer = live.create_producer({"transactional.id": live.settings.prefix})
    producer.init_transactions(90)
    for messages, end in (
        (to_keyed_messages(events[:100]), producer.commit_transaction),
        (to_keyed_messages(aborted[:150]), producer.abort_transaction),
        ([("committed0", None), *to_keyed_messages(events[100:])], producer.commit_transaction),
        (to_keyed_messages(aborted[150:]), producer.abort_transaction),
    ):
        producer.begin_transaction()
        live.produce("events", messages, producer)
        end(90)
    live.wait_until_drained()
    check_profiles(live, events, TRACKS)
    assert not any(live.read_profiles(set(aborted["user_id"])).values())
    wait_until(lambda: worker.get_metric("lag", agent="profiles") == 0)


def test_redis_and_its_cluster_work_after_script_flush(live):
    events = generate_events(1_000, users=200, name="flush")
    live.ingest_events(to_keyed_messages(events[:500]))
    with live.connect_redis() as client:
        client.script_flush()
    live.ingest_events(to_keyed_messages(events[500:]))
    check_profiles(live, events, TRACKS)


def test_each_user_has_a_few_small_keys_that_redis_cannot_evict(live):
    def get_key_sizes():
        with live.connect_redis() as client:
            names = list(client.scan_iter(f"{live.settings.prefix}:*:user:*", count=10_000))
            assert {client.ttl(name) for name in names} <= {-1}
            return {name: client.strlen(name) for name in names}

    before = get_key_sizes()
    events = generate_events(20_000, users=500, name="bounded")
    live.ingest_events(to_keyed_messages(events))
    sizes = [size for name, size in get_key_sizes().items() if name not in before]
    assert 500 <= len(sizes) <= 4 * 500
    assert max(sizes) <= 1_024 + RECORD.itemsize * (live.settings.history + MAX_TAIL)


def test_redis_cli_shows_a_profile_as_json(live):
    live.ingest_events(to_keyed_messages(generate_events(50, users=1, name="shown")))
    prefix = live.settings.prefix
    with live.connect_redis() as client:
        clustered = hasattr(client, "get_primaries")
    shard = int(sha1(b"shown0").hexdigest()[:4], 16) % live.settings.shards
    keys = ["1", f"{prefix}:{{{shard}}}"] if clustered else ["0"]
    call = ["FCALL_RO", "daypart_profile", *keys, "shown0", prefix]
    command = ["redis-cli", "-c", "-u", live.environment["DAYPART_REDIS"], *call]
    displayed = json.loads(subprocess.run(command, capture_output=True, timeout=60).stdout)
    expected = pd.json_normalize(live.run_json("profile", "shown0")).iloc[0].to_dict()
    assert pd.json_normalize(displayed).iloc[0].to_dict() == pytest.approx(expected)


def test_running_worker_completes_plays_when_their_track_is_loaded(live):
    events = generate_events(2, users=1, name="new").assign(track_id="new", ms_played=60_000)
    live.ingest_events(to_keyed_messages(events[:1]))
    track = TRACKS[:1].assign(track_id="new", loudness=-10)
    live.load_catalog(track)
    check_profiles(live, events[:1], track)
    live.ingest_events(to_keyed_messages(events[1:]))
    check_profiles(live, events, track)


def test_weights_are_published_and_rolled_back_without_a_restart(live, worker):
    def assert_serves_weights(weights):
        assert weights["version"] == live.run_json("weights", "list")["version"]
        requested = build_request("r", "anyone")
        wait_until(lambda: worker.rerank(requested)["weights_version"] == weights["version"])
        return weights["version"]

    save_weights(build_upstream_weights(), live.directory / "weights")
    assert "--force" in live.run("weights", "publish", live.directory / "weights").err
    published = live.run_json("weights", "publish", live.directory / "weights", "--force")
    assert assert_serves_weights(published) == build_upstream_weights().version
    assert (
        assert_serves_weights(live.run_json("weights", "rollback"))
        == load_shipped_weights().version
    )
    assert "nothing to roll back" in live.run("weights", "rollback").err


def test_send_speed_throttles_events_in_time_order(live):
    events = generate_events(3, users=1, name="paced")
    events["timestamp"] = [START_MS + 60_000 * minute for minute in (2, 0, 1)]
    started = time.time_ns() // 1_000_000
    live.run_json("send", live.write_csv("paced.csv", events), "--speed", 120)
    paced = [message for message in live.read_messages("events") if message.key() == b"paced0"]
    arrivals = {json.loads(item.value())["event_id"]: item.timestamp()[1] for item in paced}
    last, first, second = map(arrivals.get, events["event_id"])
    assert first <= second <= last
    assert second - started >= 500
    assert last - started >= 1_000
