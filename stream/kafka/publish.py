"""Bulk publishing from synchronous code, which stops at the first failure."""

import asyncio
from collections.abc import Iterable

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from daypart.schemas.errors import DaypartError
from daypart.schemas.settings import Settings
from daypart.stream.kafka.broker import KafkaBroker
from daypart.stream.kafka.client import Cluster
from daypart.stream.kafka.producer import PRODUCER_OPTIONS
from daypart.stream.kafka.protocols import OutgoingMessage, resolve_topic_name
from daypart.stream.kafka.send_queue import SIZE_ERROR_CODES

_POLL_TIMEOUT_SECONDS = 0.01


def publish_batches(
    settings: Settings, topic: str, batches: Iterable[Iterable[OutgoingMessage]]
) -> int:
    """Send `batches` of (key, value) in order, and return the acknowledged message count."""
    return Publisher(settings).publish_batches(topic, batches)


class Publisher:
    """Publishes with delivery reports only for failures, which saves a third of the CPU time.

    Create it before reading the input: librdkafka takes up to 500 ms to get a producer ID.
    """

    def __init__(self, settings: Settings) -> None:
        self._cluster = Cluster(settings)
        self._sent_count = 0  # enqueued and not failed; after a flush, acknowledged
        self._rejected: list[OutgoingMessage] = []  # for their size, or their batch's
        self._error: KafkaError | None = None
        reporting = {"delivery.report.only.error": True, "on_delivery": self._handle_report}
        try:
            self._producer = Producer(self._cluster.build_config(PRODUCER_OPTIONS) | reporting)
        except KafkaException as error:
            raise self._cluster.translate_error(error) from None

    def publish_batches(self, topic: str, batches: Iterable[Iterable[OutgoingMessage]]) -> int:
        """Send `batches` of (key, value) in order, and return the acknowledged message count.

        After a `DaypartError` the publisher is unusable.
        """
        settings, self._sent_count = self._cluster.settings, 0
        with asyncio.Runner() as runner:
            broker = KafkaBroker(settings)
            runner.run(broker.create_topics())
            try:
                for messages in batches:
                    self._enqueue_messages(resolve_topic_name(settings.prefix, topic), messages)
                    if self._rejected:
                        self._flush_and_resend(runner, broker, topic)
                self._flush_and_resend(runner, broker, topic)
            except DaypartError as error:
                self._wait_for_reports()
                reason = f"{error} (after {self._sent_count:,} messages were sent)"
                raise DaypartError(reason) from None
        return self._sent_count

    def _enqueue_messages(self, topic: str, messages: Iterable[OutgoingMessage]) -> None:
        """Enqueue `messages`, blocking while the queue is full. Raise if an earlier one failed."""
        produce = self._producer.produce
        for key, value in messages:
            while True:
                try:
                    produce(topic, value, key)
                    self._sent_count += 1
                except BufferError:
                    self._poll(_POLL_TIMEOUT_SECONDS)
                    continue
                except KafkaException as error:
                    self._record_failure(error.args[0], (key, value))
                break
        self._poll(0)

    def _flush_and_resend(self, runner: asyncio.Runner, broker: KafkaBroker, topic: str) -> None:
        """Wait for all acknowledgements. Resend rejected batches, to find what is too large."""
        self._wait_for_reports()
        self._poll(0)
        rejected, self._rejected = self._rejected, []

        async def resend_messages() -> list[int]:
            return await broker.send_messages(topic, rejected)

        oversized = runner.run(resend_messages()) if rejected else []
        self._sent_count += len(rejected) - len(oversized)
        if oversized:
            raise DaypartError("a message is larger than the topic allows")

    def _wait_for_reports(self) -> None:
        while len(self._producer):
            self._run_callbacks(_POLL_TIMEOUT_SECONDS)

    def _poll(self, timeout_seconds: float) -> None:
        self._run_callbacks(timeout_seconds)
        if self._error is not None:
            raise self._cluster.translate_error(self._error)

    def _run_callbacks(self, timeout_seconds: float) -> None:
        try:
            self._producer.poll(timeout_seconds)
        except KafkaException as error:  # fatal; the client then fails its queued messages
            self._error = self._error or error.args[0]

    def _handle_report(self, error: KafkaError, message: Message) -> None:
        self._sent_count -= 1
        self._record_failure(error, (message.key(), message.value()))

    def _record_failure(self, error: KafkaError, message: OutgoingMessage) -> None:
        if error.code() in SIZE_ERROR_CODES:
            self._rejected.append(message)
        else:
            self._error = self._error or error
