"""Wiring the events topics to a generation of profiles."""

import asyncio
from collections.abc import Callable
from functools import partial

from faust.types import ChannelT

from daypart.schemas.messages import EVENT
from daypart.stream.delivery import BatchHandler, Delivery, PendingBatch
from daypart.stream.generation import Generation
from daypart.stream.ingest.handler import EventHandler
from daypart.stream.ingest.reader import EventReader
from daypart.stream.kafka.decoding import ValidationErrors, create_decoders
from daypart.stream.kafka.protocols import Batch
from daypart.stream.observability.metrics import Metrics
from daypart.stream.observability.progress import Progress
from daypart.stream.store.checkpoints import Checkpoints
from daypart.stream.store.store import Store


def create_event_deliveries(
    get_generation: Callable[[], Generation],
    channel: ChannelT[PendingBatch] | None,
    metrics: Metrics,
) -> list[Delivery]:
    """Create a delivery for each events topic. Without an agent's `channel`, it is a rebuild's."""
    settings, broker = get_generation().store.settings, get_generation().broker
    agent, deliveries = "rebuild" if channel is None else "profiles", []
    for decoder in create_decoders(settings, "events", EVENT):
        reader = EventReader(
            get_generation,
            decoder.topic,
            settings.get_group_name(agent),
            commits=channel is not None,
        )
        progress = Progress(agent, metrics, settings.stall_seconds)
        handler: BatchHandler = EventHandler(reader, decoder, progress, metrics)
        if channel is None:
            handler = partial(_record_invalid_messages, handler, get_generation().store, progress)
        deliveries.append(Delivery(reader, decoder, handler, channel, broker, progress, metrics))
    return deliveries


async def _record_invalid_messages(
    handler: BatchHandler, store: Store, progress: Progress, batch: Batch
) -> ValidationErrors:
    """Run `handler`, and record the invalid messages in a set, so that each counts once."""
    if errors := await handler(batch):
        members = [f"{batch.topic_id}:{batch.partitions[i]}:{batch.offsets[i]}" for i in errors]
        await progress.retry_with_backoff(
            partial(store.redis.execute_command, "SADD", store.shards[0].refused, *members)
        )
    return errors


def create_file_checkpoints(store: Store) -> Checkpoints:
    """Return the checkpoints of a rebuild's archive. They exist once the rebuild is prepared."""
    return Checkpoints(store, "file", "file", [0])


async def fill_generation(generation: Generation) -> None:
    """Take a share of the partitions of a rebuild into `generation`, until cancelled."""
    deliveries = create_event_deliveries(lambda: generation, None, Metrics())
    try:
        async with asyncio.TaskGroup() as tasks:
            for delivery in deliveries:
                tasks.create_task(delivery.run(asyncio.Event()))
    finally:
        await asyncio.gather(*(delivery.reader.source.close() for delivery in deliveries))
