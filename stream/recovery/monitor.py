"""Finding the shards that are behind Kafka, so that nothing is served from them."""

import logging
import time
from collections.abc import Sequence

from daypart.stream.errors import OutageError
from daypart.stream.kafka.decoding import list_topics
from daypart.stream.kafka.protocols import Broker, Topic
from daypart.stream.recovery.losses import count_recorded_losses
from daypart.stream.store.checkpoints import get_checkpoint_field, parse_checkpoint
from daypart.stream.store.layout import Layout
from daypart.stream.store.store import Store

log = logging.getLogger(__name__)
type _Targets = dict[str, tuple[str, int]]  # by checkpoint field: a topic's ID, and an offset


class RecoveryMonitor:
    """Compares each shard's checkpoints with what Kafka says that it once held.

    An offset is committed only after every shard has reached it, so a shard that is behind a commit
    has lost writes. Between checks, a revision that goes back shows the same at once.
    """

    def __init__(self, store: Store, broker: Broker) -> None:
        self._store, self._broker = store, broker
        self.recovering = set(range(len(store.shards)))  # until the first check proves otherwise
        self.lost_offsets = 0  # the events that neither Redis nor Kafka has any more
        self.shortfall_count = 0  # the part of them that only the watermarks show
        self.states: list[dict[str, str]] = []
        self.revisions = [0] * len(store.shards)
        self._event_targets: _Targets = {}
        self._erasure_targets: _Targets = {}
        self._catalog_targets: _Targets = {}
        # A shard that lost writes may have been past the commits, so it must reach the log's ends.
        self._rolled_back: set[int] = set()
        self._end_targets: _Targets = {}
        self._targets_time, self._suspicion_time = 0.0, time.monotonic()

    def check_revision(self, shard: int, revision: bytes | None, floor: int) -> bool:
        """Return whether `shard` may be served. `floor` is `revisions[shard]` before the read."""
        if revision is None or int(revision) < floor:
            self.recovering.add(shard)
            if floor:
                self._rolled_back.add(shard)
            self._suspicion_time = time.monotonic()
            self.revisions[shard] = int(revision or 0)
        elif self.revisions[shard] >= floor:
            self.revisions[shard] = max(self.revisions[shard], int(revision))
        return shard not in self.recovering

    async def refresh_targets(self) -> None:
        """Ask Kafka which offsets the shards must have reached."""
        start_time, settings = time.monotonic(), self._store.settings
        schema = self._store.schema
        previous = schema.previous if isinstance(schema, Layout) else None
        # Just after a rebuild, the commits are still those of the generation that it replaced.
        replaced = str(previous.generation) if previous else None
        targets: _Targets = {}
        for topic, _ in list_topics(settings, "events"):
            commits = await self._broker.get_commits(topic, settings.get_group_name("profiles"))
            for partition, (offset, topic_id, generation) in commits.items():
                if generation != replaced and topic_id and offset:
                    targets[get_checkpoint_field(self._store, topic, partition)] = topic_id, offset
        is_suspect = self._suspicion_time > self._targets_time
        if self._rolled_back:
            ends = await self._read_ends([topic for topic, _ in list_topics(settings, "events")])
            if not is_suspect:  # keep the earlier ends, unless Kafka has lost them since
                ends = {
                    field: min(end, self._end_targets[field])
                    for field, end in ends.items()
                    if field in self._end_targets and self._end_targets[field][0] == end[0]
                }
            self._end_targets = {field: end for field, end in ends.items() if end[1]}
        if is_suspect:
            self._erasure_targets = await self._read_ends([Topic.ERASURES])
            self._catalog_targets = await self._read_ends(
                [t for t, _ in list_topics(settings, "catalog")]
            )
        self._event_targets, self._targets_time = targets, start_time

    async def check_shards(self) -> None:
        """Update `recovering`, `lost_offsets` and `states`."""
        targets_time, floors = self._targets_time, list(self.revisions)
        targets, catalog_targets = (
            self._event_targets | self._erasure_targets,
            self._catalog_targets,
        )
        try:
            states = self.states = await self._store.read_states()
            revisions = await self._store.redis.get_values(
                [keys.revision for keys in self._store.shards]
            )
        except OutageError:  # Redis may return without an erasure that no revision has shown yet
            self._suspicion_time = time.monotonic()
            raise
        for shard, (revision, floor) in enumerate(zip(revisions, floors, strict=True)):
            if revision is not None or shard not in self.recovering or floor:
                self.check_revision(shard, revision, floor)
        behind = {shard for shard, state in enumerate(states) if _is_behind(state, targets)}
        behind |= {n for n in self._rolled_back if _is_behind(states[n], self._end_targets)}
        if any(_is_behind(state, catalog_targets) for state in states):
            behind = set(range(len(states)))  # every list has tracks in every shard
        if new_shards := behind - self.recovering:
            log.warning("Redis has lost data in %d shards; catching up from Kafka", len(new_shards))
            self._suspicion_time = time.monotonic()
        is_verified = targets_time > self._suspicion_time
        self.recovering = behind if is_verified else behind | self.recovering
        self._rolled_back &= self.recovering
        self.lost_offsets = count_recorded_losses(states).total() + self.shortfall_count

    async def _read_ends(self, topics: Sequence[str]) -> _Targets:
        targets: _Targets = {}
        for topic in topics:
            topic_id, _, ends = await self._broker.describe_log(topic)
            targets |= {
                get_checkpoint_field(self._store, topic, p): (topic_id, ends[p]) for p in ends
            }
        return targets


def _is_behind(state: dict[str, str], targets: _Targets) -> bool:
    # A checkpoint in another creation of the topic says nothing about the target.
    return any(
        field not in state or 0 <= parse_checkpoint(state[field], topic_id).offset < offset
        for field, (topic_id, offset) in targets.items()
    )
