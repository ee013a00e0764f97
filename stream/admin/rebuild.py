"""Rebuilding the profiles into a new generation, while the live one keeps serving.

Every profiles worker, and the command itself, takes a share of the partitions. Nothing changes
until the switch, so a killed rebuild leaves only keys that the workers delete.
"""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from math import inf

import numpy as np

from daypart.ranking.profiles.events import EventColumns
from daypart.schemas.epoch import get_now_ms
from daypart.schemas.errors import DaypartError
from daypart.schemas.settings import Settings
from daypart.stream.admin.event_counts import list_surpluses
from daypart.stream.admin.rebuild_result import RebuildResult
from daypart.stream.errors import ServiceError
from daypart.stream.generation import Generation
from daypart.stream.ingest.buffer import EventBuffer
from daypart.stream.ingest.deliveries import create_file_checkpoints, fill_generation
from daypart.stream.ingest.writer import BatchWriter, RecordMetadata
from daypart.stream.kafka.decoding import list_topics
from daypart.stream.kafka.protocols import Topic
from daypart.stream.observability.metrics import Metrics
from daypart.stream.observability.progress import Progress
from daypart.stream.recovery.losses import accept_losses, count_losses
from daypart.stream.recovery.maintenance import delete_unused_generations
from daypart.stream.recovery.watermarks import Watermarks, record_origin
from daypart.stream.serving.warmup import warm_up_profiles
from daypart.stream.store.checkpoints import Checkpoints, Position
from daypart.stream.store.layout import Layout, LayoutStore, StoreSchema
from daypart.stream.store.store import Store
from daypart.stream.store.transaction import StaleCheckpointError

_LEASE_MS = 15_000
_SWITCH_SECONDS = 2  # workers read the layout five times a second
_MAX_COMPARED_USERS = 100_000  # beyond it, all of an archive's events count as new
_INTERRUPTED = (
    "another rebuild has replaced this one, or Redis has lost data; the profiles are unchanged"
)


class Rebuild:
    """Replaces `live` by a generation with `settings`. `on_progress` gets counts of events."""

    def __init__(
        self, live: Generation, settings: Settings, on_progress: Callable[[int], object]
    ) -> None:
        self._live, self._on_progress, self._redis = live, on_progress, live.store.redis
        self._schema, self._layouts = (
            StoreSchema.from_settings(settings),
            LayoutStore(self._redis, settings),
        )
        self.generation = Generation(Store(self._redis, settings, self._schema), live.broker)
        self._topics = [topic for topic, _ in list_topics(settings, "events")]
        self._file = create_file_checkpoints(self.generation.store)
        self._watermarks = Watermarks(live.broker, settings)
        self._result, self._retry = (
            RebuildResult(),
            Progress("rebuild", Metrics(), 0).retry_with_backoff,
        )

    async def run(
        self,
        chunks: Iterable[EventColumns],
        *,
        use_topic: bool,
        require_catalog: bool,
        replace: bool,
    ) -> RebuildResult:
        """Fill the new generation from the topics and `chunks`, and switch to it.

        Unless `replace` is set, it refuses to switch if any user would have fewer events.
        """
        warm_up_profiles(self.generation.spec)  # compiling later would outlast the lease
        await delete_unused_generations(self._live.store, 1000 * _SWITCH_SECONDS)
        await self._layouts.take_lease(self._schema, _LEASE_MS)
        try:
            async with asyncio.TaskGroup() as tasks:
                lease = tasks.create_task(self._renew_lease_periodically())
                await self._prepare_generation(use_topic=use_topic, require_catalog=require_catalog)
                filling = tasks.create_task(fill_generation(self.generation))
                await self._wait_for_topics(self._on_progress)
                await self._apply_file(chunks)
                if not replace:
                    await self._check_no_events_lost()
                await self._result.summarize_profiles(self.generation.store)
                await self._record_archive(replace=replace)
                await self._retry(partial(self._inherit_watermarks, replace=replace))
                await self._wait_for_topics()
                await self._switch_layout()
                filling.cancel()
                lease.cancel()
        except* StaleCheckpointError:
            raise DaypartError(_INTERRUPTED) from None
        except* DaypartError as errors:
            raise errors.exceptions[0] from None
        finally:
            with suppress(ServiceError):
                await self._layouts.renew_lease(self._schema, 1)
        self._watermarks.observe_states(await self._retry(self.generation.store.read_states))
        await self._retry(self._watermarks.sync_topic)
        await self._finalize_rebuild()
        return self._result

    async def _finalize_rebuild(self) -> None:
        """Count the refusals, and delete the replaced generation unless workers will do so."""
        settings, key = self.generation.store.settings, self.generation.store.shards[0].refused
        self._result.refused, _ = await self._redis.execute_pipeline(
            [("SCARD", key), ("UNLINK", key)]
        )
        # Workers serve from it until they have switched, and allow each other more time for that.
        if not await self._live.broker.get_commits(
            Topic.EVENTS, settings.get_group_name("profiles")
        ):
            await asyncio.sleep(_SWITCH_SECONDS)
            layout = Layout.from_schema(self._schema, self._live.store.schema)
            await delete_unused_generations(Store(self._redis, settings, layout), 0)

    async def _renew_lease_periodically(self) -> None:
        while await self._retry(lambda: self._layouts.renew_lease(self._schema, _LEASE_MS)):  # noqa: ASYNC110
            await asyncio.sleep(0.5)
        raise DaypartError(_INTERRUPTED)

    async def _prepare_generation(self, *, use_topic: bool, require_catalog: bool) -> None:
        generation = self.generation
        await self._retry(generation.follower.sync_topics)
        await generation.refresh_policy()
        if (
            require_catalog
            and generation.store.columns
            and not (await generation.catalog.count_tracks())[0]
        ):
            raise DaypartError(
                "the catalogue is empty for these features; run `daypart catalog load FILE` first, "
                "or give --no-catalog if the events carry their own features"
            )
        for topic in () if use_topic else self._topics:
            topic_id, _, ends = await generation.broker.describe_log(topic)
            checkpoints = Checkpoints(generation.store, topic, topic_id, ends)
            await checkpoints.advance_shards({p: Position(end) for p, end in ends.items()})
        await self._file.advance_shards({0: Position(0)})  # from which workers know to join

    async def _wait_for_topics(self, on_progress: Callable[[int], object] = lambda _: None) -> None:
        """Wait until the new generation has every event that the topics hold now."""
        for topic in self._topics:
            describe_log = partial(self._retry, partial(self._live.broker.describe_log, topic))
            target = log_range = await describe_log()
            reported = sum(target.starts.values())
            while True:
                if log_range.topic_id != target.topic_id:
                    target = log_range
                checkpoints = Checkpoints(
                    self.generation.store, topic, target.topic_id, target.ends
                )
                await self._retry(checkpoints.load)
                offsets = checkpoints.get_min_offsets()
                on_progress(-reported + (reported := max(reported, sum(offsets.values()))))
                # A truncation moves an end back.
                if all(offsets[p] >= min(end, log_range.ends[p]) for p, end in target.ends.items()):
                    break
                await asyncio.sleep(0.1)
                log_range = await describe_log()

    async def _apply_file(self, chunks: Iterable[EventColumns]) -> None:
        offset = 0
        for events in chunks:
            offsets, now_ms = (
                np.arange(offset, offset := offset + len(events)),
                get_now_ms(),
            )
            # A file doesn't say when a future-dated event arrived, so any erasure covers it.
            metadata = RecordMetadata(
                np.zeros_like(offsets), offsets, np.where(events.times > now_ms, 0, now_ms)
            )
            positions, buffer = {0: Position(offset)}, EventBuffer(self.generation.store)
            buffer.add_events(events)
            writer = BatchWriter(
                self.generation, self._file, positions, buffer, metadata, _reject_ambiguous_rows
            )
            await self._retry(writer.write_events)
            self._result.count_file_rows(writer.outcomes)
            self._on_progress(len(events))

    async def _catch_up(self) -> None:
        await self._wait_for_topics()
        await self._live.follower.sync_erasures()

    async def _check_no_events_lost(self) -> None:
        live, new = self._live.store, self.generation.store
        if losses := await list_surpluses(live, new, self._catch_up, inf):
            raise DaypartError(
                f"the stored profiles of {len(losses):,} users hold {sum(losses):,} events that "
                "this rebuild did not find, so they are unchanged. Give --events FILE with a "
                "complete archive, or --replace to drop those events"
            )

    async def _record_archive(self, *, replace: bool) -> None:
        """Record how many of the file's events a backup of the live generation would lack."""
        live, new, count = self._live.store, self.generation.store, self._result.from_file
        if count and not replace:
            gains = await list_surpluses(new, live, self._catch_up, _MAX_COMPARED_USERS)
            count = count if gains is None else min(count, sum(gains))
        await self._retry(partial(record_origin, new, f"archive:{self._schema.generation}", count))

    async def _inherit_watermarks(self, *, replace: bool) -> None:
        """Take over what the live generation holds. The topics alone can't repair its losses."""
        broker = self._live.broker
        losses = await count_losses(self._live.store, broker, self._watermarks)
        inherited_count = 0 if replace or self._result.from_file else losses.total()
        await accept_losses(self.generation.store, broker, self._watermarks, inherited_count)

    async def _switch_layout(self) -> None:
        await self._retry(self.generation.follower.sync_topics)
        await self._file.verify()
        while await self._layouts.renew_lease(self._schema, _LEASE_MS):
            stored = await self._layouts.read_layout()
            if await self._layouts.replace_layout(stored, Layout.from_schema(self._schema, stored)):
                return
        raise DaypartError(_INTERRUPTED)


async def _reject_ambiguous_rows(_: object) -> None:
    raise DaypartError("a user has more events than a profile can tell apart")
