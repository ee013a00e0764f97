"""Consuming a topic of requests."""

import asyncio
import time
from contextlib import suppress

from daypart.stream.errors import ServiceError
from daypart.stream.kafka.protocols import Batch, Broker, Commit
from daypart.stream.store.connection import Connection

_BATCH_SIZE = 1_024
_POLL_SECONDS = 0.5  # each expired poll takes the GIL from HTTP requests
_MIRROR_TIMEOUT_SECONDS = 0.5


class RequestReader:
    """A `Reader` whose offsets are mirrored in Redis, because Kafka's expire in an idle group."""

    def __init__(
        self, broker: Broker, redis: Connection, topic: str, group: str, prefix: str
    ) -> None:
        self._broker, self._redis, self._topic, self._group = broker, redis, topic, group
        self._mirror_key = f"{prefix}:offsets:{group}:{topic}"
        self.source = broker.create_source(topic, group, _BATCH_SIZE, with_headers=True)
        self._topic_id, self._mirrored = "", dict[int, int]()
        self._mirror_time, self._mirror_task = 0.0, asyncio.create_task(asyncio.sleep(0))

    async def fetch_batch(self) -> Batch | None:
        if time.monotonic() - self._mirror_time > 1 and self._mirror_task.done():
            self._mirror_time = time.monotonic()
            self._mirror_task = asyncio.create_task(self.save_offsets())
        batch = await self.source.poll_batch(_POLL_SECONDS)
        if self.source.is_stale and self.source.is_joined:
            await self._seek_to_start()
        elif batch is None:
            self._commit_offsets(self.source.get_idle_offsets())
        return batch

    def list_new_errors(self, batch: Batch, errors: dict[int, str]) -> dict[int, str]:
        return errors

    def complete_batch(self, batch: Batch) -> None:
        self._commit_offsets(
            {p: batch.offsets[row] + 1 for p, row in batch.find_last_rows().items()}
        )

    async def save_offsets(self) -> None:
        if not self.source.is_stale and (offsets := dict(self.source.offsets)) != self._mirrored:
            fields = [item for p, at in offsets.items() for item in (p, f"{self._topic_id} {at}")]
            with suppress(ServiceError):
                if fields:
                    await self._redis.execute_command(
                        "HSET", self._mirror_key, *fields, timeout_seconds=_MIRROR_TIMEOUT_SECONDS
                    )
                self._mirrored = offsets

    def _commit_offsets(self, offsets: dict[int, int]) -> None:
        if offsets:
            self.source.offsets |= offsets
            self.source.commit_offsets(
                {p: Commit(at, self._topic_id, "") for p, at in offsets.items()}
            )

    async def _seek_to_start(self) -> None:
        topic_id, starts, _ = await self._broker.describe_log(self._topic)
        commits = await self._broker.get_commits(self._topic, self._group)
        if self.source.offsets.keys() - commits.keys():
            commits = await self._read_mirror() | commits
        # A commit without a topic ID is an operator's.
        starts |= {
            p: commit.offset for p, commit in commits.items() if commit.topic_id in {"", topic_id}
        }
        offsets = {p: max(offset, starts[p]) for p, offset in self.source.offsets.items()}
        await self.source.seek_offsets(offsets)
        self._topic_id = topic_id
        self._commit_offsets(offsets)

    async def _read_mirror(self) -> dict[int, Commit]:
        try:
            fields = await self._redis.execute_command(
                "HGETALL", self._mirror_key, timeout_seconds=_MIRROR_TIMEOUT_SECONDS
            )
        except ServiceError:  # a repeated response is better than none
            return {}
        values = {int(partition): value.decode().split() for partition, value in fields.items()}
        return {p: Commit(int(offset), topic_id, "") for p, (topic_id, offset) in values.items()}
