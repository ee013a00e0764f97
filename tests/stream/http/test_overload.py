"""A real worker under slow, abandoned, oversized and excessive HTTP requests."""

import gzip
import http.client
import re
import resource
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import orjson
import pytest
from deployment import LONG_REDIS_TIMEOUT, Deployment
from services import HOST
from worker_process import wait_until

from daypart.schemas import limits

MAX_WORKER_MIB = 800
SMALL_REQUEST = {"request_id": "r", "user_id": "u", "candidates": [{"track_id": "t"}]}
LONG_REQUEST = SMALL_REQUEST | {
    "explain": True,
    "candidates": [{"track_id": f"t{index}"} for index in range(limits.CANDIDATES)],
}


@pytest.fixture(scope="module")
def live(create_service_environment):
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with Deployment(create_service_environment() | LONG_REDIS_TIMEOUT) as deployment:
        resource.setrlimit(resource.RLIMIT_NOFILE, (1_024, hard_limit))  # the usual default
        try:
            worker = deployment.start()
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard_limit, 65_536), hard_limit))
        yield worker.wait_until_ready()


@pytest.fixture
def worker(live):
    """Yield the worker, and check afterwards that it serves and that its memory stayed bounded."""
    yield live
    wait_until(lambda: live.send_request("POST", "/v1/rerank", SMALL_REQUEST)[0] == 200)
    status = Path(f"/proc/{live.process.pid}/status").read_text()
    peak_mib = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) >> 10
    assert peak_mib < MAX_WORKER_MIB
    assert "Traceback" not in live.log


@pytest.fixture
def send_bytes(worker):
    """Yield a function that opens a connection, writes to it, and leaves it open."""
    with ExitStack() as stack:

        def send(content):
            connection = stack.enter_context(socket.create_connection((HOST, worker.port), 30))
            with suppress(ConnectionError):  # the worker may close it
                connection.sendall(content)
            return connection

        yield send


def build_post(path, body, content_length=None, extra_header=""):
    length = content_length or len(body)
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{extra_header}Content-Length: {length}"
    return f"{head}\r\n\r\n".encode() + body


def read_response(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    response.read()
    return response


def test_dropped_uploads_are_released(worker, send_bytes):
    upload = build_post("/v1/events", b" " * 8_000_000, limits.POST_BYTES)
    for _ in range(150):
        send_bytes(upload).close()


def test_stalled_uploads_are_shed_or_time_out(worker, send_bytes):
    upload = build_post("/v1/events", b" " * 8_000_000, limits.POST_BYTES)
    connections = [send_bytes(upload) for _ in range(100)]
    assert worker.probe_status("/healthz") == 200
    worker.rerank(SMALL_REQUEST)
    responses = [read_response(connection) for connection in connections]
    statuses = {(response.status, response.getheader("Retry-After")) for response in responses}
    assert statuses == {(408, None), (503, "1")}


@pytest.mark.parametrize(
    ("connection_count", "header_count"), [(limits.CONNECTIONS + 500, 1), (1_100, 120)]
)
def test_unfinished_headers_do_not_block_probes(worker, send_bytes, connection_count, header_count):
    head = b"GET /v1/status HTTP/1.1\r\n" + b"X: %s\r\n" % (b"x" * 8_000) * header_count
    connections = [send_bytes(head) for _ in range(connection_count)]
    assert worker.probe_status("/healthz") == 200
    worker.rerank(SMALL_REQUEST)
    assert len(list(Path(f"/proc/{worker.process.pid}/fd").iterdir())) < len(connections)


def test_compressed_body_is_limited_by_its_decompressed_size(worker, send_bytes):
    header = "Content-Encoding: gzip\r\n"
    valid = build_post("/v1/rerank", gzip.compress(orjson.dumps(SMALL_REQUEST)), None, header)
    assert read_response(send_bytes(valid)).status == 200
    oversized = build_post("/v1/events", gzip.compress(b" " * 50_000_000), None, header)
    connections = [send_bytes(oversized) for _ in range(60)]
    assert worker.probe_status("/healthz") == 200
    assert {read_response(connection).status for connection in connections} <= {413, 503}


@pytest.mark.parametrize(
    ("path", "item", "count", "expected_status"),
    [
        ("/v1/events", b"[[[1]]],", 2_000_000, 413),
        ("/v1/events", b"1,", 8_000_000, 413),
        ("/v1/events", b"1,", 2_700_000, 400),
        ("/v1/rerank", b"[[[1]]],", 130_000, 400),
    ],
)
def test_json_that_expands_when_parsed_is_bounded(send_bytes, path, item, count, expected_status):
    post = build_post(path, b"[%s1]" % (item * count))
    assert read_response(send_bytes(post)).status == expected_status


def test_largest_event_array_is_accepted(worker):
    event = {"user_id": "u" * 256, "track_id": "t" * 256, "timestamp": 1_700_000_000}
    context = {f"context_{index}": "value" for index in range(48)}
    events = [event | {"context": context}] * limits.EVENTS_PER_POST
    assert worker.send_request("POST", "/v1/events", events) == (202, {"accepted": len(events)})


def test_abandoned_lists_are_not_ranked(worker, send_bytes):
    post = build_post("/v1/rerank", orjson.dumps(LONG_REQUEST))
    served_count = worker.get_metric("requests_total")
    worker.pause()
    for _ in range(30):
        send_bytes(post).close()
    worker.resume()
    worker.rerank(SMALL_REQUEST)
    assert worker.get_metric("requests_total") - served_count < 10


def test_excess_long_lists_are_shed(worker, send_bytes):
    post = build_post("/v1/rerank", orjson.dumps(LONG_REQUEST))
    connections = [send_bytes(post) for _ in range(200)]
    assert worker.probe_status("/healthz") == 200
    with ThreadPoolExecutor(100) as pool:
        assert {response.status for response in pool.map(read_response, connections)} == {200, 503}
