"""Publishing, with acknowledgement or as fire-and-forget."""

import asyncio
from collections.abc import Awaitable, Sequence
from functools import cached_property
from typing import Any

from confluent_kafka import KafkaException, Producer

from daypart.stream.kafka.client import MAX_MESSAGE_BYTES, Cluster
from daypart.stream.kafka.protocols import Headers, OutgoingMessage
from daypart.stream.kafka.send_queue import Send, SendQueue

PRODUCER_OPTIONS = {
    "enable.idempotence": True,
    "partitioner": "murmur2_random",  # as Java's, so that all producers agree on a user's partition
    "compression.type": "lz4",
    "linger.ms": 0.5,
    # The broker accepts or rejects a whole batch. A message above this size is a batch by itself.
    "batch.size": 120 << 10,
    "message.max.bytes": MAX_MESSAGE_BYTES,
    "message.timeout.ms": 60_000,
    "queue.buffering.max.kbytes": 64 << 10,
    "queue.buffering.max.messages": 200_000,
    "socket.nagle.disable": True,
}
# Under a broker's default limit. Such batches halve its CPU time for each response.
_LARGE_BATCH_OPTIONS = {"batch.size": 900 << 10}
_OFFER_OPTIONS = {
    "compression.type": "zstd",
    "compression.level": 1,
    "linger.ms": 500,  # each partition's batch costs the broker a request
    "queue.buffering.max.kbytes": 16 << 10,
    "queue.buffering.max.messages": 20_000,
}


class AsyncProducer:
    """Topic names are full names. Each underlying client is created on first use."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._offer_producer: Producer | None = None
        self._small_topics: set[str] = set()  # those that have rejected a batch for its size

    def send_messages(
        self,
        topic: str,
        messages: Sequence[OutgoingMessage],
        headers: Sequence[Headers] | None = None,
    ) -> Awaitable[list[int]]:
        """Start sending `messages`, each with its entry of `headers`.

        Await the result for the acknowledgements. It lists the indices of the messages that are
        larger than `topic` allows; all others were written.
        """
        queue = self._small_batch_queue if topic in self._small_topics else self._large_batch_queue
        send = queue.start_send(topic, messages, headers)

        async def wait_for_results() -> list[int]:
            if not (rejected := await self._wait_for_rejections(send)):
                return []
            self._small_topics.add(topic)
            # The rejected batches may hold valid messages too. Alone, each gets its own result.
            retry = self._unbatched_queue.start_send(
                topic,
                [messages[index] for index in rejected],
                [headers[index] for index in rejected] if headers else None,
            )
            return [rejected[index] for index in await self._wait_for_rejections(retry)]

        return asyncio.ensure_future(wait_for_results())

    def offer_message(self, topic: str, key: bytes | None, value: bytes) -> bool:
        """Queue a message, with no acknowledgement. Return False if it was dropped instead.

        It never blocks, and it shares no queue or connection with `send_messages`.
        """
        if self._offer_producer is None:
            self._offer_producer = self._create_producer(_OFFER_OPTIONS)
        try:
            self._offer_producer.poll(0)  # delivered messages occupy the queue until polled
            self._offer_producer.produce(topic, value, key)
        except BufferError, KafkaException:
            return False
        return True

    async def flush_offers(self, timeout_seconds: float) -> None:
        """Wait up to `timeout_seconds` for the offered messages. Call it before exiting."""
        if self._offer_producer is not None:
            await asyncio.to_thread(self._offer_producer.flush, timeout_seconds)

    @cached_property
    def _large_batch_queue(self) -> SendQueue:
        return SendQueue(self._create_producer({}, _LARGE_BATCH_OPTIONS))

    @cached_property
    def _small_batch_queue(self) -> SendQueue:
        return SendQueue(self._create_producer({}))

    @cached_property
    def _unbatched_queue(self) -> SendQueue:
        return SendQueue(self._create_producer({"batch.num.messages": 1}))

    def _create_producer(
        self, fixed_options: dict[str, Any], defaults: dict[str, Any] | None = None
    ) -> Producer:
        config = self._cluster.build_config(PRODUCER_OPTIONS | (defaults or {}))
        return Producer(config | fixed_options | {"delivery.report.only.error": False})

    async def _wait_for_rejections(self, send: Send) -> list[int]:
        await send.completion
        if send.error is not None:
            raise self._cluster.translate_error(send.error)
        return send.get_rejected_indices()
