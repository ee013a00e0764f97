"""Opening a deployment for a command that changes it, with or without running workers."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from daypart.schemas.settings import Settings
from daypart.stream.generation import Generation
from daypart.stream.kafka.broker import KafkaBroker
from daypart.stream.store.connection import Connection
from daypart.stream.store.layout import LayoutStore
from daypart.stream.store.store import Store


@asynccontextmanager
async def open_generation(settings: Settings) -> AsyncIterator[Generation]:
    """Yield the live generation, after creating the topics and migrating an earlier format."""
    broker = KafkaBroker(settings)
    await broker.create_topics()
    async with Connection(settings) as redis:
        layout = await LayoutStore(redis, settings).open_layout()
        generation = Generation(Store(redis, settings, layout), broker)
        await generation.follower.sync_erasures()
        yield generation
