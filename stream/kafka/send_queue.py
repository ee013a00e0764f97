"""Tracking the delivery reports of a librdkafka producer on the event loop."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from daypart.stream.kafka.protocols import Headers, OutgoingMessage

SIZE_ERROR_CODES = {KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE}
_POLL_INTERVAL_SECONDS = 0.001
_ANY_PARTITION = -1


class Send:
    """The delivery state of one list of messages."""

    def __init__(
        self,
        topic: str,
        messages: Sequence[OutgoingMessage],
        headers: Sequence[Headers] | None,
    ) -> None:
        self.completion = asyncio.get_running_loop().create_future()
        self.unreported_count = len(messages)
        self.error: KafkaError | None = None
        self._topic, self._messages = topic, messages
        self._rejections = Counter[OutgoingMessage]()
        self._headers: Sequence[Any] = headers or [None] * len(messages)
        self._queued_count = 0

    def enqueue_messages(self, producer: Producer) -> bool:
        """Pass the remaining messages to `producer`. Return False if its queue filled up."""
        # One callback for all messages, and positional arguments, halve the cost of a message.
        produce, topic, on_delivery = producer.produce, self._topic, self._record_delivery
        messages, headers = self._messages, self._headers
        for index in range(self._queued_count, len(messages)):
            key, value = messages[index]
            try:
                produce(topic, value, key, _ANY_PARTITION, on_delivery, None, 0, headers[index])
            except BufferError:
                self._queued_count = index
                return False
            except KafkaException as error:
                self.unreported_count -= 1
                self._record_failure(error.args[0], (key, value))
        self._queued_count = len(messages)
        return True

    def get_rejected_indices(self) -> list[int]:
        """Match the reports, which identify a message only by its content, to the indices."""
        indices = []
        for index, message in enumerate(self._messages if self._rejections else ()):
            if self._rejections[message]:
                self._rejections[message] -= 1
                indices.append(index)
        return indices

    def _record_delivery(self, error: KafkaError | None, message: Message) -> None:
        self.unreported_count -= 1
        if error is not None:
            self._record_failure(error, (message.key(), message.value()))

    def _record_failure(self, error: KafkaError, message: OutgoingMessage) -> None:
        if error.code() in SIZE_ERROR_CODES:
            self._rejections[message] += 1
        else:
            self.error = error


class SendQueue:
    """A producer and its unfinished sends, in order, which one task polls."""

    def __init__(self, producer: Producer) -> None:
        self._producer = producer
        self._sends: list[Send] = []
        self._is_full = False
        self._poll_task: asyncio.Task[None] | None = None

    def start_send(
        self,
        topic: str,
        messages: Sequence[OutgoingMessage],
        headers: Sequence[Headers] | None,
    ) -> Send:
        """Queue `messages` behind earlier sends. Cancelling `completion` drops the unqueued."""
        send = Send(topic, messages, headers)
        self._is_full = self._is_full or not send.enqueue_messages(self._producer)
        self._sends.append(send)
        if self._poll_task is None or self._poll_task.done():
            self._poll_task = asyncio.create_task(self._poll_until_idle())
        return send

    async def _poll_until_idle(self) -> None:
        # A polling thread would have to acquire the GIL once per message.
        while self._sends:
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
            try:
                self._producer.poll(0)
                if self._is_full:
                    self._is_full = not all(
                        send.completion.done() or send.enqueue_messages(self._producer)
                        for send in self._sends
                    )
            except Exception as error:
                for send in self._sends:
                    if not send.completion.done():
                        send.completion.set_exception(error)
            for send in self._sends:
                if not send.unreported_count and not send.completion.done():
                    send.completion.set_result(None)
            self._sends = [send for send in self._sends if not send.completion.done()]
