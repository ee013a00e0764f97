"""At-least-once delivery: fetch a batch, pass it to an agent, publish dead letters, commit."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

from faust.types import ChannelT

from daypart.stream.errors import ServiceError
from daypart.stream.kafka.dead_letters import publish_dead_letters
from daypart.stream.kafka.decoding import BatchDecoder, ValidationErrors
from daypart.stream.kafka.protocols import Batch, Broker, Source
from daypart.stream.observability.metrics import Metrics
from daypart.stream.observability.progress import Progress
from daypart.stream.store.transaction import StaleCheckpointError

log = logging.getLogger(__name__)
# Returns the rejected rows, once the effects of all other rows are durable.
type BatchHandler = Callable[[Batch], Awaitable[ValidationErrors]]


class Reader(Protocol):
    """Decides where a topic is read from, and records how far it has been processed."""

    source: Source

    async def fetch_batch(self) -> Batch | None:
        """Return the next batch, or None after a short timeout."""

    def list_new_errors(self, batch: Batch, errors: ValidationErrors) -> ValidationErrors:
        """Return those of `errors` that need a dead letter."""

    def complete_batch(self, batch: Batch) -> None:
        """Record that the effects of `batch` are durable."""

    async def save_offsets(self) -> None:
        """Store the progress now, before closing."""


class PendingBatch(NamedTuple):
    batch: Batch
    handler: BatchHandler
    result: asyncio.Future[ValidationErrors]

    async def process(self) -> None:
        """Run the handler, and pass its result or exception to the waiting `Delivery`."""
        try:
            self.result.set_result(await self.handler(self.batch))
        except Exception as error:
            if not self.result.done():
                self.result.set_exception(error)


@dataclass
class Delivery:
    """One topic's path to its handler: through an agent's `channel`, or directly without one."""

    reader: Reader
    decoder: BatchDecoder[Any]
    handler: BatchHandler
    channel: ChannelT[PendingBatch] | None
    broker: Broker
    progress: Progress
    metrics: Metrics

    async def run(self, stopping: asyncio.Event) -> None:
        """Deliver batches until `stopping` is set. An agent's exception leaves its batch unread."""
        while not stopping.is_set():
            if batch := await self.progress.retry_with_backoff(self.reader.fetch_batch):
                try:
                    await self._deliver_batch(batch)
                except StaleCheckpointError:
                    self.reader.source.is_stale = True  # read again from what Redis holds
        with suppress(ServiceError):
            await self.reader.save_offsets()

    async def measure_lag(self) -> None:
        """Record the consumer lag. Call it independently of `run`, which may be blocked."""
        try:
            self.progress.record_lag(await self.reader.source.get_lag())
        except ServiceError:
            self.progress.record_progress()  # a Kafka outage is not a stall

    async def _deliver_batch(self, batch: Batch) -> None:
        retry, agent, start_time = (
            self.progress.retry_with_backoff,
            self.progress.agent,
            time.monotonic(),
        )
        await retry(partial(self.decoder.fetch_schemas, batch))
        pending = PendingBatch(batch, self.handler, asyncio.Future())
        await (pending.process() if self.channel is None else self.channel.put(pending))  # type: ignore[arg-type]
        if errors := self.reader.list_new_errors(batch, await pending.result):
            await retry(partial(publish_dead_letters, self.broker, batch, errors))
            self.metrics.dead_letters.labels(agent).inc(len(errors))
            log.warning("%d dead letters from %s", len(errors), batch.topic)
        self.reader.complete_batch(batch)
        self.progress.record_progress()
        self.metrics.batch_seconds.labels(agent).observe(time.monotonic() - start_time)
