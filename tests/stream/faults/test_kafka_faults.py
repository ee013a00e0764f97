"""A broker of these tests' own, which compacts at once, limits message sizes and can be killed."""

import asyncio
import gzip
import itertools
import json
import os
import time
from contextlib import suppress
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest
from confluent_kafka.admin import NewTopic
from deployment import Deployment
from oracle import check_all_profiles
from services import Kafka, Redis
from traffic import TRACKS, build_request, generate_events, to_keyed_messages
from worker_process import STARTUP_TIMEOUT_SECONDS, wait_until

from daypart.stream.admin.connect import open_generation
from daypart.stream.store.node import Node

FORMAT_1 = Path(__file__).parents[2] / "compatibility" / "format_1"


class InterruptionError(Exception):
    pass


@pytest.fixture(scope="module")
def kafka(create_service_environment):
    policy = Path(__file__).with_name("MessageSizePolicy.java")
    broker = Kafka({"log.cleaner.backoff.ms": 100, "create.topic.policy.class.name": policy.stem})
    broker.add_plugin(policy)
    with broker:
        yield broker


def test_topics_get_the_largest_message_size_that_the_broker_allows(services, kafka):
    with Deployment(services | kafka.environment) as deployment:
        deployment.create_topics()
        request = deployment.topics.get_config(deployment.settings.get_topic_name("reranked"))
        assert asyncio.run(request)["max.message.bytes"] == str(8 << 20)


def test_a_worker_that_cannot_join_its_group_is_not_ready(services, kafka):
    with Deployment(services | kafka.environment, shards=4) as deployment:
        worker = deployment.start(kafka_session_seconds=0.2)  # under the broker's minimum
        wait_until(lambda: "can't join the group" in worker.log, STARTUP_TIMEOUT_SECONDS)
        wait_until(lambda: worker.get_metric("waiting", agent="profiles"))
        assert worker.probe_status("/readyz") == 503


def test_a_migration_that_is_interrupted_again_and_again_resumes(kafka):
    """Each attempt gets a few more Redis round trips than the one before."""
    expected = json.loads(gzip.decompress((FORMAT_1 / "expected.json.gz").read_bytes()))
    execute_packed, remaining_count = Node.execute_packed, 0

    async def execute_or_interrupt(*arguments):
        nonlocal remaining_count
        if (remaining_count := remaining_count - 1) < 0:
            raise InterruptionError
        return await execute_packed(*arguments)

    async def migrate():
        async with open_generation(deployment.settings):
            pass

    redis, old_key_counts = Redis(), set()
    (FORMAT_1 / "dump.rdb").copy_into(redis.directory)
    environment = expected["settings"] | kafka.environment | redis.environment
    with redis, Deployment(environment) as deployment, deployment.connect_redis() as client:
        for attempt in itertools.count():
            remaining_count = 2 * attempt
            patch = mock.patch.object(Node, "execute_packed", execute_or_interrupt)
            with patch, suppress(InterruptionError):
                asyncio.run(migrate())
                break
            old_key_counts.add(len(client.keys("daypart:{*}:user:*")))
        assert len(old_key_counts) > 2  # some attempts ended between two profiles
        assert client.keys("daypart:{*}:user:*") == []
        profiles = {profile["user_id"]: profile for profile in expected["profiles"]}
        actual = deployment.read_profiles([*profiles, expected["erased_user"]])
        assert actual.pop(expected["erased_user"]) is None
        actual["global"] = deployment.read_global_centroids()
        profiles["global"] = expected["global_profile"]["conditions"]
        actual, profiles = (
            pd.json_normalize(tree).iloc[0].to_dict() for tree in (actual, profiles)
        )
        assert actual == pytest.approx(profiles, abs=1e-5)
        assert len(deployment.read_messages("erasures")) >= 1
        assert deployment.run_json("weights", "list")["earlier"]

        assert "events" not in deployment.get_doctor_problems()
        event_count = sum(profile["events"] for profile in expected["profiles"])
        client.flushall()  # Kafka never had the migrated events
        assert (
            f"{event_count:,} from before the upgrade" in deployment.get_doctor_problems()["events"]
        )


def test_compaction_gaps_do_not_block_commits_or_fail_health(services, kafka):
    events = generate_events(300)
    with Deployment(services | kafka.environment, stall_seconds=2, shards=4) as deployment:
        eager = {"segment.ms": 1, "min.cleanable.dirty.ratio": 0, "delete.retention.ms": 0}
        config = {"cleanup.policy": "compact", **eager}
        topic = NewTopic(deployment.settings.get_topic_name("events"), 1, config=config)
        deployment.admin.create_topics([topic])[topic.topic].result()
        deployment.create_topics()
        deployment.load_catalog(TRACKS)
        values = [value for _, value in to_keyed_messages(events)]
        by_id = list(zip(events["event_id"], values, strict=True))
        for part in (by_id[:200], [(key, None) for key, _ in by_id[100:200]], by_id[200:299]):
            deployment.produce("events", part)
        wait_until(lambda: deployment.produce("events", by_id[299:]) or is_compacted(deployment))

        worker = deployment.start().wait_until_ready()
        deployment.wait_until_drained()
        kept = events.drop(range(100, 200))
        check_all_profiles(deployment, kept, TRACKS)
        wait_until(lambda: worker.get_metric("lag", agent="profiles") == 0)
        assert worker.probe_status("/healthz") == 200
        deployment.run_json("rebuild")
        check_all_profiles(deployment, kept, TRACKS)


def is_compacted(deployment):
    return len(deployment.read_messages("events")) < 210


def test_events_at_offsets_that_kafka_lost_and_reused_are_applied(services, kafka):
    events = generate_events(230)
    with Deployment(services | kafka.environment, partitions=1, shards=4) as deployment:
        deployment.load_catalog(TRACKS)
        worker = deployment.start()
        deployment.ingest_events(to_keyed_messages(events[:100]))
        (segment,) = kafka.directory.glob(f"data/{deployment.settings.prefix}.events-0/*.log")
        size = segment.stat().st_size
        deployment.ingest_events(to_keyed_messages(events[100:150]))
        worker.pause()  # so that it never sees the log shorter than its offset
        kafka.kill()
        os.truncate(segment, size)
        kafka.start()
        deployment.produce("events", to_keyed_messages(events[150:]), deployment.create_producer())
        worker.resume()
        deployment.wait_until_drained()
        assert deployment.get_end_offsets("events") == {0: 180}
        check_all_profiles(deployment, events, TRACKS)
        assert "events" not in deployment.get_doctor_problems()

        wait_until(lambda: "truncated:" in str(deployment.read_json("resent")))
        deployment.delete_all_keys()  # Redis had the only copy of 50 events
        wait_until(lambda: worker.get_metric("lost_offsets") == 150)
        assert (
            "150 from a partition that lost its end" in deployment.get_doctor_problems()["events"]
        )


def test_without_kafka_http_still_reranks_and_sigterm_exits_promptly(services, kafka):
    with Deployment(services | kafka.environment, redis_timeout_ms=30_000) as deployment:
        worker = deployment.start().wait_until_ready()
        deployment.load_catalog(TRACKS)
        deployment.ingest_events(to_keyed_messages(generate_events(100)))
        deployment.wait_until_recovered()
        kafka.kill()
        assert worker.rerank(build_request("r", "u0"))["profile"] == "personal"
        assert worker.probe_status("/healthz") == worker.probe_status("/readyz") == 200
        assert worker.stop() < 15
        assert "Traceback" not in worker.log


def test_commands_fail_quickly_with_one_message_when_a_service_is_stopped(services, kafka):
    kafka.kill()
    with Redis() as redis:
        redis.stop()
    with Deployment(services) as deployment:
        tracks, events = (
            deployment.write_csv("t.csv", TRACKS),
            deployment.write_csv("e.csv", generate_events(9)),
        )
        both = [["forget", "u0"], ["rebuild", "--no-catalog"]]
        needs_redis = [["profile", "u0"], ["catalog", "load", tracks], *both]
        needs_kafka = [["send", events], ["dead-letters"], ["weights", "list"], *both]
        for commands, stopped, port in (
            (needs_redis, {"redis": redis.url}, redis.port),
            (needs_kafka, {"kafka": kafka.address}, kafka.port),
        ):
            for command in commands:
                started = time.monotonic()
                status, out, err = deployment.run(*command, **stopped)
                assert time.monotonic() - started < 15
                assert (status, out, err.count("\n")) == (1, "", 1), err
                assert f"127.0.0.1:{port} is unavailable" in err
        actual = deployment.get_doctor_problems(redis=redis.url, kafka=kafka.address)
        assert actual.keys() == {"redis", "kafka"}
        assert "refused" in actual["kafka"]
