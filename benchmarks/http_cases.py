"""The cases on HTTP."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import numpy as np

from benchmarks.http_load import CONNECTION_COUNT, encode_request, generate_load
from benchmarks.process import Process
from benchmarks.results import (
    DAYPART,
    RELEASE,
    Measurements,
    RunOptions,
    Table,
    compute_medians,
    require,
    run_trials,
)
from benchmarks.stream_cases import EVENT_COUNT
from benchmarks.testbed import Testbed, open_testbed, open_testbeds
from benchmarks.workload import Workload, format_user_id
from scripts.services import Kafka

P99_RATIO = "p99 ÷ row above"
BLEND_MARKER = b'"scorer":"blend","profile":"personal"'
_SLICE_COUNT = 5  # the contenders alternate, since CPU speed drifts within seconds

type LoadTest = partial[Measurements]  # takes seconds and, for an open loop, a rate


def _run_load_test(
    testbed: Testbed,
    server: Process,
    requests: list[bytes],
    expected: bytes,
    seconds: float,
    rate: float | None = None,
    connection_count: int = CONNECTION_COUNT,
) -> Measurements:
    run_load = partial(
        generate_load, server.address, requests, expected, connection_count=connection_count
    )
    run_load(seconds / 10, rate)  # warm-up
    cpu_seconds = testbed.read_cpu_seconds(server)
    throughput, latencies = run_load(seconds, rate)
    p50, p99 = np.percentile(latencies, [50, 99])
    cpu_times = testbed.compute_cpu_per_message(server, cpu_seconds, len(latencies))
    return {"a second": throughput, "p50 ms": p50, "p99 ms": p99, **cpu_times}


def _build_rerank_test(testbed: Testbed, server: Process, expected: bytes) -> LoadTest:
    messages = testbed.workload.generate_requests(5_000)
    requests = [encode_request(server.address, "POST", "/v1/rerank", body) for _, body in messages]
    return partial(_run_load_test, testbed, server, requests, expected)


@contextmanager
def _run_ingest_worker(testbed: Testbed, backlog_size: int) -> Iterator[None]:
    """Refill the backlog to `backlog_size` with new events, and run a worker that drains it."""
    count_committed = partial(testbed.count_committed, testbed.add_prefix("profiles"), "events")
    produced, committed = testbed.count_produced("events"), count_committed()
    events = testbed.workload.generate_events(backlog_size - (produced - committed), produced)
    testbed.produce_messages("events", events)
    with testbed.run_worker("profiles") as worker:
        worker.wait_until(lambda: count_committed() > committed)
        yield
        require(count_committed() < committed + backlog_size, "the backlog ended during the test")


def measure_http(kafka: Kafka, options: RunOptions) -> Iterator[Table]:
    """Measure POST /v1/rerank, beside the release, an echo route and an ingesting worker."""
    with ExitStack() as stack:
        enter = stack.enter_context
        testbeds = enter(open_testbeds(kafka, Workload(full=True, fitted=True), options, RELEASE))
        tests = {
            name: _build_rerank_test(testbed, enter(testbed.run_worker("rerank")), BLEND_MARKER)
            for name, testbed in testbeds.items()
        }
        testbed = testbeds[DAYPART]
        server = enter(testbed.run_process(sys.executable, "-m", "benchmarks.peers.echo"))
        server.wait_until(server.is_ready)
        echo_test = _build_rerank_test(testbed, server, b"candidates")
        seconds = options.seconds / 2

        # CPU speed drifts, so each round sets its own rate and computes its own ratios.
        def run_round() -> dict[str, Measurements]:
            rows = {"Echo route, saturated": echo_test(seconds / 2)}
            for label, count in (("on one connection", 1), ("saturated", CONNECTION_COUNT)):
                trials = {
                    name: partial(test, seconds / _SLICE_COUNT, connection_count=count)
                    for name, test in tests.items()
                }
                slices = run_trials(trials, _SLICE_COUNT)
                results = {name: compute_medians(runs) for name, runs in slices.items()}
                peak_rate = results[DAYPART]["a second"]
                for name, row in results.items():
                    ratios = {"Daypart ÷ this": peak_rate / row["a second"]}
                    rows[f"{name}, {label}"] = row if name == DAYPART else row | ratios
            rate = peak_rate / 2
            if RELEASE in tests:
                rows[f"{RELEASE}, at half of Daypart's rate"] = tests[RELEASE](seconds, rate)
            alone, baseline = tests[DAYPART](seconds, rate), echo_test(seconds, rate)
            with _run_ingest_worker(testbed, options.scale_size(EVENT_COUNT)):
                contended = tests[DAYPART](seconds, rate)
            return rows | {
                "Echo route, at half": baseline,
                "Daypart, at half": alone | {P99_RATIO: alone["p99 ms"] / baseline["p99 ms"]},
                "Daypart, at half, while another worker drains events": {
                    **{key: contended[key] for key in ("a second", "p50 ms", "p99 ms", "CPU µs")},
                    P99_RATIO: contended["p99 ms"] / alone["p99 ms"],
                },
            }

        for test in tests.values():
            test(seconds)  # fills the catalogue cache
        rounds = [run_round() for _ in range(3 * options.runs)]
    table = Table(f"HTTP re-ranking of 100 candidates, on {CONNECTION_COUNT} connections")
    for name in rounds[0]:
        table.add_row({"Server": name}, [rows[name] for rows in rounds])
    yield table


def measure_routes(kafka: Kafka, options: RunOptions) -> Iterator[Table]:
    """Measure each HTTP route at its usual input size and at ten times that."""
    table = Table(f"HTTP routes, saturated on {CONNECTION_COUNT} connections")
    for scale in (1, 10):
        workload = Workload(users=1_000 * scale, full=True, fitted=True, candidates=100 * scale)
        with open_testbed(kafka, workload) as testbed, testbed.run_worker("rerank") as worker:
            encode = partial(encode_request, worker.address)
            run_test = partial(_run_load_test, testbed, worker, seconds=options.seconds / 3)
            events = ",".join(value for _, value in workload.generate_events(10 * scale))
            lists = list(workload.generate_requests(100))
            paths = [f"/v1/users/{format_user_id(user)}/profile" for user in range(workload.users)]
            trials = {
                f"POST /v1/rerank, {workload.candidates:,} candidates": partial(
                    _build_rerank_test(testbed, worker, BLEND_MARKER), options.seconds / 3
                ),
                f"POST /v1/events, {10 * scale} events": partial(
                    run_test, [encode("POST", "/v1/events", f"[{events}]")], b""
                ),
                f"GET /v1/users/{{id}}/profile, {workload.users:,} users": partial(
                    run_test, [encode("GET", path) for path in paths], b"plays"
                ),
                f"POST /v1/preview, {workload.candidates:,} candidates": partial(
                    run_test, [encode("POST", "/v1/preview", body) for _, body in lists], b""
                ),
                **{
                    f"GET {path}, {workload.users:,} users": partial(
                        run_test, [encode("GET", path)], b""
                    )
                    for path in ("/v1/status", "/v1/everybody", "/metrics")
                },
            }
            for name, runs in run_trials(trials, options.runs).items():
                table.add_row({"Route": name}, runs)
            require(testbed.count_produced("events"), "no posted event reached the topic")
    yield table
