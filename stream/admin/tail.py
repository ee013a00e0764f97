"""Reading the end of a topic, as one line of JSON for each message."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

import orjson
from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from daypart.schemas.messages import CATALOG_TRACK, EVENT, RECOMMENDATION, DeadLetter
from daypart.schemas.settings import Settings
from daypart.stream.admin.erased_messages import ErasedMessageFilter
from daypart.stream.kafka.broker import KafkaBroker
from daypart.stream.kafka.decoding import BatchDecoder, ValidationErrors
from daypart.stream.kafka.protocols import Batch, Topic, resolve_topic_name
from daypart.stream.kafka.topics import COMPACTED, MissingTopicError

_SCHEMAS = {"events": EVENT, "catalog": CATALOG_TRACK, "recommendations": RECOMMENDATION}
_LETTER = TypeAdapter(DeadLetter)
_BATCH_SIZE = 1_000
_POLL_SECONDS = 0.25


async def read_topic_tail(
    settings: Settings, name: str, message_count: int | None, follow: bool
) -> AsyncIterator[list[bytes]]:
    """Yield the last `message_count` messages, or all for None, and with `follow` each new one.

    `name` is a full name, or one of Daypart's own without the prefix. Erased users' messages are
    left out.
    """
    broker = KafkaBroker(settings)
    source = next((source for source in settings.sources if source.topic == name), None)
    topic = Topic(name) if name in Topic and not source else name
    decoder: BatchDecoder[object] | None = None
    if source:
        decoder = BatchDecoder(topic, _SCHEMAS[source.kind], source, settings)  # type: ignore[arg-type]
    log_range = await broker.describe_log(topic)
    erased_filter = await _load_filter(broker, settings, topic)

    async def scan_from(starts: dict[int, int]) -> AsyncIterator[Batch]:
        ranges = {p: (starts.get(p, 0), end) for p, end in log_range.ends.items()}
        async for batch in broker.scan_topic(topic, _BATCH_SIZE, ranges):
            yield await _drop_erased_rows(batch, erased_filter, settings)

    if message_count is None:
        async for batch in scan_from({}):
            yield await _format_batch(batch, decoder)
    elif message_count:
        latest = list[tuple[int, int, bytes]]()
        # One more offset, since a partition may end with a transaction marker.
        async for batch in scan_from({p: n - message_count - 1 for p, n in log_range.ends.items()}):
            lines = await _format_batch(batch, decoder)
            latest += zip(batch.timestamps, batch.offsets, lines, strict=True)
            latest = sorted(latest)[-message_count:]
        yield [line for *_, line in latest]
    while follow:
        await asyncio.sleep(_POLL_SECONDS)
        previous, log_range = log_range, await broker.describe_log(topic)
        starts = previous.ends if previous.topic_id == log_range.topic_id else {}
        async for batch in scan_from(starts):
            yield await _format_batch(batch, decoder)


async def _load_filter(broker: KafkaBroker, settings: Settings, topic: str) -> ErasedMessageFilter:
    """Return the erasures, or none if `topic` holds no users' messages."""
    names = [settings.get_topic_name(own) for own in Topic if own not in COMPACTED]
    names += [source.topic for source in settings.sources if source.kind != "catalog"]
    if resolve_topic_name(settings.prefix, topic) in names:
        with suppress(MissingTopicError):  # a source can be inspected before any worker has run
            return await ErasedMessageFilter.load(broker, settings)
    return ErasedMessageFilter({}, settings)


async def _drop_erased_rows(
    batch: Batch, erased_filter: ErasedMessageFilter, settings: Settings
) -> Batch:
    async def is_erased(key: bytes | None, value: bytes | None, time_ms: int) -> bool:
        if batch.topic == settings.get_topic_name(Topic.DEAD_LETTERS):
            with suppress(ValidationError):
                letter = _LETTER.validate_json(value or b"")
                return await erased_filter.is_letter_erased(letter, time_ms)
        return await erased_filter.is_message_erased(batch.topic, key, value, time_ms)

    rows = zip(batch.keys, batch.values, batch.timestamps, strict=True)
    return batch.filter_rows([not await is_erased(*row) for row in rows])


async def _format_batch(batch: Batch, decoder: BatchDecoder[object] | None) -> list[bytes]:
    """Format each message: a source's as it is mapped, and any other as it was written."""
    lines = list(map(_format_value, batch.keys, batch.values, strict=True))
    if decoder:
        await decoder.fetch_schemas(batch)
        rows, errors = [i for i, value in enumerate(batch.values) if value], ValidationErrors()
        messages, valid_rows = decoder.decode_rows(batch, rows, errors)
        documents = dict(zip(valid_rows, messages, strict=True))
        for row in rows:
            fallback = {"error": errors[row]} if row in errors else {"ignored": True}
            lines[row] = to_json(documents.get(row, fallback))
    return lines


def _format_value(key: bytes | None, value: bytes | None) -> bytes:
    if value is None:
        return orjson.dumps({"tombstone": key and key.decode(errors="backslashreplace")})
    try:
        orjson.loads(value)
    except orjson.JSONDecodeError:
        return orjson.dumps(value.decode(errors="backslashreplace"))
    return b" ".join(value.splitlines())  # valid JSON has line breaks only between tokens
