"""Consuming a topic of events from where Redis's checkpoints say, whatever the group committed."""

import time
from collections.abc import Callable
from contextlib import suppress

from daypart.stream.errors import OutageError
from daypart.stream.generation import Generation
from daypart.stream.kafka.protocols import Batch, Commit
from daypart.stream.store.checkpoints import Checkpoints, Position, compute_positions
from daypart.stream.store.transaction import StaleCheckpointError

_POLL_SECONDS = 0.5
_MAX_BATCH_SIZE = 250_000  # in a backlog; a batch reads and writes each of its users once
_SHARDS_PER_SECOND = 320  # how often every shard's checkpoints are advanced: 0.2 s for 64 shards


class EventReader:
    """A `Reader` that commits an offset once every shard has reached it, and never goes back.

    So a shard that is behind a commit has lost data, and every worker can tell.
    """

    def __init__(
        self, get_generation: Callable[[], Generation], topic: str, group: str, *, commits: bool
    ) -> None:
        self._get_generation, self._topic, self._group = get_generation, topic, group
        self._commits = commits
        self.generation = get_generation()
        batch_size = min(_MAX_BATCH_SIZE, 8_000_000 // (self.generation.spec.features.width + 1))
        self.source = self.generation.broker.create_source(topic, group, batch_size)
        self.checkpoints = Checkpoints(self.generation.store, topic, "", ())
        self._positions: dict[int, Position] = {}
        self._committed: dict[int, int] = {}
        self._save_time, self._is_saved = 0.0, True

    async def fetch_batch(self) -> Batch | None:
        source = self.source
        source.is_stale |= self._get_generation() is not self.generation
        interval = max(len(self.generation.store.shards) / _SHARDS_PER_SECOND, 0.05)
        try:
            if time.monotonic() - self._save_time > (4 * interval if self._is_saved else interval):
                await self._save_checkpoints()
            batch = await source.poll_batch(_POLL_SECONDS if self._is_saved else interval / 2)
            if batch is None:
                moved = source.get_idle_offsets()
                self._advance_positions(
                    {p: self._positions[p]._replace(offset=moved[p]) for p in moved}
                )
            else:
                source.is_stale = True  # if the check fails, the batch is fetched again
                source.is_stale = not await self._is_contiguous(batch)
            if source.is_stale and source.is_joined:
                await self._seek_to_checkpoints()
                return None
        except StaleCheckpointError:
            source.is_stale = True
            return None
        return batch

    def list_new_errors(self, batch: Batch, errors: dict[int, str]) -> dict[int, str]:
        """Leave out the messages that were rejected before a recovery read them again."""
        return {
            row: reason
            for row, reason in errors.items()
            if self._commits and batch.offsets[row] >= self._committed[batch.partitions[row]]
        }

    def complete_batch(self, batch: Batch) -> None:
        self._advance_positions(compute_positions(batch))

    async def save_offsets(self) -> None:
        with suppress(StaleCheckpointError):
            await self._save_checkpoints()

    def _advance_positions(self, positions: dict[int, Position]) -> None:
        self._positions |= positions
        self.source.offsets |= {
            partition: position.offset for partition, position in positions.items()
        }
        self._is_saved &= not positions

    async def _save_checkpoints(self) -> None:
        self._save_time = time.monotonic()
        if self.source.is_stale:
            return
        await (
            self.checkpoints.verify()
            if self._is_saved
            else self.checkpoints.advance_shards(self._positions)
        )
        offsets = {
            p: at.offset for p, at in self._positions.items() if at.offset >= self._committed[p]
        }
        if self._commits and not self._is_saved:
            label = self.checkpoints.topic_id, str(self.generation.store.schema.generation)
            self.source.commit_offsets({p: Commit(offset, *label) for p, offset in offsets.items()})
            self._committed |= offsets
        self._is_saved = True

    async def _is_contiguous(self, batch: Batch) -> bool:
        """Return whether `batch` follows the last, but for gaps of compaction and transactions."""
        firsts = {p: batch.offsets[row] for p, row in batch.find_first_rows().items()}
        expected = {p: self._positions[p].offset for p in firsts}
        if firsts == expected:
            return True
        starts = (await self.generation.broker.describe_log(self._topic)).starts
        return all(starts[p] <= expected[p] <= firsts[p] for p in firsts)

    async def _seek_to_checkpoints(self) -> None:
        generation = self._get_generation()
        broker, partitions = generation.broker, list(self.source.offsets)
        if not generation.store.schema.generation:
            raise OutageError("Redis has not responded yet")
        await generation.follower.sync_topics()
        await generation.refresh_policy()
        topic_id = (await broker.describe_log(self._topic)).topic_id
        commits = await broker.get_commits(self._topic, self._group) if self._commits else {}
        checkpoints = Checkpoints(generation.store, self._topic, topic_id, partitions)
        await checkpoints.load()
        log_range = await broker.describe_log(self._topic)  # after the checkpoints, so never older
        truncated = await checkpoints.reset_truncated(broker, log_range)
        committed = {
            p: commit.offset
            for p, commit in commits.items()
            if commit.topic_id == topic_id
            and p not in truncated
            and commit.offset <= log_range.ends[p]
        }
        await checkpoints.record_losses(log_range.starts, committed)
        # From the commit if that is earlier, since dead letters may be missing after it.
        offsets = {
            p: max(min(offset, committed.get(p, offset)), log_range.starts[p])
            for p, offset in checkpoints.get_min_offsets().items()
        }
        await self.source.seek_offsets(offsets)
        self.generation, self.checkpoints = generation, checkpoints
        self._positions = {p: Position(offset) for p, offset in offsets.items()}
        self._committed, self._is_saved = dict.fromkeys(offsets, 0) | committed, False
