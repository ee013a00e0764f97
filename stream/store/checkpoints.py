"""How far each shard has applied a topic. The checkpoints are written with the data.

Every write requires the checkpoints that its writer saw last. So after a fail-over, a restore or a
flush, the next write fails, and the writer continues from what Redis really holds.
"""

import logging
import secrets
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

import numpy as np
from xxhash import xxh3_64_hexdigest

from daypart.stream.kafka.protocols import Batch, Broker, LogRange, resolve_topic_name
from daypart.stream.store.store import Store
from daypart.stream.store.transaction import StaleCheckpointError, Transaction, execute_transactions

log = logging.getLogger(__name__)
MISSING = -1
LOST_PREFIX = "lost:"
HELD_PREFIX = "held:"  # what a shard holds of an origin; see `recovery/watermarks.py`


class Position(NamedTuple):
    """The next offset to apply, and the last message applied, by which a truncation shows."""

    offset: int
    anchor_offset: int = MISSING
    anchor_checksum: str = "-"

    @classmethod
    def after_row(cls, batch: Batch, row: int) -> Self:
        checksum = xxh3_64_hexdigest(batch.values[row] or b"", seed=max(batch.timestamps[row], 0))
        return cls(batch.offsets[row] + 1, batch.offsets[row], checksum)


def compute_positions(batch: Batch) -> dict[int, Position]:
    """Return the position after `batch` in each of its partitions."""
    return {p: Position.after_row(batch, row) for p, row in batch.find_last_rows().items()}


def get_checkpoint_field(store: Store, topic: str, partition: int) -> str:
    return f"offset:{resolve_topic_name(store.settings.prefix, topic)}:{partition}"


def get_log_origin(field: str, topic_id: str, kind: str = "log") -> str:
    """Name a watermark of the partition whose checkpoint is `field`, in the log `topic_id`."""
    _, topic, partition = field.split(":")
    return f"{kind}:{topic}:{topic_id}:{partition}"


def parse_checkpoint(value: str, topic_id: str) -> Position:
    """Return the position in `value`, with the offset MISSING if it is not one of `topic_id`."""
    offset, anchor_offset, anchor_checksum, value_topic_id, _ = value.split() or [""] * 5
    if value_topic_id != topic_id:
        return Position(MISSING)
    return Position(int(offset), int(anchor_offset), anchor_checksum)


class Checkpoints:
    """A writer's copy of every shard's checkpoints in some `partitions` of `topic`."""

    def __init__(self, store: Store, topic: str, topic_id: str, partitions: Iterable[int]) -> None:
        self._store, self.topic, self.topic_id = store, topic, topic_id
        self._fields = {p: get_checkpoint_field(store, topic, p) for p in partitions}
        self._values: list[dict[int, str]] = [dict.fromkeys(self._fields, "") for _ in store.shards]
        shape = len(store.shards), max(self._fields, default=0) + 1
        self.offsets = np.full(shape, MISSING)  # [shards, partitions]

    async def load(self) -> None:
        for shard, values in enumerate(await self._read_values()):
            self._record_values(shard, values)

    async def verify(self) -> None:
        """Raise `StaleCheckpointError` if Redis no longer has the checkpoints last seen."""
        if await self._read_values() != self._values:
            raise StaleCheckpointError

    def get_min_offsets(self) -> dict[int, int]:
        """Return, for each partition, the offset that every shard has reached, or MISSING."""
        minimums = self.offsets.min(axis=0).tolist()
        return {partition: minimums[partition] for partition in self._fields}

    def stage_positions(
        self, transaction: Transaction, positions: Mapping[int, Position], *, force: bool = False
    ) -> None:
        """Make `transaction` require the checkpoints in `positions`, and advance them.

        A checkpoint that is already further only gets a new nonce, unless `force` is set.
        """
        shard, nonce = transaction.shard, secrets.token_hex(4)
        for partition, position in positions.items():
            field, value = self._fields[partition], self._values[shard][partition]
            transaction.expected[field] = value
            if force or position.offset > self.offsets[shard, partition]:
                if value and self.offsets[shard, partition] == MISSING:  # of a deleted topic
                    offset, _, _, deleted_id, _ = value.split()
                    _stage_holding(transaction, get_log_origin(field, deleted_id), int(offset))
                value = " ".join(map(str, (*position, self.topic_id, "")))
            if value:
                transaction.state[field] = f"{value.rpartition(' ')[0]} {nonce}"

    def record_transaction(self, transaction: Transaction) -> None:
        """Note that a `transaction` from `stage_positions` has been applied."""
        state = transaction.state
        values = {p: state[field] for p, field in self._fields.items() if field in state}
        self._record_values(transaction.shard, values)

    async def execute_staged(self, transactions: list[Transaction]) -> None:
        await execute_transactions(transactions)
        for transaction in transactions:
            self.record_transaction(transaction)

    async def advance_shards(self, positions: Mapping[int, Position]) -> None:
        """Move every shard to `positions`. All that lies before them must have been applied."""
        transactions = []
        for shard, offsets in enumerate(self.offsets.tolist()):
            if moved := {p: new for p, new in positions.items() if new.offset > offsets[p]}:
                transactions.append(Transaction(self._store, shard, ignores_memory_limit=True))
                self.stage_positions(transactions[-1], moved)
        await self.execute_staged(transactions)

    async def reset_truncated(self, broker: Broker, log_range: LogRange) -> set[int]:
        """Restart the partitions whose end Kafka has lost, and return them.

        Their offsets now name other messages, so only identities can tell what is new.
        """
        latest = {
            p: parse_checkpoint(self._values[self.offsets[:, p].argmax()][p], self.topic_id)
            for p in self._fields
        }
        truncated = {p for p, position in latest.items() if position.offset > log_range.ends[p]}
        anchors = {p: (at, at + 1) for p, (_, at, _) in latest.items() if at >= log_range.starts[p]}
        async for batch in broker.scan_topic(self.topic, 1, anchors):
            for p, position in compute_positions(batch).items():
                if position.anchor_checksum != latest[p].anchor_checksum:
                    truncated.add(p)
        if truncated:
            log.warning(
                "Kafka has lost the end of %s%s; reading it again", self.topic, sorted(truncated)
            )
            await self._rewind_shards({p: Position(log_range.starts[p]) for p in truncated})
        return truncated

    async def record_losses(self, starts: Mapping[int, int], consumed: Iterable[int]) -> None:
        """Move the shards that are behind the log's `starts`, and count the offsets they lack.

        A missing checkpoint is a loss in the `consumed` partitions. In the others, the watermark
        of the start tells whether an earlier Redis had read more.
        """
        transactions, consumed = [], set(consumed)
        for shard, offsets in enumerate(self.offsets.tolist()):
            if behind := {p: Position(starts[p]) for p in self._fields if offsets[p] < starts[p]}:
                transactions.append(transaction := Transaction(self._store, shard))
                self.stage_positions(transaction, behind)
                for p in behind:
                    if offsets[p] == MISSING and p not in consumed:
                        origin = get_log_origin(self._fields[p], self.topic_id, "start")
                        _stage_holding(transaction, origin, -starts[p])
                    elif count := starts[p] - max(offsets[p], 0):
                        field = LOST_PREFIX + self._fields[p]
                        transaction.add_command("HINCRBY", transaction.keys.state, [field, count])
        await self.execute_staged(transactions)

    async def _rewind_shards(self, positions: Mapping[int, Position]) -> None:
        transactions = []
        for shard, offsets in enumerate(self.offsets.tolist()):
            transaction = Transaction(self._store, shard, ignores_memory_limit=True)
            self.stage_positions(transaction, positions, force=True)
            for p in positions:
                origin = get_log_origin(self._fields[p], self.topic_id, "truncated")
                _stage_holding(transaction, origin, max(offsets[p], 0))
            transactions.append(transaction)
        await self.execute_staged(transactions)

    async def _read_values(self) -> list[dict[int, str]]:
        if not self._fields:
            return self._values
        commands = (("HMGET", keys.state, *self._fields.values()) for keys in self._store.shards)
        return [
            {p: (value or b"").decode() for p, value in zip(self._fields, reply, strict=True)}
            for reply in await self._store.redis.execute_pipeline(commands)
        ]

    def _record_values(self, shard: int, values: Mapping[int, str]) -> None:
        self._values[shard] |= values
        for partition, value in values.items():
            self.offsets[shard, partition] = parse_checkpoint(value, self.topic_id).offset


def _stage_holding(transaction: Transaction, origin: str, increment: int) -> None:
    transaction.add_command("HINCRBY", transaction.keys.state, [HELD_PREFIX + origin, increment])
