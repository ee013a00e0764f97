"""Applying the compacted topics, erasures and the catalogue, to Redis. Any process may do it."""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial

from xxhash import xxh3_64_hexdigest

from daypart.schemas.messages import CATALOG_TRACK, CatalogTrack
from daypart.stream.kafka.dead_letters import publish_dead_letters
from daypart.stream.kafka.decoding import BatchDecoder, ValidationErrors, create_decoders
from daypart.stream.kafka.protocols import Batch, Broker, LogRange, Topic
from daypart.stream.recovery.erasures import Erasure, parse_erasures, stage_erasures
from daypart.stream.recovery.migration import migrate_format_1
from daypart.stream.store.catalog import Catalog
from daypart.stream.store.checkpoints import MISSING, Checkpoints, Position, compute_positions
from daypart.stream.store.store import Store
from daypart.stream.store.transaction import StaleCheckpointError, Transaction

_BATCH_SIZE = 2_000  # applied between turns of the event loop
_YIELD_SECONDS = 0.3


class Follower:
    def __init__(self, store: Store, broker: Broker, catalog: Catalog) -> None:
        self._store, self._broker, self._catalog = store, broker, catalog
        self._decoders = create_decoders(store.settings, "catalog", CATALOG_TRACK)
        self._erasure_lock, self._catalog_lock = asyncio.Lock(), asyncio.Lock()
        self.erasure_offsets: dict[int, int] = {}  # what every shard had reached at the last sync
        self.applied_count = 0  # batches and migrated pages, as a sign of progress

    async def sync_topics(self) -> None:
        """Return once every shard holds all erasures and tracks published before the call."""
        await self.sync_erasures()
        async with self._catalog_lock:
            logs = [
                await self._sync_topic(decoder.topic, partial(self._apply_tracks, decoder))
                for decoder in self._decoders
            ]
            await self._publish_version(
                xxh3_64_hexdigest(repr([(i, ends) for i, _, ends in logs]).encode())
            )

    async def sync_erasures(self) -> None:
        async with self._erasure_lock:
            self.erasure_offsets = (
                await self._sync_topic(Topic.ERASURES, self._apply_erasures)
            ).ends

    async def sync_new_erasures(self) -> None:
        """Like `sync_erasures`, at the cost of one request if the topic has not grown."""
        known = self.erasure_offsets
        if not known or await self._broker.get_end_offsets(Topic.ERASURES, list(known)) != known:
            await self.sync_erasures()

    async def _sync_topic(
        self, topic: str, apply_batch: Callable[[Batch, Checkpoints], Awaitable[None]]
    ) -> LogRange:
        while True:
            log_range = await self._broker.describe_log(topic)
            checkpoints = Checkpoints(self._store, topic, log_range.topic_id, log_range.ends)
            await checkpoints.load()
            if checkpoints.get_min_offsets() == log_range.ends:
                return log_range
            try:
                log_range = await self._prepare_topic(checkpoints)
                starts = checkpoints.get_min_offsets()
                ranges = {p: (max(start, 0), log_range.ends[p]) for p, start in starts.items()}
                async for batch in self._broker.scan_topic(topic, _BATCH_SIZE, ranges):
                    await apply_batch(batch, checkpoints)
                    self.applied_count += 1
                await checkpoints.advance_shards({p: Position(ranges[p][1]) for p in ranges})
                return log_range
            except StaleCheckpointError:
                await _wait_while_advancing(checkpoints)

    async def _prepare_topic(self, checkpoints: Checkpoints) -> LogRange:
        # Read after the checkpoints, or another follower's progress would look like a truncation.
        log_range = await self._broker.describe_log(checkpoints.topic)
        is_new = MISSING in checkpoints.get_min_offsets().values()
        if checkpoints.topic is not Topic.ERASURES:
            await checkpoints.reset_truncated(self._broker, log_range)
            return log_range
        if is_new:
            async for _ in migrate_format_1(self._store, self._broker):
                self.applied_count += 1
        if await checkpoints.reset_truncated(self._broker, log_range) or is_new:
            await self._republish_erasures()
        return await self._broker.describe_log(checkpoints.topic)

    async def _republish_erasures(self) -> None:
        """Restore to a recreated or truncated topic the erasures that only Redis has."""
        published: dict[bytes, Erasure] = {}
        async for batch in self._broker.scan_topic(Topic.ERASURES):
            published |= parse_erasures(batch)
        for keys in self._store.shards:
            records = await self._store.redis.execute_command("HGETALL", keys.erasures)
            missing = [
                (digest, record)
                for digest, record in records.items()
                if digest not in published
                or published[digest].cutoff_ms < Erasure.model_validate_json(record).cutoff_ms
            ]
            await self._broker.send_messages(Topic.ERASURES, missing)

    async def _apply_erasures(self, batch: Batch, checkpoints: Checkpoints) -> None:
        by_shard, positions = defaultdict[int, dict[bytes, Erasure]](dict), compute_positions(batch)
        for digest, erasure in parse_erasures(batch).items():
            by_shard[self._store.get_shard(digest)][digest] = erasure
        for shard, erasures in by_shard.items():
            while True:
                transaction = Transaction(self._store, shard, ignores_memory_limit=True)
                await stage_erasures(transaction, erasures)
                checkpoints.stage_positions(transaction, positions)
                if await transaction.execute():
                    checkpoints.record_transaction(transaction)
                    break
        await checkpoints.advance_shards(positions)

    async def _apply_tracks(
        self, decoder: BatchDecoder[CatalogTrack], batch: Batch, checkpoints: Checkpoints
    ) -> None:
        await decoder.fetch_schemas(batch)
        errors, rows = ValidationErrors(), range(len(batch.values))
        keyed = {row: key for row in rows if batch.values[row] is None and (key := batch.keys[row])}
        messages, valid_rows = decoder.decode_rows(
            batch, [r for r in rows if r not in keyed], errors
        )
        if errors:
            await publish_dead_letters(self._broker, batch, errors)
        changes: dict[int, tuple[str, CatalogTrack | None]] = {
            row: (key.decode(errors="replace"), None) for row, key in keyed.items()
        }
        changes |= {row: (m["track_id"], m) for row, m in zip(valid_rows, messages, strict=True)}
        transactions = self._catalog.stage_changes(dict(changes[row] for row in sorted(changes)))
        # A shard that is ahead must not go back to an older version of a track.
        positions = compute_positions(batch)
        transactions = [
            transaction
            for transaction in transactions
            if any(
                checkpoints.offsets[transaction.shard, p] < end.offset
                for p, end in positions.items()
            )
        ]
        for transaction in transactions:
            checkpoints.stage_positions(transaction, positions)
        await checkpoints.execute_staged(transactions)

    async def _publish_version(self, digest: str) -> None:
        """Make workers drop their cached tracks, once every shard has the new ones."""
        keys = [keys.catalog_version for keys in self._store.shards]
        versions = set(await self._store.redis.get_values(keys))
        if len(versions) > 1 or not (versions.pop() or b"").startswith(digest.encode()):
            # The nonce makes a restored catalogue differ from the one that was lost.
            version = digest + secrets.token_hex(4)
            await self._store.redis.execute_pipeline(("SET", key, version) for key in keys)


async def _wait_while_advancing(checkpoints: Checkpoints) -> None:
    """Leave the work to another follower for as long as it makes progress."""
    while True:
        await checkpoints.load()
        await asyncio.sleep(_YIELD_SECONDS)
        try:
            return await checkpoints.verify()
        except StaleCheckpointError:
            continue
