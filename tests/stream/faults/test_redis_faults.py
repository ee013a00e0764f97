"""One worker with a failing Redis. Each test has its own users, and repairs its fault."""

import time

import pytest
from deployment import Deployment
from lossy_proxy import LossyProxy
from oracle import check_all_profiles, check_profiles
from services import Redis, RedisCluster
from traffic import (
    TRACKS,
    build_request,
    build_requests,
    generate_events,
    get_track_ids,
    to_keyed_messages,
)
from worker_process import wait_until

from daypart.stream.store.keys import hash_user_id


@pytest.fixture(scope="module")
def redis(create_service_environment):
    with Redis({"appendonly": "yes", "appendfsync": "always"}) as server:
        yield server


@pytest.fixture(scope="module")
def proxy(redis):
    with LossyProxy(redis) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def live(create_service_environment, redis, proxy):
    """One worker that connects through the proxy, with a short stall timeout."""
    settings = {"history": 16, "shards": 8, "stall_seconds": 3}
    with Deployment(create_service_environment() | redis.environment, **settings) as deployment:
        worker = deployment.start(redis=proxy.url)
        deployment.load_catalog(TRACKS)
        worker.wait_until_ready()
        yield deployment


@pytest.fixture
def worker(live):
    return live.workers[0]


def wait_until_retrying(worker):
    wait_until(lambda: worker.get_metric("waiting", agent="profiles"))


def assert_stays_healthy(worker, duration_seconds=4.5):
    """Assert that the probes pass for longer than `stall_seconds`, despite lag."""
    wait_until(lambda: worker.get_metric("lag", agent="profiles"))
    deadline = time.monotonic() + duration_seconds
    while time.monotonic() < deadline:
        assert worker.probe_status("/healthz") == worker.probe_status("/readyz") == 200
        time.sleep(0.2)


def block_writes(deployment, user):
    """Make one user's writes fail, while Redis answers. Returns the key to delete."""
    key = deployment.get_head_key(hash_user_id(user))
    with deployment.connect_redis() as client:
        client.lpush(key, "not a profile")
    return key


def test_a_write_whose_reply_is_lost_applies_once(live, proxy):
    events = generate_events(2_000, name="lost")
    proxy.replies_to_drop = 4
    for start in range(0, len(events), 500):  # four parts take at least four writes
        live.ingest_events(to_keyed_messages(events[start : start + 500]))
    assert proxy.replies_to_drop == 0
    check_profiles(live, events, TRACKS)


def test_redis_failure_mid_batch_gives_exact_profiles(live, redis, worker):
    events = generate_events(4_000, users=40, name="mid")
    key = block_writes(live, "mid0")  # holds the batch open, with other shards already written
    live.produce("events", to_keyed_messages(events))
    wait_until_retrying(worker)
    redis.kill()
    redis.start()
    with live.connect_redis() as client:
        client.delete(key)
    live.wait_until_drained()
    check_profiles(live, events, TRACKS)


def test_health_fails_on_lag_without_progress(live, worker):
    key = block_writes(live, "stuck0")
    live.produce("events", to_keyed_messages(generate_events(1, users=1, name="stuck")))
    wait_until(lambda: worker.probe_status("/healthz") == worker.probe_status("/readyz") == 503)
    assert worker.get_metric("stalled", agent="profiles") == 1
    with live.connect_redis() as client:
        client.delete(key)
    wait_until(lambda: worker.probe_status("/healthz") == 200)


def test_maxmemory_blocks_ingest_but_not_serving_or_erasure(live, worker):
    events = generate_events(1_000, name="full")
    live.ingest_events(to_keyed_messages(events[:500]))
    with live.connect_redis() as client:
        client.config_set("maxmemory", 1)
        live.produce("events", to_keyed_messages(events[500:]))
        wait_until_retrying(worker)
        assert_stays_healthy(worker)
        wait_until(lambda: worker.rerank(build_request("r", "full0"))["profile"] == "personal")
        assert "90% full" in live.get_doctor_problems()["memory"]
        live.run_json("forget", "full1")
        client.config_set("maxmemory", 0)
    live.wait_until_drained()
    assert live.read_profiles(["full1"]) == {"full1": None}
    check_profiles(live, events[events["user_id"] != "full1"], TRACKS)


@pytest.mark.parametrize(("fail", "recover"), [("kill", "start"), ("pause", "resume")])
def test_redis_outage_degrades_responses_and_blocks_ingest(live, redis, worker, fail, recover):
    events = generate_events(200, name=fail)
    live.ingest_events(to_keyed_messages(events[:100]))
    requested = build_request("r", f"{fail}0", scorer="personal")
    degraded = worker.get_metric("degraded_total")
    getattr(redis, fail)()
    try:
        live.produce("events", to_keyed_messages(events[100:]))
        live.produce("recommendations", build_requests(fail, 200, f"{fail}0"))
        started = time.monotonic()
        responses = [worker.rerank(requested) for _ in range(40)]
        assert time.monotonic() - started < 10  # a time-out for each would take 20
        responses += [item for name, item in live.read_responses().items() if name.startswith(fail)]
        assert len(responses) == 240 <= worker.get_metric("degraded_total") - degraded
        for response in responses:
            assert response["degraded"]
            assert get_track_ids(response) == [item["track_id"] for item in requested["candidates"]]
        assert_stays_healthy(worker)
        assert worker.get_metric("redis_up") == 0
    finally:
        getattr(redis, recover)()
    live.wait_until_drained()
    check_profiles(live, events, TRACKS)
    wait_until(lambda: not worker.rerank(requested)["degraded"])


def test_no_commit_passes_an_unfinished_event(services, redis):
    events = generate_events(1_000)
    with Deployment(
        services | redis.environment, history=16, shards=8, kafka_session_seconds=2
    ) as deployment:
        deployment.create_topics()
        deployment.load_catalog(TRACKS)
        key = block_writes(deployment, "u0")
        deployment.produce("events", to_keyed_messages(events))
        worker = deployment.start().wait_until_ready()
        wait_until_retrying(worker)
        worker.stop()  # which commits all that it may
        assert deployment.get_lag() >= (events["user_id"] == "u0").sum()
        with deployment.connect_redis() as client:
            client.delete(key)
        deployment.start()
        deployment.wait_until_drained()
        check_all_profiles(deployment, events, TRACKS)


@pytest.mark.parametrize("fail", ["kill", "pause"])
def test_sigterm_while_redis_is_down_exits_promptly(services, fail):
    with Redis() as server, Deployment(services | server.environment) as deployment:
        worker = deployment.start().wait_until_ready()
        getattr(server, fail)()
        deployment.produce("events", to_keyed_messages(generate_events(10)))
        wait_until(lambda: worker.get_metric("lag", agent="profiles"))
        assert worker.stop() < 15
        assert deployment.get_lag() == 10
        assert "Traceback" not in worker.log


def test_a_cluster_survives_a_restart_and_a_lagging_failover(services):
    events = generate_events(4_000, users=100)
    with (
        RedisCluster({"appendonly": "yes"}) as cluster,
        Deployment(services | cluster.environment, shards=8) as deployment,
    ):
        worker = deployment.start().wait_until_ready()
        deployment.load_catalog(TRACKS)
        deployment.produce("events", to_keyed_messages(events[:1_000]))
        cluster.nodes[0].kill()
        deployment.produce("events", to_keyed_messages(events[1_000:2_000]))
        wait_until_retrying(worker)
        assert any(worker.rerank(build_request("r", f"u{n}"))["degraded"] for n in range(20))
        assert worker.probe_status("/readyz") == 200
        cluster.nodes[0].start()
        deployment.wait_until_drained()

        replica = cluster.add_replica(cluster.nodes[2])
        replica.stop_replication()
        deployment.ingest_events(to_keyed_messages(events[2_000:3_000]))
        cluster.nodes[2].kill()
        replica.promote()
        deployment.ingest_events(to_keyed_messages(events[3_000:]))
        check_all_profiles(deployment, events, TRACKS)


def test_after_flushall_responses_are_degraded_until_a_profiles_worker_catches_up(services, redis):
    events, request = generate_events(600), build_request("r", "u0", scorer="personal")
    with Deployment(services | redis.environment, shards=8, redis_timeout_ms=30_000) as deployment:
        deployment.load_catalog(TRACKS)
        server, writer = deployment.start(role="rerank"), deployment.start(role="profiles")
        deployment.ingest_events(to_keyed_messages(events))
        server.wait_until_ready()
        wait_until(lambda: server.rerank(request)["profile"] == "personal")
        writer.stop()
        group = deployment.settings.get_group_name("profiles")
        deployment.admin.delete_consumer_groups([group])[group].result()  # no commit shows the loss
        deployment.delete_all_keys()
        assert server.rerank(request)["degraded"]
        wait_until(lambda: deployment.run("doctor", "--json").out.count("500 tracks"))
        for _ in range(10):  # several checks of the monitor
            assert server.rerank(request)["degraded"]
            time.sleep(0.1)
        assert server.get_metric("recovering_shards") == 8
        assert server.send_request("GET", "/v1/users/u0/profile")[0] == 503
        deployment.start(role="profiles")
        wait_until(lambda: not server.get_metric("recovering_shards"))
        assert server.rerank(request)["profile"] == "personal"
        check_all_profiles(deployment, events, TRACKS)


def test_a_policy_that_evicts_any_key_is_refused(services):
    config = {"maxmemory": "1gb", "maxmemory-policy": "allkeys-lru"}
    with Redis(config) as server, Deployment(services | server.environment) as deployment:
        assert deployment.get_doctor_problems()["eviction"].startswith("failed")
        worker = deployment.start()
        assert worker.process.wait(90) == 1
        assert "maxmemory-policy is allkeys-lru" in worker.log
        assert "Traceback" not in worker.log
