"""`daypart rebuild`."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from unittest import mock

import pandas as pd
import pytest
from deployment import LONG_REDIS_TIMEOUT, Deployment
from oracle import check_all_profiles
from response_probe import probe_responses
from traffic import TRACKS, generate_events, to_keyed_messages
from worker_process import wait_until

EVENTS = generate_events(3_000)


def format_timestamp(epoch_ms):
    return f"{pd.Timestamp(epoch_ms, unit='ms'):%Y-%m-%dT%H:%M:%SZ}"


@pytest.fixture
def deployment(services):
    with Deployment(services | LONG_REDIS_TIMEOUT, history=16, shards=4) as deployment:
        deployment.load_catalog(TRACKS)
        yield deployment


def test_rebuild_requires_a_catalog_and_counts_an_overlap_with_a_file_once(services):
    events = EVENTS.assign(event_id=EVENTS["event_id"].where(EVENTS.index % 2 == 0, ""))
    with Deployment(services | LONG_REDIS_TIMEOUT, history=16, shards=4) as deployment:
        deployment.create_topics()
        messages = to_keyed_messages(events[1_000:])
        deployment.produce("events", [*messages, *messages[-3:], (None, b"junk")])
        assert "daypart catalog load" in deployment.run("rebuild").err
        deployment.load_catalog(TRACKS)
        archive = deployment.write_csv("archive.csv", events[:2_500].sample(frac=1, random_state=0))
        report = deployment.run_json("rebuild", "--events", archive)
        check_all_profiles(deployment, events, TRACKS)
    first, last = map(format_timestamp, EVENTS["timestamp"].iloc[[0, -1]])
    counts = {"events": 3_000, "from_file": 1_000, "in_both": 1_500, "from_topic": 2_000}
    assert report == counts | {"ignored": 0, "refused": 1, "first": first, "last": last}


def test_a_loss_beyond_the_retention_is_reported_and_an_archive_repairs_it(deployment):
    worker = deployment.start()
    deployment.ingest_events(to_keyed_messages(EVENTS[:2_000]))
    deployment.delete_records("events")
    deployment.ingest_events(to_keyed_messages(EVENTS[2_000:2_500]))
    assert deployment.get_doctor_problems() == {}
    assert "--replace" in deployment.run("rebuild").err
    broken = deployment.write_csv("broken.csv", EVENTS.astype(str).replace({"t7": ""}))
    assert deployment.run("rebuild", "--replace", "--events", broken).status
    archive = deployment.write_csv("archive.csv", EVENTS[:2_500])
    deployment.run_json("rebuild", "--events", archive)  # complete, so it needs no --replace
    deployment.wait_until_switched()
    check_all_profiles(deployment, EVENTS[:2_500], TRACKS)

    deployment.delete_all_keys()
    wait_until(lambda: worker.get_metric("lost_offsets") == 2_000)
    deployment.wait_until_recovered()
    check_all_profiles(deployment, EVENTS[2_000:2_500], TRACKS)
    assert "lack up to 2,000 events" in deployment.get_doctor_problems()["events"]
    deployment.run_json("rebuild", "--events", archive)
    wait_until(lambda: worker.get_metric("lost_offsets") == 0)
    assert deployment.get_doctor_problems() == {}

    archive = deployment.write_csv("archive.csv", EVENTS[500:2_200])
    deployment.run_json("rebuild", "--events", archive, "--no-topic", "--replace")
    deployment.wait_until_switched()
    deployment.ingest_events(to_keyed_messages(EVENTS[2_500:]))
    check_all_profiles(deployment, pd.concat([EVENTS[500:2_200], EVENTS[2_500:]]), TRACKS)


def test_new_settings_take_effect_under_traffic_with_no_bad_response(deployment):
    other = {"features": "energy,tempo", "shards": 8, "history": 32}
    worker = deployment.start().wait_until_ready()
    deployment.ingest_events(to_keyed_messages(EVENTS[:1_000]))
    deployment.wait_until_recovered()
    with deployment.start_command("worker", **other) as process:
        output = process.communicate(timeout=90)[0]
    assert process.returncode == 1
    assert "DAYPART_FEATURES is energy,tempo" in output
    assert "daypart rebuild" in output
    assert "Traceback" not in output
    assert deployment.get_doctor_problems(**other)["format"].startswith("failed")

    with probe_responses(deployment, "u0") as counts:
        with deployment.send_in_background(to_keyed_messages(EVENTS[1_000:2_500])):
            deployment.run_json("rebuild", **other)
        deployment.wait_until_switched()
        deployment.ingest_events(to_keyed_messages(EVENTS[2_500:]))
    assert counts.keys() == {"normal"}
    assert worker.is_running
    check_all_profiles(deployment, EVENTS, TRACKS, ["energy", "tempo"])

    deployment.start(contexts="time_of_day,activity", **other).wait_until_ready()  # no rebuild
    worker.stop()
    event = {"user_id": "u0", "track_id": "t1", "timestamp": 1_720_000_000}
    deployment.ingest_events([("u0", event | {"context": {"activity": "running"}})])
    profile = deployment.read_profiles(["u0"])["u0"]
    assert profile["events"] == (EVENTS["user_id"] == "u0").sum() + 1
    assert profile["conditions"]["activity"]["running"]["plays"] == 1


def test_a_second_rebuild_replaces_the_first_and_a_recreated_topic_ends_the_wait(deployment):
    @contextmanager
    def run_before_wait(function):
        """Call `function` once, when a rebuild first reports its progress."""
        pending = [function]
        bar = mock.Mock(update=lambda _: pending and pending.pop()())
        with mock.patch("daypart.api.rebuild.show_progress", return_value=nullcontext(bar)):
            yield
        assert not pending

    def start_second_rebuild():
        first_lease = pool.submit(deployment.read_rebuild_lease).result()
        processes.append(deployment.start_command("rebuild"))
        wait_until(lambda: pool.submit(deployment.read_rebuild_lease).result() != first_lease)

    deployment.produce("events", to_keyed_messages(EVENTS))
    processes = []
    with ThreadPoolExecutor(1) as pool:  # the callbacks run inside the rebuild's event loop
        with run_before_wait(start_second_rebuild):
            assert "another rebuild has replaced this one" in deployment.run("rebuild").err
        assert "Recovered 3,000 events" in processes[0].communicate(timeout=90)[0]
        check_all_profiles(deployment, EVENTS, TRACKS)

        with run_before_wait(lambda: pool.submit(deployment.recreate_topic, "events").result()):
            assert "--replace" in deployment.run("rebuild").err
    check_all_profiles(deployment, EVENTS, TRACKS)
