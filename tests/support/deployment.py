"""Daypart on real Kafka and Redis, driven through its commands, workers and topics."""

import asyncio
import io
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import orjson
import redis
from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, NewTopic
from worker_process import STARTUP_TIMEOUT_SECONDS, Worker, wait_until

from daypart.cli.main import main
from daypart.schemas.settings import Settings
from daypart.stream.errors import ServiceError
from daypart.stream.kafka.client import Cluster
from daypart.stream.kafka.topics import Topics
from daypart.stream.store.global_centroids import describe_global_centroids
from daypart.stream.store.layout import LayoutStore
from daypart.stream.store.lookup import find_profile
from daypart.stream.store.store import Store

DAYPART = str(Path(sys.executable).with_name("daypart"))
# A busy test machine must not trigger Redis timeouts.
LONG_REDIS_TIMEOUT = {"DAYPART_REDIS_TIMEOUT_MS": "30000"}
_AGENT_TOPICS = {"profiles": "events", "rerank": "recommendations"}


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str


class Deployment:
    """One prefix. Keyword arguments are settings, as in `history=16`."""

    def __init__(self, environment, **settings):
        self.environment = environment | _to_environment({"partitions": 4, **settings})
        with mock.patch.dict(os.environ, self.environment):
            self.settings = Settings()
        self._cluster = Cluster(self.settings)
        self._temporary_directory = tempfile.TemporaryDirectory(prefix="daypart-test-")
        self.directory = Path(self._temporary_directory.name)
        self.workers = []
        self._create_clients()
        self._producer = None

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        for worker in self.workers:
            worker.kill()
            if failure:
                print(worker.log[-3000:], file=sys.stderr)
        self._temporary_directory.cleanup()

    def start(self, **settings):
        """Start a worker, without waiting for readiness."""
        self.workers.append(
            Worker(DAYPART, self.environment | _to_environment(settings), self.directory)
        )
        return self.workers[-1]

    def start_command(self, *arguments, **settings):
        """Start a command in a process of its own, which can be killed."""
        environment = os.environ | self.environment | _to_environment(settings)
        return subprocess.Popen(
            [DAYPART, *map(str, arguments)],
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, *arguments, **settings):
        """Run a command in this process, to avoid the import time."""
        out, err = io.StringIO(), io.StringIO()
        environment = self.environment | _to_environment(settings)
        with mock.patch.dict(os.environ, environment), redirect_stdout(out), redirect_stderr(err):
            status = main(list(map(str, arguments)))
        return CommandResult(status, out.getvalue(), err.getvalue())

    def run_json(self, *arguments, **settings):
        """Run a command that must succeed, and parse its JSON output."""
        status, out, err = self.run(*arguments, "--json", **settings)
        assert status == 0, out + err
        return json.loads(out)

    def get_doctor_problems(self, **settings):
        """Return the result and the detail of each check that is not ok."""
        status, out, _ = self.run("doctor", "--json", **settings)
        results = {f["check"]: f"{f['result']}: {f['detail']}" for f in json.loads(out)}
        assert status == any(f["result"] == "failed" for f in json.loads(out))
        return {check: text for check, text in results.items() if not text.startswith("ok")}

    def write_csv(self, name, frame):
        frame.to_csv(self.directory / name, index=False)
        return self.directory / name

    def load_catalog(self, tracks, **settings):
        return self.run_json("catalog", "load", self.write_csv("tracks.csv", tracks), **settings)

    def read_profiles(self, users):
        """Read the live profile, or None, of each user."""

        async def read_store(store):
            return {user: await find_profile(store, user) for user in users}

        return self._with_store(read_store)

    def read_global_centroids(self):
        """Read the global centroids, in the format of a profile's `conditions`."""

        return self._with_store(describe_global_centroids)

    def get_head_key(self, digest):
        return self._with_store(lambda store: asyncio.sleep(0, store.get_head_key(digest)))

    def read_rebuild_lease(self):
        """Read the generation that a rebuild is filling, or None."""
        return self._with_store(lambda store: LayoutStore(store.redis, self.settings).read_lease())

    def connect_redis(self):
        """Create a standalone or a cluster client."""
        url = self.settings.redis.get_secret_value()
        with redis.Redis.from_url(url) as node:
            clustered = node.info("cluster")["cluster_enabled"]
        return (redis.RedisCluster if clustered else redis.Redis).from_url(url)

    def delete_all_keys(self):
        """Delete every key with this prefix."""
        with self.connect_redis() as client:
            client.delete(*client.scan_iter(f"{self.settings.prefix}:*", count=10_000))

    def contains_text(self, text):
        """Return whether `text` is in any string or hash with this prefix."""
        with self.connect_redis() as client:
            readers = {b"string": client.get, b"hash": client.hgetall}
            keys = client.scan_iter(f"{self.settings.prefix}:*", count=10_000)
            return any(text in repr(readers.get(client.type(key), str)(key)) for key in keys)

    def create_producer(self, options=None):
        return Producer(self._cluster.build_config({"enable.idempotence": True, **(options or {})}))

    def create_consumer(self, group):
        """Create a consumer that never joins `group`."""
        options = {"enable.partition.eof": True, "enable.auto.commit": False, "group.id": group}
        low_latency = {"fetch.wait.max.ms": 20, "fetch.queue.backoff.ms": 5}
        return Consumer(self._cluster.build_config(options | low_latency))

    def produce(self, topic, messages, producer=None):
        """Send (key, value) pairs, and wait until Kafka has them. Dicts are sent as JSON."""
        if producer is None:
            producer = self._producer = self._producer or self.create_producer()
        failures = []
        for count, (key, value) in enumerate(messages, 1):
            producer.produce(
                self.settings.get_topic_name(topic),
                orjson.dumps(value) if isinstance(value, dict) else value,
                key,
                on_delivery=lambda error, _: error and failures.append(error),
            )
            if count % 50_000 == 0:
                producer.flush()
        producer.flush()
        assert not failures

    def ingest_events(self, messages):
        """Send events, and wait until the workers have committed them."""
        self.produce("events", messages)
        self.wait_until_drained()

    @contextmanager
    def send_in_background(self, messages):
        """Send `messages` in small chunks, concurrently with the block."""

        def send_chunks():
            for start in range(0, len(messages), 10):
                self.produce("events", messages[start : start + 10])

        with ThreadPoolExecutor() as pool:
            future = pool.submit(send_chunks)
            yield
            future.result()

    def create_topics(self):
        asyncio.run(self.topics.create_missing_topics())

    def recreate_topic(self, topic, partitions=None):
        """Delete and create `topic`, so that its offsets restart."""
        name = self.settings.get_topic_name(topic)
        old_id = asyncio.run(self.topics.describe_topic(name)).id
        self.admin.delete_topics([name])[name].result()
        new_topic = NewTopic(name, partitions or self.settings.partitions)
        wait_until(lambda: not self.admin.create_topics([new_topic])[name].exception())

        def describe_log():
            return self._try_request(lambda: asyncio.run(self.topics.describe_log(name)))

        wait_until(lambda: (log_range := describe_log()) and log_range.topic_id != old_id)
        self._producer = None

    def delete_records(self, topic):
        """Delete all messages of `topic`, as retention would."""
        name = self.settings.get_topic_name(topic)
        ends = [TopicPartition(name, *end) for end in self.get_end_offsets(topic).items()]
        for future in self.admin.delete_records(ends).values():
            future.result()

    def get_end_offsets(self, topic):
        name = self.settings.get_topic_name(topic)
        partitions = range(asyncio.run(self.topics.describe_topic(name)).partitions)
        return asyncio.run(self.topics.get_offsets(name, partitions, end=True))

    def get_lag(self, agent="profiles", group=None):
        """Count the offsets that the agent's group has not committed."""
        topic, group = _AGENT_TOPICS[agent], f"{group or self.settings.prefix}.{agent}"
        committed = asyncio.run(self.topics.get_commits(self.settings.get_topic_name(topic), group))
        return sum(
            abs(end - committed.get(p, [0])[0]) for p, end in self.get_end_offsets(topic).items()
        )

    def wait_until_drained(self, agent="profiles", group=None):
        def is_drained():
            assert any(worker.is_running for worker in self.workers), self.workers[-1].log
            return self._try_request(self.get_lag, agent, group) == 0

        wait_until(is_drained, STARTUP_TIMEOUT_SECONDS)

    def wait_until_recovered(self):
        """Wait until every running worker has Redis, and no shard that is catching up."""
        for worker in self.workers:
            wait_until(
                lambda worker=worker: not worker.is_running or worker.is_recovered(),
                STARTUP_TIMEOUT_SECONDS,
            )

    def wait_until_switched(self):
        """Wait until the workers have committed every partition from the live generation."""
        topic, group = self.settings.get_topic_name("events"), f"{self.settings.prefix}.profiles"
        generation = self._with_store(lambda store: asyncio.sleep(0, store.schema.generation))

        def has_switched():
            commits = asyncio.run(self.topics.get_commits(topic, group))
            return {commit.generation for commit in commits.values()} == {str(generation)}

        wait_until(has_switched)

    def get_assignment_sizes(self, agent="profiles", group=None):
        """Count the partitions of each member of the agent's group."""
        group = f"{group or self.settings.prefix}.{agent}"
        futures = self.admin.describe_consumer_groups([group], request_timeout=5)
        described = self._try_request(futures[group].result)
        members = described.members if described else []
        return [len(member.assignment.topic_partitions) for member in members]

    def read_messages(self, topic):
        """Read all messages of `topic`."""
        consumer = self.create_consumer("reader")
        unread, messages = set(self.get_end_offsets(topic)), []
        name = self.settings.get_topic_name(topic)
        consumer.assign([TopicPartition(name, p, OFFSET_BEGINNING) for p in unread])

        def poll_to_end():
            while unread and (message := consumer.poll(1)) is not None:
                if not message.error():
                    messages.append(message)
                elif message.error().code() == KafkaError._PARTITION_EOF:
                    unread.discard(message.partition())
            return not unread

        wait_until(poll_to_end)
        consumer.close()
        return messages

    def read_json(self, topic):
        return [orjson.loads(message.value()) for message in self.read_messages(topic)]

    def read_responses(self, group=None):
        """Wait until all requests are committed, and return the responses by request ID."""
        self.wait_until_drained("rerank", group)
        return {response["request_id"]: response for response in self.read_json("reranked")}

    def _with_store(self, function):
        async def run():
            async with Store.open_stored(self.settings) as store:
                return await function(store)

        return asyncio.run(run())

    def _create_clients(self):
        self.topics = Topics(self._cluster)
        self.admin = AdminClient(self._cluster.build_config({}))

    def _try_request(self, function, *arguments):
        """Call `function`, or return None on a Kafka error."""
        with suppress(KafkaException, ServiceError):
            return function(*arguments)
        self._create_clients()  # old clients may never reach a group after a broker restart
        return None


def _to_environment(settings):
    return {f"DAYPART_{name.upper()}": str(value) for name, value in settings.items()}
