"""High watermarks: the most that Redis has ever held of each origin of events.

Redis can't know what it has lost, and Kafka drops the commits of a deleted topic or an idle group.
So the watermarks are kept in a compacted topic. A shard's `state` says what it holds of each:

    log:<topic>:<topic ID>:<partition>        the offset reached
    truncated:<topic>:<topic ID>:<partition>  the offsets reached before Kafka lost the log's end
    start:<topic>:<topic ID>:<partition>      minus the first offset read, so that higher is more
    archive:<generation>                      the events that a rebuild added from a file
    migration:1                               the events of format 1 that no offset accounts for
"""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress

import orjson
from pydantic import TypeAdapter, ValidationError

from daypart.schemas.settings import Settings
from daypart.stream.kafka.decoding import list_topics
from daypart.stream.kafka.protocols import Broker, Topic, resolve_topic_name
from daypart.stream.kafka.topics import WATERMARK_KEY_PREFIX
from daypart.stream.store.checkpoints import HELD_PREFIX, get_log_origin
from daypart.stream.store.store import Store
from daypart.stream.store.transaction import Transaction, execute_transactions

_TOPIC = Topic.RESENT  # Daypart's compacted topic of offsets
_MESSAGE = TypeAdapter(dict[str, int])


class Watermarks:
    """`values` merges what Kafka has recorded with what this process has seen in Redis."""

    def __init__(self, broker: Broker, settings: Settings) -> None:
        self._broker = broker
        topics = list_topics(settings, "events")
        self._topic_names = {resolve_topic_name(settings.prefix, topic) for topic, _ in topics}
        self.values: dict[str, int] = {}  # by origin; replaced on a change, so it is a snapshot
        self._published: dict[str, int] = {}
        self._published_ms = 0
        self._topic_id, self._offsets = "", dict[int, int]()

    @property
    def has_new_origin(self) -> bool:
        """Whether Kafka lacks more than the latest offsets of logs that it knows."""
        return any(
            not (origin.startswith("log:") and origin in self._published)
            for origin in self._list_unpublished()
        )

    def observe_states(self, states: Sequence[Mapping[str, str]]) -> None:
        """Raise `values` to what every shard holds, according to its entry of `states`."""
        shards = list(map(parse_holdings, states))
        common = {
            origin: min(holdings[origin] for holdings in shards)
            for origin in (set.intersection(*map(set, shards)) if shards else ())
            if origin.count(":") == 1 or origin.split(":")[1] in self._topic_names
        }
        self.values = _merge_maxima(self.values, common)

    async def read_topic(self) -> None:
        """Raise `values` to the watermarks that were published since the last call."""
        topic_id, starts, ends = await self._broker.describe_log(_TOPIC)
        if topic_id != self._topic_id or any(ends[p] < at for p, at in self._offsets.items()):
            self._topic_id, self._offsets, self._published = topic_id, {}, {}
        ranges = {p: (self._offsets.get(p, starts[p]), ends[p]) for p in ends}
        async for batch in self._broker.scan_topic(_TOPIC, 2_000, ranges):
            for key, value, time_ms in zip(batch.keys, batch.values, batch.timestamps, strict=True):
                if key and value and key.startswith(WATERMARK_KEY_PREFIX):
                    with suppress(ValidationError):
                        message = _MESSAGE.validate_json(value)
                        self._published = _merge_maxima(self._published, message)
                        self._published_ms = time_ms
            self._offsets |= {p: batch.offsets[i] + 1 for p, i in batch.find_last_rows().items()}
        self._offsets, self.values = ends, _merge_maxima(self.values, self._published)

    async def sync_topic(self, min_interval_seconds: float = 0) -> None:
        """Read the topic, and publish the `values` that are higher.

        Offsets alone are not published within `min_interval_seconds` of any process's message.
        """
        await self.read_topic()
        age_seconds = abs(time.time() - self._published_ms / 1000)
        if age_seconds < min_interval_seconds and not self.has_new_origin:
            return
        # A message holds all partitions of a topic, because compaction keeps only its key's last.
        messages: dict[str, dict[str, int]] = {
            origin.rpartition(":")[0]: {} for origin in self._list_unpublished()
        }
        for origin, value in (values := self.values).items():
            messages.get(origin.rpartition(":")[0], {})[origin] = value
        if messages:
            await self._broker.send_messages(
                _TOPIC,
                [(WATERMARK_KEY_PREFIX + k.encode(), orjson.dumps(v)) for k, v in messages.items()],
            )
            self._published = _merge_maxima(self._published, values)

    def _list_unpublished(self) -> list[str]:
        return [origin for origin, _ in self.values.items() - self._published.items()]


def parse_holdings(state: Mapping[str, str]) -> Counter[str]:
    """Return what the shard with this `state` holds of each origin."""
    holdings = Counter[str]()
    for field, value in state.items():
        if field.startswith(HELD_PREFIX):
            holdings[field.removeprefix(HELD_PREFIX)] += int(value)
        elif field.startswith("offset:"):
            offset, _, _, topic_id, _ = value.split()
            holdings[get_log_origin(field, topic_id)] += int(offset)
    return holdings


async def record_origin(store: Store, origin: str, event_count: int) -> None:
    """Record in every shard of `store` that `event_count` events came from `origin`."""
    transactions = [Transaction(store, shard) for shard in range(len(store.shards))]
    for transaction in transactions:
        transaction.state[HELD_PREFIX + origin] = str(event_count)
    await execute_transactions(transactions if event_count > 0 else [])


def _merge_maxima(values: dict[str, int], others: Mapping[str, int]) -> dict[str, int]:
    return values | {origin: max(n, values.get(origin, n)) for origin, n in others.items()}
