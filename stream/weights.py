"""Published weights. They live in Kafka alone, so no loss of Redis affects them.

The topic `weights` holds the stack of versions, whose first is in use. `weights-data` holds each
version in chunks. An empty stack means the shipped weights. A rolled-back version leaves the stack
but stays published, because a surface or an experiment arm may pin it.
"""

from collections.abc import Container, Sequence
from typing import Any

from pydantic import BaseModel, TypeAdapter

from daypart.schemas.epoch import get_now_ms
from daypart.schemas.errors import DaypartError
from daypart.stream.errors import ServiceError
from daypart.stream.kafka.protocols import Broker, Topic

KEPT_VERSIONS = 10
MAX_BYTES = 256 << 20
_CHUNK_BYTES = 512 << 10
_CHUNKS_PER_SEND = 32


class WeightsEntry(BaseModel):
    version: str
    published_ms: int
    chunk_count: int
    ranges: dict[int, tuple[int, int]]  # the offsets in `weights-data` that hold its chunks
    details: dict[str, Any] = {}
    is_rolled_back: bool = False

    def list_chunk_keys(self) -> list[bytes]:
        return [f"{self.version}:{self.published_ms}:{i}".encode() for i in range(self.chunk_count)]


_ENTRIES = TypeAdapter(list[WeightsEntry])


class WeightsRegistry:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._log_range: object = None
        self._entries: list[WeightsEntry] = []

    async def read_entries(self) -> list[WeightsEntry]:
        """Return every version that can be pinned: the stack, then the rolled-back ones."""
        if (log_range := await self._broker.describe_log(Topic.WEIGHTS)) != self._log_range:
            latest = None
            async for batch in self._broker.scan_topic(Topic.WEIGHTS):
                latest = batch.values[-1]
            self._entries, self._log_range = _ENTRIES.validate_json(latest or b"[]"), log_range
        return self._entries

    async def read_stack(self) -> list[WeightsEntry]:
        """Return the version in use, then those that rolling back would reach."""
        return [entry for entry in await self.read_entries() if not entry.is_rolled_back]

    async def download_weights(self, entry: WeightsEntry) -> bytes:
        chunks: dict[bytes | None, bytes | None] = {}
        async for batch in self._broker.scan_topic(
            Topic.WEIGHTS_DATA, _CHUNKS_PER_SEND, entry.ranges
        ):
            chunks |= zip(batch.keys, batch.values, strict=True)
        parts = [chunk for key in entry.list_chunk_keys() if (chunk := chunks.get(key))]
        if len(parts) < entry.chunk_count:
            raise ServiceError(
                f"Kafka lacks part of the weights {entry.version}; publish them again"
            )
        return b"".join(parts)

    async def publish_weights(
        self,
        version: str,
        blob: bytes,
        details: dict[str, Any] | None = None,
        pinned_versions: Container[str] = (),
    ) -> None:
        """Make `blob` the weights in use. Publishing the same version again changes nothing."""
        stack = await self.read_stack()
        if not stack or stack[0].version != version:
            entry = await self.upload_weights(version, blob, details)
            await self.write_stack([entry, *await self.read_stack()], pinned_versions)

    async def roll_back_weights(
        self, version: str | None = None, pinned_versions: Container[str] = ()
    ) -> None:
        """Go back to `version`, by default the previous one. A resent message changes nothing."""
        stack = await self.read_stack()
        versions = [entry.version for entry in stack]
        if version is not None and version not in versions:
            if any(entry.version == version for entry in await self.read_entries()):
                raise DaypartError(f"the weights {version!r} were rolled back; publish them again")
            published = ", ".join(versions) or "none"
            raise DaypartError(f"the weights {version!r} are not among the published: {published}")
        if not stack:
            raise DaypartError("there is nothing to roll back: the shipped weights are in use")
        await self.write_stack(
            stack[1 if version is None else versions.index(version) :], pinned_versions
        )

    async def upload_weights(
        self, version: str, blob: bytes, details: dict[str, Any] | None = None
    ) -> WeightsEntry:
        """Store `blob`, and return the entry that `write_stack` takes."""
        if len(blob) > MAX_BYTES:
            raise DaypartError(f"the weights are over the limit of {MAX_BYTES >> 20} MiB")
        starts = (await self._broker.describe_log(Topic.WEIGHTS_DATA)).ends
        entry = WeightsEntry(
            version=version,
            published_ms=get_now_ms(),
            chunk_count=-(-len(blob) // _CHUNK_BYTES),
            ranges={},
            details=details or {},
        )
        keys = entry.list_chunk_keys()
        for first in range(0, len(keys), _CHUNKS_PER_SEND):
            indices = range(first, min(first + _CHUNKS_PER_SEND, len(keys)))
            messages = [(keys[i], blob[i * _CHUNK_BYTES : (i + 1) * _CHUNK_BYTES]) for i in indices]
            if await self._broker.send_messages(Topic.WEIGHTS_DATA, messages):
                raise DaypartError(f"the topic {Topic.WEIGHTS_DATA} must allow messages of 1 MB")
        ends = (await self._broker.describe_log(Topic.WEIGHTS_DATA)).ends
        return entry.model_copy(update={"ranges": {p: (starts[p], ends[p]) for p in starts}})

    async def write_stack(
        self, stack: Sequence[WeightsEntry], pinned_versions: Container[str] = ()
    ) -> None:
        """Replace the stack. The versions that leave it become rolled back.

        Of each kind, only the latest `KEPT_VERSIONS` and the `pinned_versions` are kept.
        """
        previous, versions = await self.read_entries(), {entry.version for entry in stack}
        rolled_back = [
            entry.model_copy(update={"is_rolled_back": True})
            for entry in previous
            if entry.version not in versions
        ]
        entries = [
            entry
            for group in (stack, rolled_back)
            for index, entry in enumerate(group)
            if index < KEPT_VERSIONS or entry.version in pinned_versions
        ]
        await self._broker.send_messages(Topic.WEIGHTS, [(b"stack", _ENTRIES.dump_json(entries))])
        unused_keys = {key for entry in (*previous, *stack) for key in entry.list_chunk_keys()}
        unused_keys -= {key for entry in entries for key in entry.list_chunk_keys()}
        await self._broker.send_messages(Topic.WEIGHTS_DATA, [(key, None) for key in unused_keys])
