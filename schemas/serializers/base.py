"""The deserializer protocol, its errors, and the interface of a wire format."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol

from daypart.schemas.errors import DaypartError

HEADER_BYTES = 5  # the Schema Registry's framing: a zero byte, and a big-endian 32-bit schema ID

# Decodes a whole message value, header included. Raises `ValueError` if it is malformed.
type Decoder = Callable[[bytes], Any]


class SchemaPendingError(DaypartError):
    """The message's schema is not cached. Await `fetch_schemas`, and deserialize it again."""


class RegistryOutageError(DaypartError):
    """The Schema Registry is down, slow or rejects the credentials. Retry; no message is bad."""


class Deserializer[Message](Protocol):
    """Decodes, maps and validates the message values of one topic."""

    def deserialize(self, value: bytes, /) -> Message | None:
        """Return the message in `value`, or None if its event type is ignored. Never blocks.

        Raise `ValueError` if `value` is invalid, and `SchemaPendingError` if its schema is not
        cached.
        """

    async def fetch_schemas(self, values: Iterable[bytes | None], /) -> None:
        """Cache the schemas that `values` need. Raise `RegistryOutageError` if that fails."""


class RecordReader(Protocol):
    """Decodes one wire format into nested dictionaries, before any mapping."""

    def read_record(self, value: bytes, /) -> Any:
        """Decode `value`. Raise as `Deserializer.deserialize` does."""

    async def fetch_schemas(self, values: Iterable[bytes | None], /) -> None:
        """Cache the schemas that `values` need. Raise `RegistryOutageError` if that fails."""
