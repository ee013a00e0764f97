"""The Kafka implementation of `Broker`."""

from collections.abc import AsyncIterator, Awaitable, Sequence
from functools import cached_property, partial

from daypart.schemas.settings import Settings
from daypart.stream.kafka.client import Cluster
from daypart.stream.kafka.consumer import GroupSource
from daypart.stream.kafka.polling import scan_ranges
from daypart.stream.kafka.producer import AsyncProducer
from daypart.stream.kafka.protocols import (
    Batch,
    Commit,
    Headers,
    LogRange,
    OffsetRanges,
    OutgoingMessage,
    Source,
    resolve_topic_name,
)
from daypart.stream.kafka.topics import Topics


class KafkaBroker:
    def __init__(self, settings: Settings) -> None:
        self._cluster = Cluster(settings)
        self._resolve_name = partial(resolve_topic_name, settings.prefix)
        self.topics = Topics(self._cluster)

    @cached_property
    def _producer(self) -> AsyncProducer:
        return AsyncProducer(self._cluster)

    async def create_topics(self) -> None:
        await self.topics.create_missing_topics()

    async def describe_log(self, topic: str) -> LogRange:
        return await self.topics.describe_log(self._resolve_name(topic))

    async def get_end_offsets(self, topic: str, partitions: Sequence[int]) -> dict[int, int]:
        return await self.topics.get_offsets(self._resolve_name(topic), partitions, end=True)

    async def get_commits(self, topic: str, group: str) -> dict[int, Commit]:
        return await self.topics.get_commits(self._resolve_name(topic), group)

    async def get_retention_ms(self, topic: str) -> float:
        retention_ms = int(
            (await self.topics.get_config(self._resolve_name(topic)))["retention.ms"]
        )
        return retention_ms if retention_ms >= 0 else float("inf")

    def create_source(
        self, topic: str, group: str, batch_size: int, *, with_headers: bool = False
    ) -> Source:
        name = self._resolve_name(topic)
        return GroupSource(
            self._cluster, self.topics, name, group, batch_size, with_headers=with_headers
        )

    def send_messages(
        self,
        topic: str,
        messages: Sequence[OutgoingMessage],
        headers: Sequence[Headers] | None = None,
    ) -> Awaitable[list[int]]:
        return self._producer.send_messages(self._resolve_name(topic), messages, headers)

    def offer_message(self, topic: str, key: bytes | None, value: bytes) -> bool:
        return self._producer.offer_message(self._resolve_name(topic), key, value)

    async def flush_offers(self, timeout_seconds: float) -> None:
        if "_producer" in vars(self):
            await self._producer.flush_offers(timeout_seconds)

    async def scan_topic(
        self, topic: str, batch_size: int = 50_000, ranges: OffsetRanges | None = None
    ) -> AsyncIterator[Batch]:
        topic_id, starts, ends = await self.describe_log(topic)
        held = {p: (starts[p], ends[p]) for p in ends}
        if ranges is not None:
            held = {
                p: (max(a, held[p][0]), min(b, held[p][1]))
                for p, (a, b) in ranges.items()
                if p in held
            }
        name = self._resolve_name(topic)
        async for batch in scan_ranges(self._cluster, name, topic_id, held, batch_size):
            yield batch
