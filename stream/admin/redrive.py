"""Listing and resending dead letters.

A compacted topic stores the last resent offsets. Consumer group offsets would expire before the
dead letters do, and the next resend would then apply old events twice.
"""

import asyncio
from base64 import b64encode
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import closing
from math import inf

from confluent_kafka import Consumer, KafkaError, TopicPartition
from pydantic import TypeAdapter

from daypart.schemas.errors import DaypartError
from daypart.schemas.messages import DeadLetter
from daypart.schemas.settings import Settings
from daypart.stream.admin.erased_messages import ErasedMessageFilter
from daypart.stream.errors import OutageError
from daypart.stream.kafka.broker import KafkaBroker
from daypart.stream.kafka.client import REQUEST_TIMEOUT_SECONDS, Cluster
from daypart.stream.kafka.dead_letters import (
    decode_original_message,
    is_reference,
)
from daypart.stream.kafka.decoding import BatchDecoder
from daypart.stream.kafka.protocols import DEAD_LETTERS, Batch, OutgoingMessage, Topic
from daypart.stream.kafka.topics import WATERMARK_KEY_PREFIX, MissingTopicError

_LETTER = TypeAdapter(DeadLetter)
_MAX_FETCHED_BYTES = 32 << 20


class DeadLetters:
    """The dead-letter topic, without the messages of erased users."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._broker = settings, KafkaBroker(settings)
        self._decoder = BatchDecoder(DEAD_LETTERS, _LETTER, None, settings)

    async def read_letters(
        self, *, include_resent: bool = False
    ) -> AsyncIterator[tuple[Batch, list[DeadLetter]]]:
        """Yield each batch with its dead letters, without the duplicates from redeliveries.

        A message that was too large to copy is read from its topic, if that still retains it.
        """
        erased_filter = await ErasedMessageFilter.load(self._broker, self._settings)
        resent = {
            key: int(offset or -1)
            async for checkpoints in self._broker.scan_topic(Topic.RESENT)
            for key, offset in zip(checkpoints.keys, checkpoints.values, strict=True)
            if key and not key.startswith(WATERMARK_KEY_PREFIX)
        }
        seen: set[tuple[str, int, int]] = set()
        async for batch in self._broker.scan_topic(DEAD_LETTERS, 1_000):
            letters, fetched_bytes = [], 0
            parsed, rows = self._decoder.decode_rows(batch, range(len(batch.values)), {}, inf)
            for letter, row in zip(parsed, rows, strict=True):
                origin = letter["topic_id"], letter["partition"], letter["offset"]
                is_pending = batch.offsets[row] > resent.get(_get_partition_key(batch, row), -1)
                if origin not in seen and (is_pending or include_resent):
                    if is_reference(letter):
                        await self._restore_original_message(letter)
                        fetched_bytes += len(letter["value_base64"] or "")
                    if not await erased_filter.is_letter_erased(letter, batch.timestamps[row]):
                        letters.append(letter)
                seen.add(origin)
                if fetched_bytes > _MAX_FETCHED_BYTES:
                    yield batch.filter_rows([i <= row for i in range(len(batch.values))]), letters
                    letters, fetched_bytes = [], 0
            yield batch, letters

    async def resend_letters(self) -> int:
        """Resend the pending dead letters to their original topics, and return their count."""
        count = 0
        async for batch, letters in self.read_letters():
            messages_by_topic = defaultdict[str, list[OutgoingMessage]](list)
            for letter in letters:
                if letter["value_base64"]:
                    messages_by_topic[letter["topic"]].append(decode_original_message(letter))
            for topic, messages in messages_by_topic.items():
                if await self._broker.send_messages(topic, messages):
                    raise DaypartError(f"a dead letter is larger than the {topic} topic now allows")
                count += len(messages)
            if letters:
                ends = {
                    _get_partition_key(batch, row): b"%d" % end
                    for row, end in enumerate(batch.offsets)
                }
                await self._broker.send_messages(Topic.RESENT, list(ends.items()))
        return count

    async def _restore_original_message(self, letter: DeadLetter) -> None:
        try:
            description = await self._broker.topics.describe_topic(letter["topic"])
        except MissingTopicError:
            return
        if description.id == letter["topic_id"]:  # or else its offsets have restarted
            key, value = await asyncio.to_thread(_fetch_message, self._settings, letter)
            letter["key_base64"] = None if key is None else b64encode(key).decode()
            letter["value_base64"] = None if value is None else b64encode(value).decode()


def _fetch_message(settings: Settings, letter: DeadLetter) -> OutgoingMessage:
    """Read the message at the position of `letter`. Return (None, None) if it was deleted."""
    topic, offset = letter["topic"], letter["offset"]
    options = {
        "group.id": f"{settings.get_topic_name(DEAD_LETTERS)}.scan",  # required, but never joined
        "enable.auto.commit": False,
        "enable.partition.eof": True,
        "auto.offset.reset": "earliest",
        "fetch.wait.max.ms": 10,
        "queued.min.messages": 1,
    }
    cluster = Cluster(settings)
    with closing(Consumer(cluster.build_config(options))) as consumer:
        consumer.assign([TopicPartition(topic, letter["partition"], offset)])
        if (message := consumer.poll(REQUEST_TIMEOUT_SECONDS)) is None:
            raise OutageError(f"Kafka did not return offset {offset} of {topic}")
        if (error := message.error()) and error.code() != KafkaError._PARTITION_EOF:
            raise cluster.translate_error(error)
        if error or message.offset() != offset:
            return None, None
        return message.key(), message.value()


def _get_partition_key(batch: Batch, row: int) -> bytes:
    return f"{batch.topic_id}:{batch.partitions[row]}".encode()
