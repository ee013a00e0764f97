"""The worker, which wires the agents to the store and the broker."""

import asyncio
import gc
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

from daypart.schemas.epoch import get_now_ms
from daypart.schemas.messages import Profile
from daypart.schemas.settings import Settings
from daypart.stream.app import create_app
from daypart.stream.delivery import Delivery
from daypart.stream.errors import OutageError, ServiceError
from daypart.stream.generation import Generation
from daypart.stream.ingest.deliveries import create_event_deliveries
from daypart.stream.kafka.decoding import create_decoders
from daypart.stream.kafka.protocols import Broker
from daypart.stream.observability.metrics import Metrics
from daypart.stream.observability.progress import Progress
from daypart.stream.recovery.supervisor import Supervisor, run_periodically
from daypart.stream.serving.active_weights import ActiveWeights
from daypart.stream.serving.handler import RequestHandler
from daypart.stream.serving.reader import RequestReader
from daypart.stream.serving.reranker import Reranker
from daypart.stream.serving.served_log import ServedLog
from daypart.stream.serving.warmup import warm_up
from daypart.stream.store.connection import Connection
from daypart.stream.store.keys import hash_user_id
from daypart.stream.store.lookup import find_profile
from daypart.stream.weights import WeightsRegistry

log = logging.getLogger(__name__)
DRAIN_TIMEOUT_SECONDS = 4
_SHARDS_PER_SECOND = 80  # how often the background tasks visit every shard


class Worker:
    def __init__(self, settings: Settings, redis: Connection, broker: Broker) -> None:
        self.settings, self.redis, self.broker = settings, redis, broker
        metrics = self.metrics = Metrics()
        self._supervisor = Supervisor(settings, redis, broker)
        self.weights = ActiveWeights(WeightsRegistry(broker), settings)
        served_log = ServedLog(settings, broker, metrics)
        self.reranker = Reranker(self.generation, self.weights, metrics, served_log)
        self._supervisor.on_switch = partial(setattr, self.reranker, "generation")
        metrics.redis_up.set_function(lambda: self.reranker.is_redis_up)
        metrics.recovering.set_function(lambda: len(self.generation.monitor.recovering))
        metrics.lost.set_function(lambda: self.generation.monitor.lost_offsets)
        self.started_ms, self.started_monotonic = get_now_ms(), time.monotonic()
        self._has_started, self._stopping, self._applied_count = False, asyncio.Event(), 0

        self._app = create_app(settings.prefix)
        self._event_deliveries = []
        if settings.role != "rerank":
            channel = self._app.agents["profiles"].channel
            self._event_deliveries = create_event_deliveries(
                lambda: self.generation, channel, metrics
            )
        self.deliveries = self._event_deliveries + self._create_request_deliveries()

    @property
    def generation(self) -> Generation:
        return self._supervisor.generation

    @property
    def is_ready(self) -> bool:
        has_joined = all(delivery.reader.source.is_joined for delivery in self.deliveries)
        return self._has_started and has_joined and not self._stopping.is_set()

    @property
    def stalled_agents(self) -> list[str]:
        return sorted({d.progress.agent for d in self.deliveries if d.progress.is_stalled})

    async def read_profile(self, user_id: str) -> Profile | None:
        """Return a live profile. Raise `OutageError` while its shard is catching up."""
        generation = self.generation
        shard = generation.store.get_shard(hash_user_id(user_id))
        floor = generation.monitor.revisions[shard]
        profile = await find_profile(generation.store, user_id)
        revision = await self.redis.execute_command("GET", generation.store.shards[shard].revision)
        if not generation.monitor.check_revision(shard, revision, floor):
            raise OutageError("this user's profile is being restored from Kafka")
        return profile

    @asynccontextmanager
    async def run_in_background(self) -> AsyncIterator[None]:
        """Run the agents during the block, then drain them. A worker failure cancels the block."""
        with suppress(ServiceError, TimeoutError):  # wrong settings fail before anything starts
            async with asyncio.timeout(2):
                await self._supervisor.follow_layout()
        await asyncio.to_thread(warm_up, self.generation.spec, self.weights.current)
        gc.freeze()  # exclude the long-lived startup objects from garbage collection
        await self._app.start()
        try:
            async with asyncio.TaskGroup() as tasks:
                monitor = tasks.create_task(run_periodically(self._check_redis, 0.2))
                agents = tasks.create_task(self._run_agents())
                yield
                self._stopping.set()
                if not any(delivery.progress.last_error for delivery in self.deliveries):
                    await asyncio.wait([agents], timeout=DRAIN_TIMEOUT_SECONDS)
                agents.cancel()
                monitor.cancel()
        except ExceptionGroup as failures:
            raise _get_first_exception(failures) from None
        finally:
            await self._app.stop()
            await asyncio.gather(self.broker.flush_offers(1), self._supervisor.save_watermarks())
            await asyncio.gather(*(delivery.reader.source.close() for delivery in self.deliveries))

    def _create_request_deliveries(self) -> list[Delivery]:
        settings, deliveries = self.settings, []
        group, channel = settings.get_group_name("rerank"), self._app.agents["rerank"].channel
        decoders = create_decoders(
            settings, "recommendations", self.generation.spec.request_adapter
        )
        for decoder in decoders if settings.role != "profiles" else ():
            reader = RequestReader(self.broker, self.redis, decoder.topic, group, settings.prefix)
            progress = Progress("rerank", self.metrics, settings.stall_seconds)
            handler = RequestHandler(decoder, self.reranker, self.broker, progress)
            deliveries.append(
                Delivery(reader, decoder, handler, channel, self.broker, progress, self.metrics)
            )
        return deliveries

    async def _run_agents(self) -> None:
        supervisor, retry = self._supervisor, self.deliveries[0].progress.retry_with_backoff
        await retry(self.broker.create_topics)
        await retry(self._catch_up)
        with suppress(ServiceError):  # the periodic task reports it, and tries again
            await self.weights.refresh_weights()
        async with asyncio.TaskGroup() as tasks:
            background = [
                tasks.create_task(run_periodically(supervisor.follow_layout, 0.2)),
                tasks.create_task(run_periodically(self.weights.refresh_weights, 1)),
                tasks.create_task(self._run_store_tasks()),
                *(tasks.create_task(run_periodically(d.measure_lag, 1)) for d in self.deliveries),
            ]
            running = [
                tasks.create_task(delivery.run(self._stopping)) for delivery in self.deliveries
            ]
            self._has_started = True
            log.info("started, as %s", " and ".join(self.metrics.progress_by_agent))
            await asyncio.wait(running)
            for task in background:
                task.cancel()

    async def _catch_up(self) -> None:
        """Restore what Redis lacks, unless it is down: degraded responses need no Redis."""
        try:
            await self._supervisor.follow_layout()
            await self.generation.catch_up()
            await self._supervisor.check_recovery()
        except ServiceError:
            if self.reranker.is_redis_up:
                raise

    async def _run_store_tasks(self) -> None:
        supervisor = self._supervisor
        await supervisor.wait_for_layout()
        interval = max(len(self.generation.store.shards) / _SHARDS_PER_SECOND, 0.25)
        operations: list[tuple[Callable[[], Awaitable[None]], float]] = [
            (supervisor.follow_topics, interval),
            (supervisor.check_recovery, interval),
        ]
        if self._event_deliveries:
            operations += [
                (supervisor.maintain_profiles, 4 * interval),
                (supervisor.assist_rebuild, 0.5),
            ]
        async with asyncio.TaskGroup() as tasks:
            for operation, seconds in operations:
                tasks.create_task(run_periodically(operation, seconds))

    async def _check_redis(self) -> None:
        """Let requests use Redis if it responds in time. An outage or a restore is no stall."""
        applied_count, is_waiting = self.generation.follower.applied_count, True
        try:
            key = self.generation.store.shards[0].revision
            await self.redis.execute_command(
                "GET", key, timeout_seconds=self.settings.redis_timeout_ms / 1000
            )
            self.reranker.is_redis_up, is_waiting = True, applied_count != self._applied_count
        except ServiceError as error:
            self.reranker.is_redis_up, is_waiting = False, isinstance(error, OutageError)
            raise
        finally:
            self._applied_count = applied_count
            for delivery in self._event_deliveries if is_waiting else ():
                delivery.progress.record_progress()


def _get_first_exception(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
