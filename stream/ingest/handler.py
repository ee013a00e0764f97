"""The profile agent's batch handler."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass
from math import inf

import numpy as np

from daypart.ranking.arrays import Ints
from daypart.ranking.profiles.append import AMBIGUOUS, APPLIED
from daypart.ranking.profiles.events import EventColumns
from daypart.schemas.epoch import get_now_ms
from daypart.schemas.event_fields import decode_event_fields
from daypart.schemas.messages import ListeningEvent
from daypart.stream.ingest.buffer import EventBuffer
from daypart.stream.ingest.reader import EventReader
from daypart.stream.ingest.writer import SCRIPT_USERS, BatchWriter, RecordMetadata
from daypart.stream.kafka.dead_letters import publish_dead_letters
from daypart.stream.kafka.decoding import BatchDecoder, ValidationErrors
from daypart.stream.kafka.protocols import Batch, Topic
from daypart.stream.observability.metrics import Metrics
from daypart.stream.observability.progress import Progress
from daypart.stream.store.checkpoints import Position, compute_positions

_CHUNK_SIZE = 2_000  # messages parsed before yielding to the event loop, to bound request latency
_AMBIGUOUS_REASON = (
    "the event may be a duplicate of one that is older than the topic's retention; "
    "add it with `daypart rebuild --events`"
)


@dataclass
class EventHandler:
    reader: EventReader
    decoder: BatchDecoder[ListeningEvent]
    progress: Progress
    metrics: Metrics

    async def __call__(self, batch: Batch) -> ValidationErrors:
        """Apply `batch` to the stored profiles. Idempotent under redelivery."""
        errors, positions = ValidationErrors(), compute_positions(batch)
        write: asyncio.Future[None] = asyncio.create_task(asyncio.sleep(0))
        try:
            async for buffer, rows, partitions in self._decode_groups(batch, errors):
                await write  # Redis stored the previous group while this one was decoded
                group_positions = {partition: positions[partition] for partition in partitions}
                write = asyncio.create_task(self._write_group(batch, buffer, rows, group_positions))
            await write
        finally:
            write.cancel()
        return errors

    async def _decode_groups(
        self, batch: Batch, errors: ValidationErrors
    ) -> AsyncIterator[tuple[EventBuffer, Ints, list[int]]]:
        """Yield the valid events of groups of partitions, with their rows and those partitions.

        Keyed partitions have no user in common, so a group ends once it half fills a script for
        each shard.
        """
        store = self.reader.generation.store
        max_user_count = SCRIPT_USERS * len(store.shards) // 2 if batch.keys[0] else inf
        buffer, row_parts, partitions = EventBuffer(store), [], []
        for rows, segment_partitions in _split_by_partition(batch):
            for start in range(0, len(rows), _CHUNK_SIZE):
                events, valid_rows = self._decode_chunk(
                    batch, rows[start : start + _CHUNK_SIZE], errors
                )
                buffer.add_events(events)
                row_parts.append(valid_rows)
                await asyncio.sleep(0)
            partitions += segment_partitions
            if len(buffer.digests) >= max_user_count:
                yield buffer, np.concatenate(row_parts), partitions
                buffer, row_parts, partitions = EventBuffer(store), [], []
        if partitions:
            yield buffer, np.concatenate(row_parts), partitions

    def _decode_chunk(
        self, batch: Batch, rows: Ints, errors: ValidationErrors
    ) -> tuple[EventColumns, Ints]:
        """Return the valid events among `rows`, and their rows. Add the others to `errors`."""
        spec, values = self.reader.generation.spec, batch.values
        if self.decoder.topic is Topic.EVENTS and (
            fields := decode_event_fields([values[row] for row in rows.tolist()])
        ):
            return EventColumns.from_fields(spec, fields), rows
        messages, valid_rows = self.decoder.decode_rows(batch, rows.tolist(), errors)
        return EventColumns.from_messages(spec, messages), np.array(valid_rows, np.int64)

    async def _write_group(
        self, batch: Batch, buffer: EventBuffer, rows: Ints, positions: dict[int, Position]
    ) -> None:
        generation, checkpoints = self.reader.generation, self.reader.checkpoints

        async def reject_rows(indices: Ints) -> None:
            rejected = dict.fromkeys(rows[indices].tolist(), _AMBIGUOUS_REASON)
            await publish_dead_letters(generation.broker, batch, rejected)
            self.metrics.dead_letters.labels(self.progress.agent).inc(len(rejected))

        metadata = _build_metadata(batch, rows)
        writer = BatchWriter(generation, checkpoints, positions, buffer, metadata, reject_rows)
        await self.progress.retry_with_backoff(writer.write_events)
        is_applied = writer.outcomes == APPLIED
        valid_count = int((writer.outcomes != AMBIGUOUS).sum())
        self.metrics.events.inc(valid_count)
        self.metrics.ignored.inc(valid_count - int(is_applied.sum()))
        self.metrics.unknown_tracks.inc(int((is_applied & writer.lacks_features).sum()))


def _split_by_partition(batch: Batch) -> list[tuple[Ints, list[int]]]:
    """Return the rows of each partition of a large `batch`, or else all rows and partitions."""
    partitions, present = np.asarray(batch.partitions), list(batch.find_last_rows())
    if len(partitions) < _CHUNK_SIZE * len(present):
        return [(np.arange(len(partitions)), present)]
    return [(np.flatnonzero(partitions == partition), [partition]) for partition in present]


def _build_metadata(batch: Batch, rows: Ints) -> RecordMetadata:
    partitions, offsets, timestamps = (
        np.asarray(column, np.int64).take(rows)
        for column in (batch.partitions, batch.offsets, batch.timestamps)
    )
    now_ms = get_now_ms()
    return RecordMetadata(
        partitions, offsets, np.where(timestamps > 0, np.minimum(timestamps, now_ms), now_ms)
    )
