"""Applying a batch of events to the profiles in Redis, exactly once.

A shard's profiles are read, updated in this process, and written by a script that first checks that
neither they nor the shard's checkpoints have changed.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping
from math import ceil
from typing import NamedTuple

import numpy as np

from daypart.ranking.arrays import Ints
from daypart.ranking.profiles.append import AMBIGUOUS, DUPLICATE
from daypart.ranking.profiles.update import ProfileUpdate, ResolvedEvents
from daypart.schemas.epoch import get_now_ms
from daypart.schemas.profile_format import EMPTY_HEAD, StoredProfile, has_events
from daypart.stream.generation import Generation
from daypart.stream.ingest.buffer import EventBuffer
from daypart.stream.kafka.protocols import Topic
from daypart.stream.store.checkpoints import Checkpoints, Position, get_checkpoint_field
from daypart.stream.store.keys import BODY, FILTER, IDENTITIES
from daypart.stream.store.transaction import Transaction

SCRIPT_USERS = 256  # a script blocks Redis, and with it the reads that serve requests
_CONCURRENCY = 4  # Redis runs some shards' scripts while this process updates others' profiles


class RecordMetadata(NamedTuple):
    """Where and when each event arrived."""

    partitions: Ints
    offsets: Ints
    received_ms: Ints


class BatchWriter:
    """Writes `buffer`, and moves `checkpoints` to `positions`. `write_events` can be retried.

    `reject_rows` publishes the rows that can't be told from duplicates, before they are passed.
    """

    def __init__(
        self,
        generation: Generation,
        checkpoints: Checkpoints,
        positions: Mapping[int, Position],
        buffer: EventBuffer,
        metadata: RecordMetadata,
        reject_rows: Callable[[Ints], Awaitable[None]],
    ) -> None:
        self._generation, self._store = generation, generation.store
        self._checkpoints, self._positions = checkpoints, positions
        self._metadata, self._reject_rows = metadata, reject_rows
        self._events = events = buffer.take_events()
        self._owners, self._digests = events.users, buffer.digests
        self._shards = np.array(buffer.shards, np.int64)[self._owners]
        self._is_pending = (
            metadata.offsets >= checkpoints.offsets[self._shards, metadata.partitions]
        )
        self.outcomes = np.full(len(events), DUPLICATE, np.uint8)
        self.lacks_features = np.zeros(len(events), np.bool_)

    async def write_events(self) -> None:
        """Apply the events that are still pending, and fill their `outcomes`."""
        generation, events = self._generation, self._events
        rows = np.flatnonzero(self._is_pending)
        if not len(rows):
            return
        # An erasure that reached Kafka before these events must not be applied after them.
        _, self._version = await asyncio.gather(
            generation.follower.sync_new_erasures(), generation.catalog.read_version()
        )
        await generation.catalog.cache_tracks(events.tracks, self._version)
        # A stable sort by shard and user. Sorting distinct keys is vectorised; argsort is not.
        groups = self._shards[rows] * len(self._digests) + self._owners[rows]
        rows = np.sort(groups * len(events) + rows) % len(events)
        shard_rows = iter(np.split(rows, _find_run_starts(self._shards[rows])[1:]))
        tasks = (self._write_shards(shard_rows) for _ in range(_CONCURRENCY))
        for error in await asyncio.gather(*tasks, return_exceptions=True):
            if error:
                raise error

    async def _write_shards(self, shard_rows: Iterator[Ints]) -> None:
        for rows in shard_rows:
            shard = int(self._shards[rows[0]])
            bounds = np.append(_find_run_starts(self._owners[rows]), len(rows))
            user_count = len(bounds) - 1
            step = ceil(user_count / ceil(user_count / SCRIPT_USERS))  # scripts of equal size
            for first in range(0, user_count, step):
                part = bounds[first : first + step + 1]
                is_last = part[-1] == len(rows)
                # Only the last script advances, but each notices if Redis lost the one before.
                positions = (
                    self._positions if is_last else dict.fromkeys(self._positions, Position(0))
                )
                while not await self._write_users(
                    shard, rows[part[0] : part[-1]], part - part[0], positions
                ):
                    pass
            self._generation.global_centroids.expire_shard(shard)

    async def _write_users(
        self, shard: int, rows: Ints, bounds: Ints, positions: Mapping[int, Position]
    ) -> bool:
        generation, redis, now_ms = self._generation, self._store.redis, get_now_ms()
        transaction = Transaction(self._store, shard)
        digests = [self._digests[user] for user in self._owners[rows[bounds[:-1]]].tolist()]
        keys = [transaction.keys.profile_prefix + digest for digest in digests]
        values = await redis.get_values([*keys, *(key + FILTER for key in keys)])
        heads = [value or EMPTY_HEAD for value in values[: len(keys)]]
        filters = [value or b"" for value in values[len(keys) :]]
        tracks = await generation.catalog.get_tracks(
            self._events.tracks[rows], self._version, strict=True
        )
        resolved = ResolvedEvents.from_rows(
            self._events, rows, tracks, self._metadata.received_ms[rows]
        )
        update = ProfileUpdate(generation.spec, resolved, bounds, heads, filters)
        required = update.list_required_profiles()
        parts = await redis.get_values(
            [keys[i] + part for i in required for part in (BODY, IDENTITIES)]
        )
        profiles = {
            i: StoredProfile(heads[i], body or b"", filters[i], identities or b"")
            for i, body, identities in zip(required, parts[::2], parts[1::2], strict=True)
        }
        compaction = update.apply_events(profiles, now_ms)
        compacted = await generation.compact_profiles(compaction, self._version, now_ms)
        if (is_ambiguous := update.outcomes == AMBIGUOUS).any():
            await self._reject_rows(rows[is_ambiguous])

        changed = [
            i for i, head in enumerate(update.heads) if head != heads[i] and i not in compacted
        ]
        transaction.replace_heads(
            *([column[i] for i in changed] for column in (keys, heads, update.heads))
        )
        for i, profile in compacted.items():
            transaction.replace_profile(digests[i], profiles[i], profile)
        scheduled = [*compacted, *(i for i in changed if not has_events(heads[i]))]
        new_heads = {digests[i]: update.heads[i] for i in scheduled if has_events(update.heads[i])}
        transaction.schedule_maintenance(new_heads, generation.policy.identity_ms, now_ms)
        transaction.update_global_sums(self._events.conditions)
        transaction.catalog_version = self._version.decode()
        transaction.minimums = {
            get_checkpoint_field(self._store, Topic.ERASURES, partition): offset
            for partition, offset in generation.follower.erasure_offsets.items()
        }
        self._checkpoints.stage_positions(transaction, positions)
        if not await transaction.execute():
            return False
        self._checkpoints.record_transaction(transaction)
        self.outcomes[rows], self._is_pending[rows] = update.outcomes, False
        self.lacks_features[rows] = np.isnan(resolved.features[:, :1]).any(axis=1)
        return True


def _find_run_starts(values: Ints) -> Ints:
    return np.flatnonzero(np.concatenate(([True], values[1:] != values[:-1])))
