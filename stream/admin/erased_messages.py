"""Recognizing the messages of erased users, which need not be valid or keyed."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

import orjson

from daypart.schemas import limits
from daypart.schemas.field_names import find_joined_names, find_name, flatten_record
from daypart.schemas.field_values import join_values
from daypart.schemas.messages import DeadLetter
from daypart.schemas.serializers import RecordReader, create_reader
from daypart.schemas.serializers.base import HEADER_BYTES
from daypart.schemas.settings import Settings
from daypart.stream.kafka.dead_letters import decode_original_message
from daypart.stream.kafka.protocols import ERASURES, Broker
from daypart.stream.store.keys import hash_user_id

_JSON_STRING = rf'"((?:[^"\\]|\\.){{0,{12 * limits.ID_LENGTH}}}+)"'
_USER_FIELD = re.compile(rf'"user_id"\s*:\s*(?:{_JSON_STRING}|(-?\d+))')
_VARINT = re.compile(rb"(?=([\x80-\xff]{0,9}[\x00-\x7f]))")
# The lookahead tries every quotation mark, since a stray one inverts the pairing.
_TOKEN_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        f"(?={_JSON_STRING})",
        r"(?='([^']*+)')",
        r"""[^\s"'\\,:;=&|{}\[\]<>]+""",
        r"""[^"\t\r\n,;|{}\[\]]+""",
    )
]


class ErasedMessageFilter:
    """`cutoffs` maps a user's digest to the erasure time. `settings` has the sources."""

    def __init__(self, cutoffs: Mapping[bytes, int], settings: Settings) -> None:
        self.cutoffs = cutoffs
        self._fields = {source.topic: source.fields for source in settings.sources}
        self._readers: dict[str, RecordReader] = {
            source.topic: create_reader(source, settings)
            for source in settings.sources
            if cutoffs and source.format != "json"
        }

    @classmethod
    async def load(cls, broker: Broker, settings: Settings) -> Self:
        """Read the erasures topic."""
        cutoffs: dict[bytes, int] = {}
        async for batch in broker.scan_topic(ERASURES):
            for digest, value in zip(batch.keys, batch.values, strict=True):
                if digest and value:
                    cutoffs[digest] = max(orjson.loads(value)["cutoff_ms"], cutoffs.get(digest, 0))
        return cls(cutoffs, settings)

    async def is_letter_erased(self, letter: DeadLetter, written_ms: int) -> bool:
        """Apply `is_message_erased` to the message of `letter`.

        `written_ms` is the letter's own timestamp, which bounds that of a producer's fast clock.
        """
        arrival_ms = min(letter["timestamp_ms"], written_ms)
        return await self.is_message_erased(
            letter["topic"], *decode_original_message(letter), arrival_ms
        )

    async def is_message_erased(
        self, topic: str, key: bytes | None, value: bytes | None, arrival_ms: int
    ) -> bool:
        """Return whether a message of `topic` names a user who was erased after `arrival_ms`."""
        if not self.cutoffs:
            return False
        user_ids = await self._read_user_ids(topic, value or b"")
        user_ids.add((key or b"").decode(errors="replace"))
        return any(
            arrival_ms <= self.cutoffs[digest]
            for digest in map(hash_user_id, user_ids)
            if digest in self.cutoffs
        )

    async def _read_user_ids(self, topic: str, value: bytes) -> set[str]:
        fields = self._fields.get(topic, {})
        if reader := self._readers.get(topic):
            await reader.fetch_schemas([value])
            with suppress(ValueError, RecursionError):
                return _find_record_user_ids(reader.read_record(value), fields)
        return _find_user_ids(value, fields["user_id"].split(".") if "user_id" in fields else None)


def _find_record_user_ids(record: Any, fields: Mapping[str, str]) -> set[str]:
    """Return the user ID that the mapping `fields` finds in `record`, or else all its values."""
    flat = flatten_record(record, ()) if isinstance(record, dict) else {}
    names = find_joined_names(flat, fields, "user_id")
    user_id = (
        join_values("user_id", [flat[name] for name in names])
        if names
        else flat.get(find_name(flat, fields, "user_id") or "")
    )
    return set(_iter_scalars(record if user_id is None else user_id))


def _iter_scalars(node: Any) -> Iterator[str]:
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _iter_scalars(child)
    else:
        yield node.decode(errors="replace") if isinstance(node, bytes) else str(node)


def _find_user_ids(value: bytes, path: Sequence[str] | None) -> set[str]:
    """Return the user field of `value` or, if it has none, every token that may be a user ID.

    Tokens are the last resort, because another user's track ID can equal an erased user's ID.
    """
    text = value.replace(b"\0", b"").decode(errors="replace")  # NULs: UTF-16 and UTF-32
    if path:
        with suppress(ValueError, LookupError, TypeError):
            field = orjson.loads(text[text.index("{") :])  # after any schema registry header
            for name in path:
                field = field[int(name) if isinstance(field, list) else name]
            if isinstance(field, str | int):
                return {str(field)}
    elif matches := _USER_FIELD.findall(text):
        return {_unescape_string(string) or number for string, number in matches}
    tokens = {token for pattern in _TOKEN_PATTERNS for token in pattern.findall(text)}
    tokens |= {_unescape_string(token) for token in tokens if "\\" in token}
    if value.startswith(b"\0"):
        tokens.update(_iter_length_prefixed_strings(value), _iter_varints(value[HEADER_BYTES:]))
    return tokens


def _unescape_string(content: str) -> str:
    with suppress(ValueError):
        return str(orjson.loads(f'"{content}"'))
    return content


def _iter_varints(data: bytes) -> Iterator[str]:
    """Yield every integer that Protobuf (two's complement) or Avro (zigzag) could encode."""
    for varint in set(_VARINT.findall(data)):
        number = sum((byte & 0x7F) << 7 * index for index, byte in enumerate(varint))
        yield str(number - (number >> 63 << 64))
        yield str(number >> 1 ^ -(number & 1))


def _iter_length_prefixed_strings(value: bytes) -> Iterator[str]:
    """Yield every string that Protobuf (a varint length) or Avro (twice that) could encode."""
    for index in range(len(value) - 1):
        length, start = value[index], index + 1
        if length > 0x7F:
            length, start = length & 0x7F | value[start] << 7, start + 1
        for size in length, length // 2:
            if size <= 4 * limits.ID_LENGTH:
                with suppress(UnicodeDecodeError):
                    yield value[start : start + size].decode()
