"""Open what d82592d stored, through users' interfaces only, and compare with its own outputs."""

import gzip
import json
import os
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import pandas as pd
import pytest
import redis
from services import Kafka, Redis, wait_until
from worker_process import STARTUP_TIMEOUT_SECONDS

from daypart import api

FIXTURES = Path(__file__).with_name("format_1")
DAYPART = Path(sys.executable).with_name("daypart")
EXPECTED = json.loads(gzip.decompress((FIXTURES / "expected.json.gz").read_bytes()))
EVENTS = list(
    map(json.loads, gzip.decompress((FIXTURES / "events.jsonl.gz").read_bytes()).splitlines())
)


def assert_contains(actual, expected):
    """Compare JSON values. Objects may gain keys, and floats may differ by rounding."""
    match expected:
        case dict():
            for key, value in expected.items():
                assert_contains(actual[key], value)
        case list():
            for actual_item, expected_item in zip(actual, expected, strict=True):
                assert_contains(actual_item, expected_item)
        case float():
            assert actual == pytest.approx(expected, abs=1e-5)
        case _:
            assert actual == expected


def list_exchanges(scorer):
    exchanges = [pair for pair in EXPECTED["exchanges"] if pair["request"]["scorer"] == scorer]
    assert exchanges
    return exchanges


def list_user_events(user_id):
    return [event for event in EVENTS if event["user_id"] == user_id]


def send_request(environment, path, body=None):
    url = f"http://{environment['DAYPART_HTTP']}{path}"
    with urllib.request.urlopen(url, body and json.dumps(body).encode(), timeout=30) as response:
        return json.load(response)


@pytest.fixture(scope="module")
def environment(create_service_environment):
    """The variables of a running worker, on a Redis started from the dump and an empty Kafka."""
    variables = create_service_environment() | EXPECTED["settings"] | {"DAYPART_PREFIX": "daypart"}
    server = Redis()
    (FIXTURES / "dump.rdb").copy_into(server.directory)
    # The dump fixes the prefix, so the shared broker would not be empty on a second run.
    with server, Kafka() as kafka:
        variables |= server.environment | kafka.environment
        with subprocess.Popen([DAYPART, "worker"], env=os.environ | variables) as worker:
            try:
                wait_until(
                    lambda: worker.poll() is not None or send_request(variables, "/readyz"),
                    STARTUP_TIMEOUT_SECONDS,
                    ignored_errors=(OSError,),
                )
                assert worker.poll() is None
                yield variables
            finally:
                worker.kill()


def test_dump_gives_the_same_profiles(environment):
    client = redis.Redis.from_url(environment["DAYPART_REDIS"])
    for expected in EXPECTED["profiles"]:
        user_id = expected["user_id"]
        assert_contains(send_request(environment, f"/v1/users/{user_id}/profile"), expected)
        assert_contains(json.loads(client.fcall_ro("daypart_profile", 0, user_id)), expected)
    assert_contains(send_request(environment, "/v1/everybody"), EXPECTED["global_profile"])


@pytest.mark.parametrize("scorer", ["personal", "global", "blend"])
def test_dump_gives_the_same_responses(environment, scorer):
    for exchange in list_exchanges(scorer):
        actual = send_request(environment, "/v1/rerank", exchange["request"])
        assert_contains(actual, exchange["response"])


def test_dump_keeps_its_duplicate_window_and_its_erasure(environment):
    """The one new event is a skip by a new user, so it affects no other test."""
    erased_user = EXPECTED["erased_user"]
    events = list_user_events(erased_user)
    for profile in EXPECTED["profiles"]:
        events += list_user_events(profile["user_id"])[-32:]
    new_event = {"user_id": "new-user", "track_id": "t1", "timestamp": 1706745600, "ms_played": 1}
    events.append(new_event)

    send_request(environment, "/v1/events", events)
    wait_until(lambda: send_request(environment, "/v1/status")["events"] == len(events))

    assert send_request(environment, "/v1/users/new-user/profile")["events"] == 1
    for expected in EXPECTED["profiles"]:
        actual = send_request(environment, f"/v1/users/{expected['user_id']}/profile")
        assert_contains(actual, expected)
    with pytest.raises(urllib.error.HTTPError, match="404"):
        send_request(environment, f"/v1/users/{erased_user}/profile")


def test_model_directory_gives_the_same_predictions(run_command, monkeypatch, tmp_path):
    monkeypatch.chdir(FIXTURES)
    run_command(f"daypart predict model prediction_rows.csv --out '{tmp_path}/actual.csv'")
    actual, expected = pd.read_csv(tmp_path / "actual.csv"), pd.read_csv("predictions.csv")
    pd.testing.assert_frame_equal(actual[expected.columns], expected, atol=1e-6)


def test_weights_directory_gives_the_same_responses():
    settings = api.RankingSettings(
        contexts=EXPECTED["settings"]["DAYPART_CONTEXTS"],
        history=int(EXPECTED["settings"]["DAYPART_HISTORY"]),
    )
    reranker = api.Reranker(
        FIXTURES / "tracks.csv", weights=FIXTURES / "weights", settings=settings
    )
    # The release kept an erased user's plays in the global sums, with no name.
    renamed = {EXPECTED["erased_user"]: "anonymous"}
    reranker.observe(e | {"user_id": renamed.get(e["user_id"], e["user_id"])} for e in EVENTS)
    exchanges = list_exchanges("blend")
    actual = reranker.rerank_many([exchange["request"] for exchange in exchanges])
    assert_contains(actual, [exchange["response"] for exchange in exchanges])
