"""Reading messages from librdkafka in batches, and scanning a range of offsets."""

import asyncio
import logging
from array import array
from collections.abc import AsyncIterator, Callable
from typing import Any

from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from daypart.stream.errors import OutageError
from daypart.stream.kafka.client import REQUEST_TIMEOUT_SECONDS, Cluster
from daypart.stream.kafka.protocols import Batch, OffsetRanges

log = logging.getLogger(__name__)
CONSUMER_OPTIONS: dict[str, Any] = {
    "auto.offset.reset": "earliest",
    "enable.auto.commit": False,
    "fetch.queue.backoff.ms": 5,  # the default sleeps for a second whenever the queue fills
    # A fetch is decompressed whole, and repetitive messages expand more than a hundredfold.
    "fetch.max.bytes": 1 << 20,
    "max.partition.fetch.bytes": 256 << 10,
    "queued.max.messages.kbytes": 32 << 10,
    "topic.metadata.refresh.interval.ms": 5000,
    "socket.nagle.disable": True,
}
_MAX_BATCH_BYTES = 40 << 20
_CHUNK_SIZE = 1_000  # message objects are large, and small chunks fit in the CPU cache
_SCAN_POLL_SECONDS = 0.1


def poll_batch(
    consumer: Consumer,
    empty: Batch,
    max_count: int,
    timeout_seconds: float,
    on_error: Callable[[KafkaError], None],
    *,
    with_headers: bool = False,
) -> Batch:
    """Wait for one message, and add to it what has already arrived. `empty` names the topic."""
    columns: list[Any] = [[], [], array("q"), array("q"), array("q"), []]
    keys, values, partitions, offsets, timestamps, headers = columns
    first = consumer.poll(timeout_seconds)
    messages, requested_count, byte_count = [] if first is None else [first], 1, 0
    while messages:
        is_drained = len(messages) < requested_count
        if errors := list(filter(None, map(Message.error, messages))):
            messages = [message for message in messages if not message.error()]
            for error in errors:
                on_error(error)
        keys += map(Message.key, messages)
        values += map(Message.value, messages)
        partitions.fromlist(list(map(Message.partition, messages)))
        offsets.fromlist(list(map(Message.offset, messages)))
        timestamps.fromlist([timestamp for _, timestamp in map(Message.timestamp, messages)])
        headers += map(Message.headers, messages) if with_headers else ()
        byte_count += (chunk_bytes := sum(map(len, messages)))
        fitting_count = (_MAX_BATCH_BYTES - byte_count) * len(messages) // (chunk_bytes + 1)
        requested_count = min(_CHUNK_SIZE, max_count - len(offsets), fitting_count)
        messages = [] if is_drained or requested_count < 1 else consumer.consume(requested_count, 0)
    return Batch(empty.topic, empty.topic_id, *columns)


async def scan_ranges(
    cluster: Cluster, topic: str, topic_id: str, ranges: OffsetRanges, batch_size: int
) -> AsyncIterator[Batch]:
    """Read the `ranges` of `topic`, without joining a group."""
    unread = [TopicPartition(topic, p, start) for p, (start, end) in ranges.items() if start < end]
    if not unread:
        return

    def raise_if_fatal(error: KafkaError) -> None:
        if error.fatal() or error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            raise cluster.translate_error(error)
        log.warning("%s", cluster.translate_error(error))

    # librdkafka requires a group ID, but this group is never joined.
    options = {"group.id": cluster.settings.get_group_name("scan"), "fetch.wait.max.ms": 20}
    consumer = Consumer(cluster.build_config(CONSUMER_OPTIONS | options))
    empty, idle_seconds = Batch(topic, topic_id, (), (), (), (), ()), 0.0
    try:
        consumer.assign(unread)
        while unread:
            batch = await asyncio.to_thread(
                poll_batch, consumer, empty, batch_size, _SCAN_POLL_SECONDS, raise_if_fatal
            )
            idle_seconds = 0 if batch.offsets else idle_seconds + _SCAN_POLL_SECONDS
            if idle_seconds > REQUEST_TIMEOUT_SECONDS:
                raise OutageError(f"Kafka stopped responding before all of {topic} was read")
            positions = zip(batch.partitions, batch.offsets, strict=True)
            if any(mask := [ranges[p][0] <= offset < ranges[p][1] for p, offset in positions]):
                yield batch if all(mask) else batch.filter_rows(mask)
            unread, previous = [], consumer.position(unread)
            for position in previous:
                if position.offset < ranges[position.partition][1]:
                    unread.append(position)
                else:
                    consumer.pause([position])
    finally:
        await asyncio.to_thread(consumer.close)
