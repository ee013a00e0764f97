"""Topic creation and metadata."""

import asyncio
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    ConfigResource,
    OffsetSpec,
    ResourceType,
)
from confluent_kafka.cimpl import NewTopic

from daypart.schemas.epoch import DAY_MS
from daypart.stream.errors import OutageError, ServiceError
from daypart.stream.kafka.client import MAX_MESSAGE_BYTES, REQUEST_TIMEOUT_SECONDS, Cluster
from daypart.stream.kafka.protocols import Commit, LogRange, Topic

COMPACTED = Topic.CATALOG, Topic.ERASURES, Topic.RESENT, Topic.WEIGHTS, Topic.WEIGHTS_DATA
WATERMARK_KEY_PREFIX = b"watermarks:"  # in `resent`, beside the offsets of resent dead letters
_LARGE_MESSAGE_TOPICS = Topic.RECOMMENDATIONS, Topic.RERANKED, Topic.DEAD_LETTERS
# Managed services cap the message size. None leaves the broker's default.
_MESSAGE_LIMITS = MAX_MESSAGE_BYTES, 8 << 20, 2 << 20, None
_CONNECT_SECONDS = 2
_COMMITS_TIMEOUT_SECONDS = 4  # the call can't be cancelled, so it delays a shutdown


class MissingTopicError(ServiceError):
    pass


class TopicDescription(NamedTuple):
    id: str
    partitions: int


class Topics:
    """An asynchronous admin client. Topic names include the prefix."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._has_connected = False
        self._consumers: dict[str, Consumer] = {}
        self._executor = ThreadPoolExecutor(1, "commits")
        try:
            self._admin = AdminClient(cluster.build_config({}))
        except KafkaException as error:
            raise cluster.translate_error(error) from None

    async def describe_topic(self, topic: str) -> TopicDescription:
        futures = self._admin.describe_topics(
            TopicCollection([topic]), request_timeout=REQUEST_TIMEOUT_SECONDS
        )
        description = await self._wait_for_result(futures[topic], topic)
        return TopicDescription(str(description.topic_id), len(description.partitions))

    async def get_offsets(
        self, topic: str, partitions: Iterable[int], *, end: bool
    ) -> dict[int, int]:
        """Return each partition's start offset or, with `end`, its last stable offset."""
        spec = OffsetSpec.latest() if end else OffsetSpec.earliest()  # type: ignore[no-untyped-call]
        specs = {TopicPartition(topic, partition): spec for partition in partitions}
        if not specs:
            return {}
        futures = self._admin.list_offsets(
            specs,
            isolation_level=IsolationLevel.READ_COMMITTED,
            request_timeout=REQUEST_TIMEOUT_SECONDS,
        )
        return {
            position.partition: (await self._wait_for_result(future, topic)).offset
            for position, future in futures.items()
        }

    async def describe_log(self, topic: str) -> LogRange:
        topic_id, count = await self.describe_topic(topic)
        starts = await self.get_offsets(topic, range(count), end=False)
        return LogRange(topic_id, starts, await self.get_offsets(topic, range(count), end=True))

    async def get_commits(self, topic: str, group: str) -> dict[int, Commit]:
        """Return the commits of `group`, for the partitions that have one."""
        try:
            count = (await self.describe_topic(topic)).partitions
        except MissingTopicError:
            return {}
        positions = await asyncio.get_running_loop().run_in_executor(
            self._executor,
            self._fetch_commits,
            group,
            [TopicPartition(topic, partition) for partition in range(count)],
        )
        return {
            position.partition: Commit(
                position.offset, *(position.metadata or "").partition(" ")[::2]
            )
            for position in positions
            if position.offset >= 0
        }

    async def get_config(self, topic: str) -> dict[str, str]:
        resource = ConfigResource(ResourceType.TOPIC, topic)
        futures = self._admin.describe_configs([resource], request_timeout=REQUEST_TIMEOUT_SECONDS)
        entries = await self._wait_for_result(futures[resource], topic)
        return {name: entry.value for name, entry in entries.items()}

    async def create_missing_topics(self) -> None:
        # Check first, so that existing topics need no create permission.
        missing = [topic for topic in Topic if not await self._has_topic(topic)]
        await asyncio.gather(*map(self._create_topic, missing))

    def _fetch_commits(self, group: str, partitions: list[TopicPartition]) -> list[TopicPartition]:
        """Ask a consumer that never joins `group`.

        After a broker restarts, the admin client's request can hang for ever or abort the process.
        """
        if group not in self._consumers:
            options = {"group.id": group, "enable.auto.commit": False}
            self._consumers[group] = Consumer(self._cluster.build_config(options))
        try:
            self._consumers[group].poll(0)  # runs the log and error callbacks
            positions = self._consumers[group].committed(partitions, _COMMITS_TIMEOUT_SECONDS)
        except KafkaException as error:
            raise self._cluster.translate_error(error) from None
        if failure := next((position.error for position in positions if position.error), None):
            raise self._cluster.translate_error(failure)
        return positions

    async def _create_topic(self, topic: Topic) -> None:
        name = self._cluster.settings.get_topic_name(topic)
        for limit in _MESSAGE_LIMITS if topic in _LARGE_MESSAGE_TOPICS else [None]:
            request = [self._build_new_topic(topic, limit)]
            futures = self._admin.create_topics(request, request_timeout=REQUEST_TIMEOUT_SECONDS)
            try:
                await self._wait_for_result(futures[name], name)
                break
            except ServiceError as error:
                if limit is None or isinstance(error, OutageError):
                    raise
        await self._wait_for_leaders(name)

    async def _wait_for_leaders(self, topic: str) -> None:
        """Wait until the metadata of a new topic has propagated to the brokers."""
        for _ in range(100):
            with suppress(ServiceError):
                await self.get_offsets(
                    topic, range((await self.describe_topic(topic)).partitions), end=True
                )
                return
            await asyncio.sleep(0.05)

    async def _has_topic(self, name: str) -> bool:
        try:
            await self.describe_topic(self._cluster.settings.get_topic_name(name))
        except MissingTopicError:
            return False
        return True

    def _build_new_topic(self, name: Topic, max_message_bytes: int | None) -> NewTopic:
        settings = self._cluster.settings
        retention_ms = str(round(settings.retention_days * DAY_MS))
        config = {"retention.ms": retention_ms}
        if name in COMPACTED:
            config = {"cleanup.policy": "compact"}
        if name == Topic.CATALOG:  # a backup that catches up must still see the deletions
            config["delete.retention.ms"] = retention_ms
        if name == Topic.RESENT:  # watermarks keep coming, and only closed segments are compacted
            config["segment.ms"] = str(DAY_MS)
        if name == Topic.EVENTS:  # erasure and retention use the broker's clock, not a producer's
            config["message.timestamp.type"] = "LogAppendTime"
        if max_message_bytes:
            config["max.message.bytes"] = str(max_message_bytes)
        return NewTopic(
            settings.get_topic_name(name),
            num_partitions=1 if name in {Topic.DEAD_LETTERS, *COMPACTED} else settings.partitions,
            replication_factor=settings.replication or -1,  # the broker's default
            config=config,
        )

    async def _wait_for_result[T](self, future: Future[T], topic: str) -> T:
        pending = asyncio.wrap_future(future)
        try:
            while not pending.done():
                await asyncio.wait([pending], timeout=_CONNECT_SECONDS)
                self._admin.poll(0)  # runs the log and error callbacks
                if not pending.done() and not self._has_connected:
                    self._cluster.raise_if_all_brokers_down()
            result = pending.result()
        except KafkaException as error:
            code = error.args[0].code()
            if code == KafkaError.TOPIC_ALREADY_EXISTS:  # another worker created it
                return None  # type: ignore[return-value]
            if code == KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise MissingTopicError(
                    f"topic {topic} does not exist; `daypart worker` creates it when it starts"
                ) from None
            raise self._cluster.translate_error(error) from None
        finally:
            pending.cancel()
        self._has_connected = True
        return result
