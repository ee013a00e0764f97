"""One Daypart installation and a workload, set up on real servers.

The installations store different formats, so a testbed uses only their commands and routes, and
the fact that a user's Redis keys contain the SHA-1 digest of the user ID.
"""

import os
import re
import secrets
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from hashlib import sha1
from pathlib import Path

import numpy as np
import psutil
import redis
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from benchmarks.commands import DAYPART_EXECUTABLE, fit_weights, run_command
from benchmarks.process import Process
from benchmarks.results import RELEASE, Measurements, RunOptions, require
from benchmarks.sources import configure_source
from benchmarks.workload import TASTE_COUNT, Message, Workload, format_user_id
from scripts.services import HOST, Kafka, Redis, find_free_port

PARTITION_COUNT = 8
ROLE_BY_TOPIC = {"events": "profiles", "recommendations": "rerank"}
# ARGV: the number of a profile's keys, those keys, and the head key of each copy.
_COPY_PROFILE = """
for target = ARGV[1] + 2, #ARGV do
  for source = 2, ARGV[1] + 1 do
    redis.call('COPY', ARGV[source], ARGV[target] .. ARGV[source]:sub(#ARGV[2] + 1), 'REPLACE')
  end
end
"""
_USER_DIGEST = re.compile(rb"[0-9a-f]{32}")


def convert_to_microseconds(cpu_seconds: Measurements) -> Measurements:
    return {f"{name} CPU µs".strip(): seconds * 1e6 for name, seconds in cpu_seconds.items()}


class Testbed:
    """Topics under a new prefix, and a Redis of their own."""

    def __init__(
        self, kafka: Kafka, server: Redis, directory: Path, workload: Workload, executable: Path
    ) -> None:
        self.kafka, self.server, self.directory, self.workload = kafka, server, directory, workload
        self.executable = str(executable)
        self.redis = redis.Redis.from_url(server.url, socket_timeout=120)
        self.prefix = f"benchmark-{secrets.token_hex(4)}"
        self.client_config = {
            "bootstrap.servers": kafka.address,
            "socket.nagle.disable": True,
            "log_level": 2,
        }
        self.admin = AdminClient(self.client_config)
        self.producer = Producer(self.client_config | {"linger.ms": 20})
        self.environment = {
            **{name: text for name, text in os.environ.items() if not name.startswith("DAYPART_")},
            **kafka.environment,
            **server.environment,
            "DAYPART_PREFIX": self.prefix,
            "DAYPART_FEATURES": workload.features,
            "BENCHMARK_CATALOG": str(directory / "catalog.npz"),
        }
        if executable != DAYPART_EXECUTABLE:
            self.environment.pop("PYTHONPATH", None)  # It could shadow that installation.
        self.start_offsets = {topic: [0] * PARTITION_COUNT for topic in ROLE_BY_TOPIC}
        self._consumers: dict[str, Consumer] = {}
        self._stack, self._is_used = ExitStack(), False
        if workload.source_format:
            topic = self.add_prefix("events")
            settings, self._convert = configure_source(topic, workload.source_format, self._stack)
            self.environment |= settings

    def add_prefix(self, name: str) -> str:
        """Return the full name of a topic or group. A source replaces the events topic."""
        name = "source" if name == "events" and self.workload.source_format else name
        return f"{self.prefix}.{name}"

    def produce_messages(self, topic: str, messages: Iterable[Message]) -> None:
        topic_name = self.add_prefix(topic)
        if topic == "events" and self.workload.source_format:
            messages = ((key, self._convert(value)) for key, value in messages)
        for index, (key, value) in enumerate(messages):
            if index % 10_000 == 0:
                self.producer.flush()
            self.producer.produce(topic_name, value, key)
        self.producer.flush()
        os.sync()  # so that no write-back overlaps a timed run

    def fetch_end_offsets(self, topic: str) -> list[int]:
        consumer, partitions = self.get_consumer("observer"), self.list_partitions(topic)
        return [consumer.get_watermark_offsets(partition)[1] for partition in partitions]

    def count_produced(self, topic: str) -> int:
        """Count the messages of `topic` from `start_offsets` on."""
        return sum(self.fetch_end_offsets(topic)) - sum(self.start_offsets[topic])

    def count_committed_by_partition(self, group: str, topic: str) -> list[int]:
        """Count each partition's messages, from `start_offsets` on, that `group` has committed."""
        committed = self.get_consumer(group).committed(self.list_partitions(topic))
        offsets = zip(committed, self.start_offsets[topic], strict=True)
        return [max(0, partition.offset - start) for partition, start in offsets]

    def count_committed(self, group: str, topic: str) -> int:
        return sum(self.count_committed_by_partition(group, topic))

    def list_partitions(self, topic: str, offsets: list[int] | None = None) -> list[TopicPartition]:
        name, offsets = self.add_prefix(topic), offsets or [0] * PARTITION_COUNT
        return [TopicPartition(name, index, offset) for index, offset in enumerate(offsets)]

    def get_consumer(self, group: str) -> Consumer:
        """Return a consumer that never joins `group`, and only reads or sets its offsets."""
        if group not in self._consumers:
            config = {"group.id": group, "enable.auto.commit": False, "fetch.wait.max.ms": 50}
            self._consumers[group] = Consumer(self.client_config | config)
        return self._consumers[group]

    def rewind_group(self, group: str, topic: str) -> None:
        offsets = self.list_partitions(topic, self.start_offsets[topic])
        self.get_consumer(group).commit(offsets=offsets, asynchronous=False)

    def truncate_topic(self, topic: str) -> None:
        end_offsets = self.list_partitions(topic, self.fetch_end_offsets(topic))
        for future in self.admin.delete_records(end_offsets).values():
            future.result()

    def restore_state(self, *, is_reused: bool = True) -> None:
        """Restore the state of the first call, which saves a snapshot if it `is_reused`."""
        if self._is_used:
            self.server.kill()
            self.server.start()
            self.redis.connection_pool.disconnect()
        elif is_reused:
            self.redis.save()
        self._is_used = True
        for topic, role in ROLE_BY_TOPIC.items():
            self.rewind_group(self.add_prefix(role), topic)

    def close(self) -> None:
        self._stack.close()
        for consumer in self._consumers.values():
            consumer.close()

    @contextmanager
    def run_process(self, *command: str, **environment: str) -> Iterator[Process]:
        address = f"{HOST}:{find_free_port()}"
        log_path = self.directory / f"{secrets.token_hex(4)}.log"
        environment = self.environment | {"DAYPART_HTTP": address} | environment
        with log_path.open("wb") as output:
            child = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
        try:
            yield Process(child, log_path, address)
        finally:
            # A worker must leave its groups, since the next one reuses them. Peers get new groups.
            child.terminate() if command[0] == self.executable else child.kill()
            child.wait()

    @contextmanager
    def run_worker(self, role: str = "both") -> Iterator[Process]:
        with self.run_process(self.executable, "worker", DAYPART_ROLE=role) as worker:
            worker.wait_until(worker.is_ready)
            yield worker
            degraded = "daypart_degraded_total 0.0" not in worker.fetch_text("/metrics")
            require(not degraded, "the worker gave degraded responses, which cost less CPU time")

    def read_cpu_seconds(self, process: Process) -> Measurements:
        """Return the cumulative CPU time of `process`, under the key "", and of each server."""
        pids = {"": process.usage.pid, "Redis": self.server.pid, "Kafka": self.kafka.pid}
        return {name: sum(psutil.Process(pid).cpu_times()[:2]) for name, pid in pids.items()}

    def compute_cpu_per_message(
        self, process: Process, start_seconds: Measurements, message_count: int
    ) -> Measurements:
        end_seconds = self.read_cpu_seconds(process)
        return convert_to_microseconds(
            {name: (end - start_seconds[name]) / message_count for name, end in end_seconds.items()}
        )

    def list_user_keys(self, user_ids: Iterable[str]) -> list[list[bytes]]:
        """Return the sorted Redis keys of each of `user_ids`. The first is the head."""
        keys_by_digest = defaultdict(list)
        for key in sorted(self.redis.keys()):
            if match := _USER_DIGEST.search(key):
                keys_by_digest[match[0].decode()].append(key)
        return [keys_by_digest[sha1(user_id.encode()).hexdigest()[:32]] for user_id in user_ids]

    def load_workload(self) -> None:
        """Create the topics, and load the catalogue, the weights and the profiles."""
        names = map(self.add_prefix, (*ROLE_BY_TOPIC, "reranked"))
        topics = [NewTopic(name, PARTITION_COUNT) for name in names]
        for future in self.admin.create_topics(topics).values():
            future.result()
        tracks, vectors = self.workload.generate_catalog()
        np.savez(self.directory / "catalog.npz", tracks=list(tracks["track_id"]), vectors=vectors)
        tracks.to_csv(self.directory / "tracks.csv", index=False)
        command = self.executable, "catalog", "load", self.directory / "tracks.csv"
        run_command(command, self.environment)
        if self.is_fitted:
            weights = Path(fit_weights(self.workload.embedding).name, "weights")
            run_command((self.executable, "weights", "publish", weights), self.environment)
        if self.workload.full:
            self._fill_profiles()

    @property
    def is_fitted(self) -> bool:
        """Whether fitted weights are published. The release keeps its built-in ones."""
        return self.workload.fitted and self.executable == str(DAYPART_EXECUTABLE)

    def ingest_events(self, *parts: Iterable[Message]) -> None:
        """Apply each of `parts` to the profiles before the next, and exclude them from timing."""
        group = self.add_prefix("profiles")
        with self.run_worker("profiles") as worker:
            for messages in parts:
                self.produce_messages("events", messages)
                count = self.count_produced("events")
                worker.wait_until(lambda n=count: self.count_committed(group, "events") == n)
        self.start_offsets["events"] = self.fetch_end_offsets("events")

    def _fill_profiles(self) -> None:
        """Ingest a full history for one user of each taste, and copy it over the other users'.

        That saves ingesting ten million events. The other users get one real event first, so that
        the worker itself names their keys and fills every shard.
        """
        self.ingest_events(self.workload.generate_histories(), self.workload.generate_tails())
        user_keys = self.list_user_keys(map(format_user_id, range(self.workload.users)))
        for user in range(TASTE_COUNT):
            sources, targets = user_keys[user], user_keys[user + TASTE_COUNT :: TASTE_COUNT]
            self.redis.eval(_COPY_PROFILE, 0, len(sources), *sources, *(k[0] for k in targets))


@contextmanager
def open_testbed(
    kafka: Kafka, workload: Workload, executable: Path = DAYPART_EXECUTABLE
) -> Iterator[Testbed]:
    """Set `workload` up on a new Redis, through the `daypart` command at `executable`."""
    with Redis({"rdbcompression": "no"}) as server, tempfile.TemporaryDirectory() as directory:
        testbed = Testbed(kafka, server, Path(directory), workload, executable)
        try:
            testbed.load_workload()
            yield testbed
        finally:
            testbed.close()


@contextmanager
def open_testbeds(
    kafka: Kafka, workload: Workload, options: RunOptions, *peers: str
) -> Iterator[dict[str, Testbed]]:
    """Map Daypart and the selected `peers` to testbeds. The release gets its own."""
    contenders = options.select_contenders(*peers)
    with ExitStack() as stack:
        testbeds = dict.fromkeys(contenders, stack.enter_context(open_testbed(kafka, workload)))
        if RELEASE in contenders:
            executable = Path(options.release_directory, "bin/daypart").absolute()
            require(executable.exists(), f"{executable} is missing: set --release or --peers")
            testbeds[RELEASE] = stack.enter_context(open_testbed(kafka, workload, executable))
        yield testbeds
