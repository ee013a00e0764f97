"""The Kafka implementation of `Source`."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from math import inf

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from daypart.stream.errors import ServiceError
from daypart.stream.kafka.client import REQUEST_TIMEOUT_SECONDS, Cluster
from daypart.stream.kafka.polling import CONSUMER_OPTIONS, poll_batch
from daypart.stream.kafka.protocols import Batch, Commit
from daypart.stream.kafka.topics import Topics

log = logging.getLogger(__name__)
_COMMIT_INTERVAL_SECONDS = 0.1
_RECOMMIT_INTERVAL_SECONDS = 2  # an asynchronous commit can fail in silence
_JOIN_ERROR_WAIT_SECONDS = 3
_STALE_POLL_SECONDS = 0.02
_DISCONNECT_CODES = {KafkaError._ALL_BROKERS_DOWN, KafkaError._TRANSPORT}
_JOIN_ERROR_CODES = {
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.GROUP_MAX_SIZE_REACHED,
    KafkaError.INCONSISTENT_GROUP_PROTOCOL,
    KafkaError.INVALID_GROUP_ID,
    KafkaError.INVALID_SESSION_TIMEOUT,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
}


class GroupSource:
    """A group member, under eager or incremental rebalancing, that survives its topic's recreation.

    Requests, which are read `with_headers`, skip the check of the topic's ID after each fetch: it
    would add latency, and only events must never be attributed to the wrong log.
    """

    def __init__(
        self,
        cluster: Cluster,
        topics: Topics,
        topic: str,
        group: str,
        batch_size: int,
        *,
        with_headers: bool,
    ) -> None:
        self._cluster, self._topics, self._topic = cluster, topics, topic
        self._group, self._batch_size, self._with_headers = group, batch_size, with_headers
        self._executor = ThreadPoolExecutor(1, f"fetch-{topic}")
        self._consumer: Consumer | None = None
        self._topic_id = self._latest_id = ""
        self._commits: dict[int, Commit] = {}
        self._commit_time, self._has_new_commits = 0.0, False
        self._join_error: ServiceError | None = None
        self._join_deadline = inf
        self.offsets: dict[int, int] = {}
        self.is_joined, self.is_stale = False, True

    async def poll_batch(self, timeout_seconds: float) -> Batch | None:
        if self._consumer is None or self._latest_id != self._topic_id:
            await self._subscribe_to_topic()
        batch = await self._run_in_thread(lambda: self._poll_batch(timeout_seconds))
        if self._join_error:
            raise self._join_error
        if self.is_stale or not batch.offsets:
            return None
        if not self._with_headers:
            self.is_stale = True  # if the check fails, the batch is fetched again
            await self._refresh_topic_id()
            self.is_stale = self._latest_id != self._topic_id
        return None if self.is_stale else batch

    async def seek_offsets(self, offsets: Mapping[int, int]) -> None:
        for partition, offset in offsets.items():
            await self._run_in_thread(partial(self._seek_partition, partition, offset))
        self.offsets, self.is_stale = dict(offsets), False

    def get_idle_offsets(self) -> dict[int, int]:
        if self._consumer is None or self.is_stale:
            return {}
        positions = self._consumer.position([TopicPartition(self._topic, p) for p in self.offsets])
        return {p.partition: p.offset for p in positions if p.offset > self.offsets[p.partition]}

    def commit_offsets(self, commits: Mapping[int, Commit]) -> None:
        self._commits |= commits
        self._has_new_commits = True

    async def get_lag(self) -> int:
        self._latest_id, starts, ends = await self._topics.describe_log(self._topic)
        offsets = dict(self.offsets)
        return sum(max(0, ends.get(p, 0) - max(offsets[p], starts.get(p, 0))) for p in offsets)

    async def close(self) -> None:
        if self._consumer is not None:
            await self._run_in_thread(self._consumer.close)  # which revokes, and so commits
            self._consumer = None

    async def _refresh_topic_id(self) -> None:
        self._latest_id = (await self._topics.describe_topic(self._topic)).id

    async def _subscribe_to_topic(self) -> None:
        await self._refresh_topic_id()
        if self._topic_id not in {"", self._latest_id}:
            log.warning("topic %s was recreated; reading it from the start", self._topic)
        self._commits = {}
        await self.close()
        self._topic_id, self.offsets, self.is_stale = self._latest_id, {}, True
        session_ms = round(self._cluster.settings.kafka_session_seconds * 1000)
        options = {"group.id": self._group, "session.timeout.ms": session_ms}
        config = self._cluster.build_config(
            CONSUMER_OPTIONS | options | {"heartbeat.interval.ms": 500}
        )
        record_error = config["error_cb"]
        if self._cluster.has_consumer_protocol:  # which reports no empty assignment
            self._join_deadline = time.monotonic() + _JOIN_ERROR_WAIT_SECONDS

        def on_client_error(error: KafkaError) -> None:
            record_error(error)
            # A broker that comes back may have lost the end of the log, and reused its offsets.
            self.is_stale |= error.code() in _DISCONNECT_CODES

        self._consumer = Consumer(config | {"error_cb": on_client_error})
        self._consumer.subscribe(
            [self._topic], on_assign=self._on_assign, on_revoke=self._on_revoke
        )

    def _on_assign(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        # The client then assigns them itself, eagerly or incrementally as the protocol requires.
        self.offsets = self.offsets | {position.partition: 0 for position in partitions}
        self.is_joined, self.is_stale, self._join_error = True, True, None

    def _on_revoke(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self._send_commits(asynchronous=False)
        revoked = {position.partition for position in partitions}
        self.offsets = {p: offset for p, offset in self.offsets.items() if p not in revoked}
        self._commits = {p: commit for p, commit in self._commits.items() if p not in revoked}
        self.is_stale = True

    def _on_error(self, error: KafkaError) -> None:
        translated = self._cluster.translate_error(error)
        if error.code() in _JOIN_ERROR_CODES:
            self.is_joined, self._join_deadline = False, inf
            self._join_error = ServiceError(f"can't join the group {self._group}: {translated}")
            self._topic_id = ""  # subscribe afresh, in case the cause has been removed
        elif error.fatal():
            raise translated
        else:
            log.warning("%s", translated)

    def _poll_batch(self, timeout_seconds: float) -> Batch:
        assert self._consumer is not None
        if not self.is_joined and time.monotonic() > self._join_deadline:
            self._on_assign(self._consumer, [])
        interval = _COMMIT_INTERVAL_SECONDS if self._has_new_commits else _RECOMMIT_INTERVAL_SECONDS
        if time.monotonic() - self._commit_time > interval:
            self._send_commits(asynchronous=True)
        if self.is_stale or self._has_new_commits:
            timeout_seconds = _STALE_POLL_SECONDS
        empty = Batch(self._topic, self._topic_id, (), (), (), (), ())
        count = 1 if self.is_stale else self._batch_size
        return poll_batch(
            self._consumer,
            empty,
            count,
            timeout_seconds,
            self._on_error,
            with_headers=self._with_headers,
        )

    def _send_commits(self, *, asynchronous: bool) -> None:
        self._commit_time, self._has_new_commits = time.monotonic(), False
        positions = [
            TopicPartition(self._topic, partition, offset, f"{topic_id} {generation}".strip())
            for partition, (offset, topic_id, generation) in self._commits.items()
        ]
        if positions and self._consumer is not None:
            with suppress(KafkaException):  # reassigned: the new owner consumes these again
                self._consumer.commit(offsets=positions, asynchronous=asynchronous)  # type: ignore[call-overload]

    def _seek_partition(self, partition: int, offset: int) -> None:
        assert self._consumer is not None
        deadline = time.monotonic() + REQUEST_TIMEOUT_SECONDS
        while True:
            try:
                return self._consumer.seek(TopicPartition(self._topic, partition, offset))
            except KafkaException as error:
                # A new partition can't seek until the client has fetched its committed offset.
                if error.args[0].code() != KafkaError._STATE or time.monotonic() > deadline:
                    raise self._cluster.translate_error(error) from None
                time.sleep(0.005)

    async def _run_in_thread[T](self, function: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._executor, function)
