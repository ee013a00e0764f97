"""Time one contender on one topic: on a backlog, and at a low message rate."""

import secrets
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import linear_regression
from typing import NamedTuple

import numpy as np
import orjson
from confluent_kafka import Consumer, Producer

from benchmarks.process import Process
from benchmarks.results import (
    BARE_CONSUMER,
    FAUST,
    QUIX_PIPELINED,
    QUIX_SUMMING,
    Measurements,
    RunOptions,
    require,
)
from benchmarks.testbed import ROLE_BY_TOPIC, Testbed, convert_to_microseconds
from benchmarks.workload import format_user_id

QUIX_PYTHON = str(Path(sys.prefix, "quix/bin/python"))  # `make benchmark` installs it
PEER_COMMANDS = {
    FAUST: (sys.executable, "-m", "benchmarks.peers.textbook_faust"),
    QUIX_PIPELINED: (QUIX_PYTHON, "-m", "benchmarks.peers.quix", "pipelined"),
    QUIX_SUMMING: (QUIX_PYTHON, "-m", "benchmarks.peers.quix", "summing"),
    BARE_CONSUMER: (sys.executable, "-m", "benchmarks.peers.bare"),
}
LOW_RATE = 100  # messages a second
_CHECKED_USER_COUNT = 16


class CommitSample(NamedTuple):
    """The counters at the time of one commit."""

    seconds: float
    message_count: int
    cpu_seconds: Measurements


def _check_profiles(testbed: Testbed, worker: Process, group: str) -> None:
    """Require every committed event in the profiles of the last users of the busiest partition."""
    counts = testbed.count_committed_by_partition(group, "events")
    index = counts.index(max(counts))
    reader = testbed.get_consumer("reader")
    reader.assign([testbed.list_partitions("events", testbed.start_offsets["events"])[index]])
    user_ids = []
    while remaining := counts[index] - len(user_ids):
        messages = reader.consume(min(remaining, 10_000), timeout=10)
        require(messages, f"{remaining} committed events could not be read back")
        user_ids += [message.key().decode() for message in messages]
    reader.unassign()
    event_counts = Counter(user_ids)
    for user_id in set(user_ids[-_CHECKED_USER_COUNT:]):
        stored = worker.fetch_event_count(user_id) - testbed.workload.count_initial_events(user_id)
        expected = event_counts[user_id]
        require(stored >= expected, f"{user_id} has {stored} of {expected} committed events")


def _check_responses(
    testbed: Testbed, contender: str, initial_offsets: list[int], request_count: int
) -> None:
    """Require a response to each committed request, and that the last ones are fully ranked."""
    ends = testbed.fetch_end_offsets("reranked")
    count = sum(ends) - sum(initial_offsets)
    require(count >= request_count, f"{contender} responded to {count} of {request_count} requests")
    reader = testbed.get_consumer("reader")
    starts = [max(start, end - 25) for start, end in zip(initial_offsets, ends, strict=True)]
    reader.assign(testbed.list_partitions("reranked", starts))
    for message in reader.consume(sum(ends) - sum(starts), timeout=10):
        response = orjson.loads(message.value())
        is_ranked = (
            len(response["items"]) == testbed.workload.candidates
            and response["profile"] == "personal"
            and (contender == FAUST or (response["scorer"] == "blend" and not response["degraded"]))
            and (contender == FAUST or not testbed.is_fitted or response["weights_version"])
        )
        require(is_ranked, f"{contender} did not fully rank a list: {message.value()[:500]!r}")
    reader.unassign()


def store_peer_centroids(testbed: Testbed) -> None:
    """Add every user's centroids to the Redis snapshot, as the Faust peer stores them."""
    _, vectors = testbed.workload.generate_catalog()
    with testbed.redis.pipeline(transaction=False) as pipeline:
        pipeline.hset("peer:any", mapping={"plays": 1, **dict(enumerate(vectors[0].tolist(), 1))})
        for time_of_day in ("night", "morning", "afternoon", "evening"):
            for user_id in map(format_user_id, range(testbed.workload.users)):
                pipeline.copy("peer:any", f"peer:{user_id}:{time_of_day}")
        pipeline.execute()


@contextmanager
def run_contender(
    testbed: Testbed, topic: str, contender: str, options: RunOptions
) -> Iterator[tuple[Process, str]]:
    """Yield the process and group of `contender`, then check that it did the work it committed."""
    initial_offsets = testbed.fetch_end_offsets("reranked")
    if contender in PEER_COMMANDS:
        group = testbed.add_prefix(secrets.token_hex(4))
        for input_topic in ROLE_BY_TOPIC:
            testbed.rewind_group(group, input_topic)
        with testbed.run_process(
            *PEER_COMMANDS[contender],
            BENCHMARK_GROUP=group,
            BENCHMARK_COMMIT_SECONDS=str(options.seconds / 3),
        ) as peer:
            yield peer, group
        if topic == "events" and contender != BARE_CONSUMER:
            stored = int(testbed.redis.get("peer:events") or 0)
            expected = testbed.count_committed(group, topic)
            require(stored >= expected, f"{contender} stored {stored} of {expected} events")
    else:
        group = testbed.add_prefix(ROLE_BY_TOPIC[topic])
        with testbed.run_worker() as worker:
            yield worker, group
            if topic == "events":
                _check_profiles(testbed, worker, group)
    if topic == "recommendations":
        _check_responses(testbed, contender, initial_offsets, testbed.count_committed(group, topic))


def measure_backlog(
    testbed: Testbed, topic: str, contender: str, options: RunOptions
) -> Measurements:
    """Measure throughput from the first commit on, which excludes start-up and the idle end."""
    backlog_size = testbed.count_produced(topic)
    samples: list[CommitSample] = []

    def sample_commits() -> bool:
        count = testbed.count_committed(group, topic)
        if (samples[-1].message_count if samples else 0) < count < backlog_size:
            now = time.perf_counter()
            samples.append(CommitSample(now, count, testbed.read_cpu_seconds(process)))
        elapsed = samples[-1].seconds - samples[0].seconds if samples else 0
        return elapsed >= 0.95 * options.seconds or count == backlog_size

    with run_contender(testbed, topic, contender, options) as (process, group):
        process.wait_until(sample_commits, interval_seconds=options.seconds / 60)
    require(len(samples) > 1, f"{backlog_size} messages are too few to time {contender}")

    # The commit delay varies, so a regression over all samples beats a difference of two.
    def fit_slope(values: list[float]) -> float:
        return linear_regression([sample.message_count for sample in samples], values).slope

    cpu_seconds = {
        name: fit_slope([sample.cpu_seconds[name] for sample in samples])
        for name in samples[0].cpu_seconds
    }
    throughput = 1 / fit_slope([sample.seconds for sample in samples])
    return {"a second": throughput, **convert_to_microseconds(cpu_seconds)}


def measure_low_rate(
    testbed: Testbed, topic: str, contender: str, options: RunOptions
) -> Measurements:
    """Send messages one at a time. A request's latency runs from produce to consume."""
    warmup_count, count = 20, round(LOW_RATE * options.seconds)
    workload = testbed.workload
    generate = workload.generate_events if topic == "events" else workload.generate_requests
    messages = list(generate(warmup_count + count))
    testbed.start_offsets[topic] = testbed.fetch_end_offsets(topic)
    testbed.restore_state()
    producer = Producer(testbed.client_config | {"linger.ms": 0})
    reader = testbed.get_consumer("reader")
    with run_contender(testbed, topic, contender, options) as (process, group):
        testbed.produce_messages(topic, messages[:warmup_count])
        process.wait_until(lambda: testbed.count_committed(group, topic) == warmup_count)
        reader.assign(testbed.list_partitions("reranked", testbed.fetch_end_offsets("reranked")))
        reader.poll(0.5)  # keeps the first fetch out of the timing
        start, cpu_seconds = time.perf_counter(), testbed.read_cpu_seconds(process)
        send_times, receive_times = [], {}
        for key, value in messages[warmup_count:]:
            send_times.append(time.perf_counter())
            producer.produce(testbed.add_prefix(topic), value, key)
            _read_responses(reader, receive_times, start + len(send_times) / LOW_RATE)
        measurements = testbed.compute_cpu_per_message(process, cpu_seconds, count)
        _read_responses(reader, receive_times, time.perf_counter() + 0.5)
        producer.flush()
        process.wait_until(lambda: testbed.count_committed(group, topic) == len(messages))
    if topic == "events":
        return measurements
    actual = len(receive_times)
    require(actual == count, f"{contender} responded to {actual} of {count} requests in time")
    latencies = np.array([receive_times[index] for index in sorted(receive_times)]) - send_times
    p50, p99 = np.percentile(latencies * 1e3, [50, 99])
    return measurements | {"p50 ms": p50, "p99 ms": p99}


def _read_responses(reader: Consumer, receive_times: dict[int, float], deadline: float) -> None:
    while (remaining := deadline - time.perf_counter()) > 0:
        if message := reader.poll(max(remaining, 0.001)):
            now = time.perf_counter()
            receive_times[int(orjson.loads(message.value())["request_id"])] = now
