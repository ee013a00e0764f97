"""An in-memory broker with one partition per topic, for the demo and for unit tests."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Mapping, Sequence
from contextlib import suppress

from daypart.schemas.epoch import get_now_ms
from daypart.stream.kafka.protocols import (
    Batch,
    Commit,
    Headers,
    LogRange,
    OffsetRanges,
    OutgoingMessage,
    Source,
)

_TOPIC_ID = "memory"
_MAX_OFFERS = 1_000


class MemoryTopic:
    """A single-partition log, and its only `Source`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.messages: list[OutgoingMessage] = []
        self.commits: dict[int, Commit] = {}
        self.batch_size, self.start_offset = 10_000, 0
        self.offsets, self.is_joined, self.is_stale = {0: 0}, True, True
        self._timestamps: list[int] = []
        self._appended = asyncio.Event()

    @property
    def end_offset(self) -> int:
        return self.start_offset + len(self.messages)

    @property
    def committed(self) -> int:
        return self.commits[0].offset if self.commits else 0

    def append_messages(self, messages: Sequence[OutgoingMessage]) -> None:
        self.messages += messages
        self._timestamps += [get_now_ms()] * len(messages)
        self._appended.set()

    def pop_messages(self) -> list[OutgoingMessage]:
        """Remove and return all messages, committed or not, to bound memory."""
        self.start_offset, messages = self.end_offset, self.messages
        self.messages, self._timestamps = [], []
        return messages

    def read_batch(self, start: int, end: int) -> Batch | None:
        start = max(start, self.start_offset)
        rows = slice(start - self.start_offset, max(end - self.start_offset, 0))
        if not (messages := self.messages[rows]):
            return None
        keys, values = zip(*messages, strict=True)
        partitions, offsets = [0] * len(messages), range(start, start + len(messages))
        return Batch(
            self.name, _TOPIC_ID, keys, values, partitions, offsets, self._timestamps[rows]
        )

    async def wait_until_drained(self) -> None:
        """Wait until every message is committed."""
        while self.committed < self.end_offset:  # noqa: ASYNC110
            await asyncio.sleep(0.005)

    async def poll_batch(self, timeout_seconds: float) -> Batch | None:
        if not self.is_stale and not await self.get_lag():
            self._appended.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._appended.wait(), min(timeout_seconds, 0.05))
        start = self.offsets[0]
        return None if self.is_stale else self.read_batch(start, start + self.batch_size)

    async def seek_offsets(self, offsets: Mapping[int, int]) -> None:
        self.offsets, self.is_stale = dict(offsets), False

    def get_idle_offsets(self) -> dict[int, int]:
        return {}

    def commit_offsets(self, commits: Mapping[int, Commit]) -> None:
        self.commits |= commits

    async def get_lag(self) -> int:
        return self.end_offset - self.offsets[0]

    async def close(self) -> None:
        self.is_stale = True


class MemoryBroker:
    def __init__(self) -> None:
        self._topics: dict[str, MemoryTopic] = {}

    def get_topic(self, name: str) -> MemoryTopic:
        if name not in self._topics:
            self._topics[name] = MemoryTopic(name)
        return self._topics[name]

    async def create_topics(self) -> None:
        pass  # topics are created on first use

    async def describe_log(self, topic: str) -> LogRange:
        log = self.get_topic(topic)
        return LogRange(_TOPIC_ID, {0: log.start_offset}, {0: log.end_offset})

    async def get_end_offsets(self, topic: str, partitions: Sequence[int]) -> dict[int, int]:
        return {0: self.get_topic(topic).end_offset}

    async def get_commits(self, topic: str, group: str) -> dict[int, Commit]:
        return dict(self.get_topic(topic).commits)

    async def get_retention_ms(self, topic: str) -> float:
        return 0

    def create_source(
        self, topic: str, group: str, batch_size: int, *, with_headers: bool = False
    ) -> Source:
        self.get_topic(topic).batch_size = batch_size
        return self.get_topic(topic)

    def send_messages(
        self,
        topic: str,
        messages: Sequence[OutgoingMessage],
        headers: Sequence[Headers] | None = None,
    ) -> Awaitable[list[int]]:
        self.get_topic(topic).append_messages(messages)
        return asyncio.create_task(asyncio.sleep(0, list[int]()))

    def offer_message(self, topic: str, key: bytes | None, value: bytes) -> bool:
        if has_space := len(self.get_topic(topic).messages) < _MAX_OFFERS:
            self.get_topic(topic).append_messages([(key, value)])
        return has_space

    async def flush_offers(self, timeout_seconds: float) -> None:
        pass

    async def scan_topic(
        self, topic: str, batch_size: int = 50_000, ranges: OffsetRanges | None = None
    ) -> AsyncIterator[Batch]:
        log = self.get_topic(topic)
        start, end = (0, log.end_offset) if ranges is None else ranges.get(0, (0, 0))
        while batch := log.read_batch(start, min(max(start, log.start_offset) + batch_size, end)):
            start = batch.offsets[-1] + 1
            yield batch
