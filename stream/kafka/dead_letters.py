"""Deserializing a batch, and publishing its invalid messages as dead letters."""

from base64 import b64decode, b64encode
from collections.abc import Iterable, Mapping

from pydantic_core import to_json

from daypart.schemas.messages import DeadLetter
from daypart.stream.errors import ServiceError
from daypart.stream.kafka.protocols import DEAD_LETTERS, Batch, Broker, OutgoingMessage

_REFERENCE_SUFFIX = "; it is too large to copy, so read it at its offset"
_MAX_REASON_LENGTH = 500


async def publish_dead_letters(broker: Broker, batch: Batch, errors: Mapping[int, str]) -> None:
    """Publish a dead letter for each row in `errors`, and wait for the acknowledgements."""
    letters = [_build_dead_letter(batch, row, reason) for row, reason in sorted(errors.items())]
    if oversized := await _send_letters(broker, letters):
        references = [_remove_original_message(letters[index]) for index in oversized]
        if await _send_letters(broker, references):
            raise ServiceError("max.message.bytes of the dead-letters topic is too small")


def is_reference(letter: DeadLetter) -> bool:
    """Return whether `letter` has only the position of its message, and no copy."""
    return letter["value_base64"] is None and letter["reason"].endswith(_REFERENCE_SUFFIX)


def decode_original_message(letter: DeadLetter) -> OutgoingMessage:
    """Return the key and the value of the rejected message."""
    key, value = letter["key_base64"], letter["value_base64"]
    return None if key is None else b64decode(key), None if value is None else b64decode(value)


async def _send_letters(broker: Broker, letters: Iterable[DeadLetter]) -> list[int]:
    return await broker.send_messages(DEAD_LETTERS, [(None, to_json(item)) for item in letters])


def _remove_original_message(letter: DeadLetter) -> DeadLetter:
    reason = letter["reason"][:_MAX_REASON_LENGTH] + _REFERENCE_SUFFIX
    return {**letter, "reason": reason, "key_base64": None, "value_base64": None}


def _build_dead_letter(batch: Batch, row: int, reason: str) -> DeadLetter:
    key, value = batch.keys[row], batch.values[row]
    return {
        "reason": reason,
        "topic": batch.topic,
        "topic_id": batch.topic_id,
        "partition": batch.partitions[row],
        "offset": batch.offsets[row],
        "timestamp_ms": batch.timestamps[row],
        "key_base64": None if key is None else b64encode(key).decode(),
        "value_base64": None if value is None else b64encode(value).decode(),
    }
