"""The broker interface, implemented by Kafka and by the in-memory broker."""

from collections.abc import AsyncIterator, Awaitable, Mapping, Sequence
from enum import StrEnum
from itertools import compress
from typing import Any, NamedTuple, Protocol

import numpy as np


class Topic(StrEnum):
    """Daypart's own topics, whose full names start with the prefix."""

    EVENTS = "events"
    RECOMMENDATIONS = "recommendations"
    RERANKED = "reranked"
    SERVED = "served"
    DEAD_LETTERS = "dead-letters"
    CATALOG = "catalog"
    ERASURES = "erasures"
    RESENT = "resent"
    WEIGHTS = "weights"
    WEIGHTS_DATA = "weights-data"


EVENTS, RECOMMENDATIONS, RERANKED = Topic.EVENTS, Topic.RECOMMENDATIONS, Topic.RERANKED
DEAD_LETTERS, ERASURES = Topic.DEAD_LETTERS, Topic.ERASURES

OutgoingMessage = tuple[bytes | None, bytes | None]  # key, value
type Headers = list[tuple[str, bytes | str | None]] | None
type OffsetRanges = Mapping[int, tuple[int, int]]  # by partition: the first offset, and the end


class Batch(NamedTuple):
    """Fetched messages, as columns. Offsets increase within a partition."""

    topic: str
    topic_id: str  # changes when the topic is recreated, and its offsets restart
    keys: Sequence[bytes | None]
    values: Sequence[bytes | None]
    partitions: Sequence[int]
    offsets: Sequence[int]
    timestamps: Sequence[int]  # epoch milliseconds
    headers: Sequence[Headers] = ()  # empty unless the source was created `with_headers`

    def filter_rows(self, mask: Sequence[bool]) -> Batch:
        columns: list[list[Any]] = [list(compress(column, mask)) for column in self[2:]]
        return Batch(self.topic, self.topic_id, *columns)

    def find_first_rows(self) -> dict[int, int]:
        """Return the row of each partition's first message."""
        return self._reduce_rows(np.minimum, len(self.partitions))

    def find_last_rows(self) -> dict[int, int]:
        """Return the row of each partition's last message."""
        return self._reduce_rows(np.maximum, -1)

    def _reduce_rows(self, reduce: np.ufunc, absent: int) -> dict[int, int]:
        partitions = np.asarray(self.partitions, np.int64)
        rows = np.full(partitions.max(initial=0) + 1, absent)
        reduce.at(rows, partitions, np.arange(len(partitions)))
        return {partition: row for partition, row in enumerate(rows.tolist()) if row != absent}


class LogRange(NamedTuple):
    """The offsets that a topic holds, by partition."""

    topic_id: str
    starts: dict[int, int]
    ends: dict[int, int]


class Commit(NamedTuple):
    offset: int
    topic_id: str
    generation: str  # of the profiles that hold the events before `offset`, or ""


class Source(Protocol):
    """One member of a consumer group. Its owner chooses where each partition starts."""

    offsets: dict[int, int]  # for each assigned partition, the next offset to process
    is_joined: bool
    is_stale: bool  # after a rebalance or a reconnection; no batch comes until `seek_offsets`

    async def poll_batch(self, timeout_seconds: float) -> Batch | None:
        """Return the available messages without waiting for more, or None after the timeout."""

    async def seek_offsets(self, offsets: Mapping[int, int]) -> None:
        """Continue every assigned partition at `offsets`."""

    def get_idle_offsets(self) -> dict[int, int]:
        """After an empty poll, return the positions that transaction markers have advanced."""

    def commit_offsets(self, commits: Mapping[int, Commit]) -> None:
        """Commit soon. The effects of all earlier messages must be durable."""

    async def get_lag(self) -> int:
        """Count the messages from `offsets` on."""

    async def close(self) -> None:
        """Commit, and leave the consumer group."""


class Broker(Protocol):
    """A message broker. A `topic` is a `Topic`, or else a full name."""

    async def create_topics(self) -> None:
        """Create those of `Topic` that do not exist."""

    async def describe_log(self, topic: str) -> LogRange:
        """Return the offsets that `topic` holds."""

    async def get_end_offsets(self, topic: str, partitions: Sequence[int]) -> dict[int, int]:
        """Return the end offsets of `partitions`, in one request."""

    async def get_commits(self, topic: str, group: str) -> dict[int, Commit]:
        """Return the commits of `group`, for the partitions that have one."""

    async def get_retention_ms(self, topic: str) -> float:
        """Return how long `topic` keeps a message, which may be infinite."""

    def create_source(
        self, topic: str, group: str, batch_size: int, *, with_headers: bool = False
    ) -> Source:
        """Create a member of `group` that fetches up to `batch_size` messages at a time."""

    def send_messages(
        self,
        topic: str,
        messages: Sequence[OutgoingMessage],
        headers: Sequence[Headers] | None = None,
    ) -> Awaitable[list[int]]:
        """Start sending. Await the result for the acknowledgements and the oversized indices."""

    def offer_message(self, topic: str, key: bytes | None, value: bytes) -> bool:
        """Queue a message without blocking or acknowledgement. Return False if it was dropped."""

    async def flush_offers(self, timeout_seconds: float) -> None:
        """Wait up to `timeout_seconds` for the offered messages."""

    def scan_topic(
        self, topic: str, batch_size: int = ..., ranges: OffsetRanges | None = None
    ) -> AsyncIterator[Batch]:
        """Read `ranges`, by default all that `topic` holds now, without joining a group."""


def resolve_topic_name(prefix: str, topic: str) -> str:
    """Return the full name of a `Topic`. Any other string already is one."""
    return f"{prefix}.{topic}" if isinstance(topic, Topic) else topic
