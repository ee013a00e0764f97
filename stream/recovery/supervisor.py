"""A worker's background tasks: following the layout and the topics, upkeep, and rebuilds."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from daypart.schemas.errors import DaypartError
from daypart.schemas.profile_format import FORMAT
from daypart.schemas.settings import Settings
from daypart.stream.errors import OutageError, ServiceError
from daypart.stream.generation import Generation
from daypart.stream.ingest.deliveries import create_file_checkpoints, fill_generation
from daypart.stream.kafka.protocols import Broker
from daypart.stream.kafka.topics import MissingTopicError
from daypart.stream.recovery import maintenance
from daypart.stream.recovery.losses import count_shortfalls
from daypart.stream.recovery.watermarks import Watermarks
from daypart.stream.store.connection import Connection
from daypart.stream.store.layout import Layout, LayoutStore, StoreSchema
from daypart.stream.store.store import Store, find_unsafe_policy, install_profile_function

log = logging.getLogger(__name__)
_RECREATE_SECONDS = 5  # an operator may be about to recreate a missing topic with other settings
_WATERMARK_INTERVAL_SECONDS = 15
_WATERMARK_TIMEOUT_SECONDS = 5


async def run_periodically(
    operation: Callable[[], Awaitable[object]], interval_seconds: float
) -> None:
    """Run `operation` for ever, and log each new `ServiceError` once."""
    message = ""
    while True:
        try:
            await operation()
            message = ""
        except ServiceError as error:
            if message != (message := str(error)):
                log.warning("%s is delayed: %s", operation.__name__, message)
        await asyncio.sleep(interval_seconds)


class Supervisor:
    """Keeps `generation` the live one, and calls `on_switch` with each new one."""

    def __init__(self, settings: Settings, redis: Connection, broker: Broker) -> None:
        self._settings, self._redis, self._broker = settings, redis, broker
        self._layouts = LayoutStore(redis, settings)
        self._layout: Layout | None = None
        self._has_layout = asyncio.Event()
        # Until Redis responds, this one serves degraded responses.
        self.generation = self._create_generation(
            StoreSchema.from_settings(settings).model_copy(update={"generation": 0})
        )
        self.on_switch: Callable[[Generation], None] = lambda _: None
        self._missing_since: float | None = None
        self._has_function = False
        self._watermarks = Watermarks(broker, settings)
        self._watermark_due_time, self._was_recovering = 0.0, True

    async def wait_for_layout(self) -> None:
        await self._has_layout.wait()

    async def follow_layout(self) -> None:
        """Switch to the stored layout, or restore it. Settings that differ stop a new worker."""
        known = self._layout
        if known is None and (policy := await find_unsafe_policy(self._redis)):
            raise DaypartError(
                f"Redis's maxmemory-policy is {policy}, which would evict profiles and offsets; "
                "set it to noeviction or to one of the volatile policies"
            )
        layout = await self._layouts.read_layout(known)
        if known is None or layout is None or layout.format < FORMAT:
            layout = await self._layouts.open_layout(known, strict=known is None)
        fields = set(StoreSchema.model_fields)
        if known is None or layout.model_dump(include=fields) != known.model_dump(include=fields):
            generation = self._create_generation(layout)
            if known is not None:
                with suppress(ServiceError):  # until it is ready, the previous one serves
                    await generation.catch_up()
            self.generation, self._watermark_due_time = generation, 0
            self.on_switch(generation)
        self._layout = layout
        self._has_layout.set()

    async def follow_topics(self) -> None:
        """Apply new erasures and tracks, and restore whatever else Redis or Kafka has lost."""
        try:
            await self.generation.follower.sync_topics()
            if self._watermarks.has_new_origin or time.monotonic() > self._watermark_due_time:
                await self._sync_watermarks()
        except MissingTopicError:
            self._missing_since = self._missing_since or time.monotonic()
            if time.monotonic() - self._missing_since > _RECREATE_SECONDS:
                await self._broker.create_topics()
            raise
        self._missing_since = None

    async def check_recovery(self) -> None:
        """Find the shards that are behind Kafka, and keep the global centroids fresh."""
        generation, watermarks = self.generation, self._watermarks.values
        try:
            await generation.monitor.refresh_targets()
        finally:
            await generation.monitor.check_shards()
        await generation.global_centroids.get_table(max_age_seconds=0.25)
        if not self._has_function:
            await install_profile_function(self._redis)
        self._has_function = not generation.monitor.recovering  # a restart may have dropped it
        await self._check_watermarks(generation, watermarks)

    async def save_watermarks(self) -> None:
        """Publish the final offsets of a worker that stops, unless a service is down."""
        with suppress(ServiceError, TimeoutError):
            async with asyncio.timeout(1):
                self._watermarks.observe_states(await self.generation.store.read_states())
                await self._watermarks.sync_topic()

    async def maintain_profiles(self) -> None:
        generation = self.generation
        await maintenance.expire_profiles(generation)
        await maintenance.delete_unused_generations(generation.store)
        if not generation.monitor.recovering:
            await maintenance.complete_profiles(generation, in_background=True)

    async def assist_rebuild(self) -> None:
        """Take part in a running rebuild until its lease ends."""
        schema = await self._layouts.read_lease()
        if schema is None or schema.generation == self.generation.store.schema.generation:
            return
        generation = self._create_generation(schema)
        checkpoints = create_file_checkpoints(generation.store)
        await checkpoints.load()
        if checkpoints.get_min_offsets()[0] < 0:
            return
        task = asyncio.create_task(fill_generation(generation))
        try:
            while not task.done() and await self._layouts.read_lease() == schema:
                await asyncio.wait([task], timeout=0.2)
        finally:
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task

    async def _sync_watermarks(self) -> None:
        self._watermark_due_time = time.monotonic() + _WATERMARK_INTERVAL_SECONDS
        try:
            async with asyncio.timeout(_WATERMARK_TIMEOUT_SECONDS):  # erasures must not wait
                await self._watermarks.sync_topic(_WATERMARK_INTERVAL_SECONDS)
        except (ServiceError, TimeoutError) as error:
            self._watermark_due_time = 0
            if isinstance(error, TimeoutError):
                raise OutageError("Kafka did not synchronize the watermarks in time") from None
            raise

    async def _check_watermarks(self, generation: Generation, watermarks: dict[str, int]) -> None:
        """Compare the monitor's states with `watermarks`, which were read before them."""
        monitor = generation.monitor
        self._watermarks.observe_states(monitor.states)
        was_recovering, self._was_recovering = self._was_recovering, bool(monitor.recovering)
        if self._was_recovering:  # a migration or a reader may still account for a shortfall
            return
        if was_recovering:
            self._watermark_due_time = 0
        count = (await count_shortfalls(self._broker, watermarks, monitor.states)).total()
        if count > monitor.shortfall_count:
            layout = await self._layouts.read_layout(self._layout)
            if layout and layout.generation != generation.store.schema.generation:
                return  # a rebuild has just replaced this generation
            log.error("Redis lacks up to %d events that Kafka can't supply; run `doctor`", count)
        monitor.shortfall_count = count

    def _create_generation(self, schema: StoreSchema) -> Generation:
        return Generation(Store(self._redis, self._settings, schema), self._broker)
