"""Kafka over TLS with SASL, and Redis over TLS with an ACL user."""

import os
import subprocess

import pytest
from deployment import DAYPART, LONG_REDIS_TIMEOUT, Deployment
from oracle import check_all_profiles
from services import Kafka, Redis
from traffic import TRACKS, build_requests, generate_events, to_keyed_messages
from worker_process import wait_until

WRONG = "wrong-but-still-secret"


@pytest.fixture(scope="module")
def servers(create_service_environment):
    with Kafka(secure=True) as kafka, Redis(secure=True) as redis:
        yield kafka, redis


@pytest.fixture
def deployment(services, servers):
    kafka, redis = servers
    environment = services | kafka.environment | redis.environment | LONG_REDIS_TIMEOUT
    with Deployment(environment, log_level="debug") as deployment:
        yield deployment
        for worker in deployment.workers:
            assert_no_secret(worker.log, servers)


def assert_no_secret(text, servers):
    for secret in (WRONG, *(server.password for server in servers)):
        assert secret not in text


def test_the_pipeline_runs_over_tls_with_sasl_and_an_acl_user(deployment, servers):
    events = generate_events(1_000)
    worker = deployment.start(kafka_sasl_mechanism="SCRAM-SHA-512").wait_until_ready()
    deployment.load_catalog(TRACKS)
    deployment.run_json("send", deployment.write_csv("events.csv", events[:500]))
    deployment.ingest_events(to_keyed_messages(events[500:]))
    check_all_profiles(deployment, events, TRACKS)
    deployment.produce("recommendations", build_requests("r", 1))
    assert deployment.read_responses()["r0"]["profile"] == "personal"
    deployment.run_json("forget", "u0", kafka_sasl_mechanism="SCRAM-SHA-256")
    deployment.run_json("rebuild")
    check_all_profiles(deployment, events[events["user_id"] != "u0"], TRACKS)
    assert deployment.get_doctor_problems() == {}
    assert_no_secret(
        deployment.run("doctor").out + worker.send_request("GET", "/metrics")[1], servers
    )
    worker.stop()


def test_wrong_passwords_are_named_as_the_cause_and_never_shown(deployment, servers):
    _, redis = servers
    wrong = {"kafka_password": WRONG, "redis": redis.url.replace(redis.password, WRONG)}
    worker = deployment.start(**wrong)
    variables = {f"DAYPART_{name.upper()}": value for name, value in wrong.items()}
    environment = os.environ | deployment.environment | variables
    doctor = subprocess.run([DAYPART, "doctor"], env=environment, capture_output=True, text=True)
    assert (doctor.returncode, doctor.stderr) == (1, "")
    wait_until(lambda: worker.probe_status("/readyz") and "is waiting" in worker.log)
    status, error_body = worker.send_request("GET", "/v1/users/u0/profile")
    assert status == 503
    for text in (doctor.stdout, worker.log + error_body["error"]):
        assert "Authentication failed" in text
        assert "rejected the user or password" in text
        assert_no_secret(text, servers)


@pytest.mark.parametrize(
    "url",
    [
        "redis://user:{secret}/more@{address}",
        "redis://user:{secret}#more@{address}",
        "redis://user:{secret}@{address}/0?no_such_option=1",
        "user:{secret}@{address}",
        "rediss://user:{secret}@{address}/0",  # its certificate is not trusted
        "rediss://user:{secret}@{address}/0?ssl_ca_certs=missing.pem",
        "redis://user:{secret}@{address}/0",  # no TLS
    ],
)
def test_invalid_redis_url_gives_one_error_without_the_password(deployment, servers, url):
    address = f"127.0.0.1:{servers[1].port}"
    status, _, err = deployment.run(
        "profile", "u0", redis=url.format(secret=WRONG, address=address)
    )
    assert (status, err.count("\n")) == (1, 1)
    assert_no_secret(err, servers)
