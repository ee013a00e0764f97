"""Reading the retained events, served lists and catalogue, without erased users' messages."""

from collections.abc import AsyncIterator, Callable, Mapping
from math import inf
from typing import Any, Self

from daypart.ranking.context import to_epoch_ms
from daypart.schemas.messages import CATALOG_TRACK, EVENT, CatalogTrack, ListeningEvent
from daypart.schemas.served import SERVED_LIST, ServedList
from daypart.schemas.settings import Settings
from daypart.stream.admin.erased_messages import ErasedMessageFilter
from daypart.stream.kafka.decoding import BatchDecoder, ValidationErrors, create_decoders
from daypart.stream.kafka.protocols import Batch, Broker, Topic
from daypart.stream.store.keys import hash_user_id

type TrackChange = tuple[str, CatalogTrack | None]  # None deletes the track

_BATCH_SIZE = 10_000
_SERVED_BATCH_SIZE = 500  # a list holds a dict for each candidate


class RetainedMessages:
    """Scans topics without joining a group. It counts the invalid and erased messages it skips."""

    def __init__(self, broker: Broker, settings: Settings, cutoffs: Mapping[bytes, int]) -> None:
        self._broker, self._settings, self._cutoffs = broker, settings, cutoffs
        self.invalid_count = self.erased_count = 0

    @classmethod
    async def load(cls, broker: Broker, settings: Settings) -> Self:
        """Read the erasures, and return a reader that applies them."""
        return cls(broker, settings, (await ErasedMessageFilter.load(broker, settings)).cutoffs)

    async def scan_events(self) -> AsyncIterator[list[ListeningEvent]]:
        """Yield the events of every source, duplicates included."""

        def get_origin(event: ListeningEvent) -> tuple[str, float]:
            return event["user_id"], to_epoch_ms(event["timestamp"])

        for decoder in create_decoders(self._settings, "events", EVENT):
            async for events in self._scan_unerased(decoder, _BATCH_SIZE, get_origin):
                yield events

    def scan_served_lists(self) -> AsyncIterator[list[ServedList]]:
        """Yield the served log."""
        decoder = BatchDecoder(Topic.SERVED, SERVED_LIST, None, self._settings)
        return self._scan_unerased(
            decoder, _SERVED_BATCH_SIZE, lambda served: (served["request"]["user_id"], inf)
        )

    async def scan_track_changes(self) -> AsyncIterator[list[TrackChange]]:
        """Yield the catalogue's updates and deletions. A track's last change is its state."""
        for decoder in create_decoders(self._settings, "catalog", CATALOG_TRACK):
            async for batch in self._broker.scan_topic(decoder.topic, _BATCH_SIZE):
                changes: dict[int, TrackChange] = {
                    row: (key.decode(errors="replace"), None)
                    for row, key in enumerate(batch.keys)
                    if key and batch.values[row] is None
                }
                rows = [row for row in range(len(batch.keys)) if row not in changes]
                tracks = await self._decode_rows(decoder, batch, rows)
                changes |= {row: (track["track_id"], track) for row, track in tracks.items()}
                yield [changes[row] for row in sorted(changes)]

    async def _scan_unerased[Message](
        self,
        decoder: BatchDecoder[Message],
        batch_size: int,
        get_origin: Callable[[Message], tuple[str, float]],
    ) -> AsyncIterator[list[Message]]:
        """`get_origin` returns a message's user ID, and its own time in epoch milliseconds."""
        async for batch in self._broker.scan_topic(decoder.topic, batch_size):
            messages = await self._decode_rows(decoder, batch, list(range(len(batch.keys))))
            for row in list(messages) if self._cutoffs else ():
                user_id, time_ms = get_origin(messages[row])
                cutoff_ms = self._cutoffs.get(hash_user_id(user_id), -inf)
                if min(time_ms, batch.timestamps[row]) <= cutoff_ms:
                    del messages[row]
                    self.erased_count += 1
            yield list(messages.values())

    async def _decode_rows(
        self, decoder: BatchDecoder[Any], batch: Batch, rows: list[int]
    ) -> dict[int, Any]:
        await decoder.fetch_schemas(batch)
        messages, valid_rows = decoder.decode_rows(batch, rows, errors := ValidationErrors())
        self.invalid_count += len(errors)
        return dict(zip(valid_rows, messages, strict=True))
