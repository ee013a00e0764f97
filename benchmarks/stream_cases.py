"""The cases on Kafka: ingest and re-ranking."""

import time
from collections.abc import Iterator
from functools import partial

from benchmarks.consumers import (
    LOW_RATE,
    measure_backlog,
    measure_low_rate,
    store_peer_centroids,
)
from benchmarks.real_workload import RealWorkload
from benchmarks.results import (
    DAYPART,
    FAUST,
    PEERS,
    QUIX_SUMMING,
    RELEASE,
    Measurements,
    RunOptions,
    Table,
    compute_medians,
    run_trials,
)
from benchmarks.testbed import Testbed, open_testbed, open_testbeds
from benchmarks.workload import Workload
from scripts.services import Kafka

EVENT_COUNT = 2_000_000
REQUEST_COUNTS = {10: 100_000, 100: 30_000, 1_000: 12_000}  # by list length; several batches each


def _run_trial(
    testbed: Testbed,
    topic: str,
    contender: str,
    options: RunOptions,
    durable: bool,
    is_reused: bool,
) -> Measurements:
    testbed.restore_state(is_reused=is_reused)
    if durable:
        testbed.redis.config_set("appendfsync", "always", "appendonly", "yes")
        while testbed.redis.info("persistence")["aof_rewrite_in_progress"]:
            time.sleep(0.05)
    return measure_backlog(testbed, topic, contender, options)


def _compare_contenders(
    table: Table,
    kafka: Kafka,
    options: RunOptions,
    topic: str,
    workload: Workload,
    *peers: str,
    durable: bool = False,
    event_count: int = EVENT_COUNT,
) -> None:
    """Add a row to `table` for Daypart and for each selected peer, all on the same messages."""
    label = f"{workload}, appendfsync always" if durable else str(workload)
    if topic == "events":
        messages = list(workload.generate_events(options.scale_size(event_count)))
    else:
        label = f"{workload.candidates:,} candidates, {label}"
        request_count = options.scale_size(REQUEST_COUNTS[workload.candidates])
        messages = list(workload.generate_requests(request_count))
    with open_testbeds(kafka, workload, options, *peers) as testbeds:
        if workload.full and FAUST in testbeds:
            store_peer_centroids(testbeds[FAUST])
        for testbed in set(testbeds.values()):
            testbed.produce_messages(topic, messages)
        is_reused = options.runs > 1 or len(set(testbeds.values())) < len(testbeds)
        trials = {
            contender: partial(_run_trial, testbed, topic, contender, options, durable, is_reused)
            for contender, testbed in testbeds.items()
        }
        results = run_trials(trials, options.runs)
    daypart_rate = compute_medians(results[DAYPART])["a second"]
    for contender, runs in results.items():
        ratios = {"Daypart ÷ this": daypart_rate / compute_medians(runs)["a second"]}
        labels = {"Input": label, "Contender": contender}
        table.add_row(labels, runs, None if contender == DAYPART else ratios)


def measure_ingest(kafka: Kafka, options: RunOptions) -> Iterator[Table]:
    """Measure event throughput, beside the peers."""
    table = Table("Ingest from a backlog: events a second, and CPU time an event")
    _compare_contenders(table, kafka, options, "events", Workload(), *PEERS.values())
    _compare_contenders(table, kafka, options, "events", Workload(full=True), RELEASE, FAUST)
    yield table


def measure_targets(kafka: Kafka, options: RunOptions) -> Iterator[Table]:
    """Measure ingest beside the closest peers: new, real and 200,000 full profiles."""
    table = Table("Ingest from a backlog: events a second, and CPU time an event")
    add_rows = partial(_compare_contenders, table, kafka, options, "events")
    add_rows(Workload(), RELEASE, QUIX_SUMMING)
    if options.events_directory:
        add_rows(RealWorkload(directory=options.events_directory), RELEASE)
    add_rows(Workload(options.scale_size(200_000), full=True), RELEASE, event_count=1_500_000)
    yield table


def measure_sources(kafka: Kafka, options: RunOptions) -> Iterator[Table]:
    """Measure ingest from mapped JSON and Avro sources, beside Daypart's own JSON."""
    table = Table("Ingest from a source: events a second, and CPU time an event")
    for source_format in ("", "json", "avro"):
        workload = Workload(source_format=source_format)
        _compare_contenders(table, kafka, options, "events", workload, event_count=1_500_000)
    yield table


def measure_rerank(kafka: Kafka, options: RunOptions) -> Iterator[Table]:
    """Measure request throughput with blend, beside the release and Faust with a centroid."""
    table = Table("Re-ranking from a backlog: requests a second, and CPU time a request")
    workload = Workload(full=True, fitted=True)
    _compare_contenders(table, kafka, options, "recommendations", workload, RELEASE, FAUST)
    yield table


def measure_inputs(kafka: Kafka, options: RunOptions) -> Iterator[Table]:
    """Vary the user count, skew, list length, vector size and Redis durability."""
    table = Table("Ingest with other inputs")
    add_rows = partial(_compare_contenders, table, kafka, options, "events")
    for user_count in (1_000, 1_000_000):
        for skewed in (False, True):
            add_rows(Workload(user_count, skewed))
    add_rows(Workload(embedding=128))
    add_rows(Workload(), durable=True)
    yield table
    table = Table("Re-ranking with other inputs")
    for fields in ({"candidates": 10}, {"candidates": 1_000}, {"embedding": 128}):
        _compare_contenders(
            table, kafka, options, "recommendations", Workload(full=True, fitted=True, **fields)
        )
    yield table


def measure_unbatched(kafka: Kafka, options: RunOptions) -> Iterator[Table]:
    """Measure CPU time and latency when messages arrive one at a time."""
    table = Table(f"{LOW_RATE} messages a second, on full profiles")
    with open_testbed(kafka, Workload(full=True, fitted=True)) as testbed:
        store_peer_centroids(testbed)
        for topic in ("events", "recommendations"):
            trials = {
                contender: partial(measure_low_rate, testbed, topic, contender, options)
                for contender in options.select_contenders(FAUST)
            }
            for contender, runs in run_trials(trials, options.runs).items():
                table.add_row({"Topic": topic, "Contender": contender}, runs)
            testbed.start_offsets[topic] = testbed.fetch_end_offsets(topic)
    yield table
