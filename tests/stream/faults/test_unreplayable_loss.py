"""Redis loses events that Kafka can't supply again. The metric and `doctor` must report it."""

import re

import pytest
from deployment import LONG_REDIS_TIMEOUT, Deployment
from oracle import check_all_profiles
from services import Redis
from traffic import TRACKS, generate_events, to_keyed_messages
from worker_process import wait_until

EVENTS = generate_events(600)


@pytest.fixture
def redis(create_service_environment):
    with Redis() as server:
        yield server


@pytest.fixture
def deployment(services, redis):
    environment = services | redis.environment | LONG_REDIS_TIMEOUT
    with Deployment(environment, history=16, shards=4, partitions=2) as deployment:
        deployment.load_catalog(TRACKS)
        yield deployment


def get_reported_loss(deployment):
    """Return the number of events that `doctor` says are lost."""
    match = re.search(
        r"failed.* up to ([\d,]+)", deployment.get_doctor_problems().get("events", "")
    )
    return int(match[1].replace(",", "")) if match else 0


def assert_loss(deployment, expected_count, events):
    """Assert that both reports give `expected_count`, once the profiles hold exactly `events`."""

    def has_caught_up():
        profiles = deployment.read_profiles(set(EVENTS["user_id"])).values()
        return sum(profile["events"] for profile in profiles if profile) == len(events)

    wait_until(has_caught_up)
    deployment.wait_until_recovered()
    check_all_profiles(deployment, events, TRACKS)
    assert get_reported_loss(deployment) == expected_count
    wait_until(lambda: deployment.workers[-1].get_metric("lost_offsets") == expected_count)


def test_backup_from_before_an_archive_rebuild(deployment, redis):
    deployment.start()
    deployment.ingest_events(to_keyed_messages(EVENTS[200:400]))
    early_backup = redis.save_snapshot()
    deployment.ingest_events(to_keyed_messages(EVENTS[400:]))
    deployment.run_json("rebuild")
    redis.restore_snapshot(early_backup)
    assert_loss(deployment, 0, EVENTS[200:])

    archive = deployment.write_csv("archive.csv", EVENTS[:300])
    deployment.run_json("rebuild", "--events", archive)
    late_backup = redis.save_snapshot()
    deployment.run_json("rebuild", "--events", archive)  # adds nothing to the late backup
    redis.restore_snapshot(early_backup)
    assert_loss(deployment, 200, EVENTS[200:])
    assert "200 from an archive" in deployment.get_doctor_problems()["events"]
    redis.restore_snapshot(late_backup)
    assert_loss(deployment, 0, EVENTS)

    redis.execute_command("FLUSHALL")
    assert_loss(deployment, 200, EVENTS[200:])
    deployment.run_json("rebuild")  # repairs nothing
    assert_loss(deployment, 200, EVENTS[200:])
    deployment.run_json("rebuild", "--events", archive)
    assert_loss(deployment, 0, EVENTS)


def test_backup_from_before_the_events_topic_was_recreated(deployment, redis):
    worker = deployment.start()
    deployment.ingest_events(to_keyed_messages(EVENTS[:300]))
    early_backup = redis.save_snapshot()
    deployment.ingest_events(to_keyed_messages(EVENTS[300:400]))
    complete_backup = redis.save_snapshot()
    deployment.recreate_topic("events")
    deployment.ingest_events(to_keyed_messages(EVENTS[400:]))
    assert_loss(deployment, 0, EVENTS)

    redis.restore_snapshot(early_backup)
    assert_loss(deployment, 100, EVENTS.drop(range(300, 400)))
    redis.restore_snapshot(complete_backup)
    assert_loss(deployment, 0, EVENTS)

    worker.kill()  # from here on, only Kafka has the evidence
    redis.execute_command("FLUSHALL")
    assert get_reported_loss(deployment) == 400
    redis.restore_snapshot(early_backup)
    assert get_reported_loss(deployment) == 100
    deployment.run_json("doctor", "--accept-loss")
    assert get_reported_loss(deployment) == 0
    assert deployment.run("dead-letters").out == "0 dead letters.\n"  # it shares `resent`


def test_flush_of_one_shard_after_an_archive_rebuild(deployment):
    deployment.run_json("rebuild", "--events", deployment.write_csv("archive.csv", EVENTS))
    assert get_reported_loss(deployment) == 0
    with deployment.connect_redis() as client:
        client.delete(*client.keys("*:{2}:*"))
    assert get_reported_loss(deployment) == len(EVENTS)


def test_flush_after_the_retention_needs_no_commit_to_be_reported(deployment, redis):
    deployment.produce("events", to_keyed_messages(EVENTS[:100]))
    deployment.delete_records("events")  # before Daypart read them, so they are no loss
    deployment.produce("events", to_keyed_messages(EVENTS[100:400]))
    deployment.run_json("rebuild")  # consumes the topic, and commits nothing
    deployment.delete_records("events")
    assert get_reported_loss(deployment) == 0
    redis.execute_command("FLUSHALL")
    assert get_reported_loss(deployment) == 300
    deployment.produce("events", to_keyed_messages(EVENTS[400:]))
    deployment.start().wait_until_ready()
    assert_loss(deployment, 300, EVENTS[400:])
    deployment.run_json("doctor", "--accept-loss")
    assert_loss(deployment, 0, EVENTS[400:])

    deployment.workers[0].kill()
    redis.execute_command("FLUSHALL")
    assert get_reported_loss(deployment) == 300
    deployment.run_json("doctor", "--accept-loss")  # succeeds only if no check fails


def test_topic_recreated_and_backup_restored_while_no_worker_runs(deployment, redis):
    worker = deployment.start()
    deployment.ingest_events(to_keyed_messages(EVENTS[:300]))
    backup = redis.save_snapshot()
    wait_until(lambda: deployment.read_messages("resent"))  # the next offsets wait for an interval
    deployment.ingest_events(to_keyed_messages(EVENTS[300:]))
    worker.stop()
    deployment.recreate_topic("events")
    redis.restore_snapshot(backup)
    assert get_reported_loss(deployment) == 300
