"""JSON, plain or in the Schema Registry's framing."""

from collections.abc import Iterable
from typing import Any

from pydantic_core import from_json

from daypart.schemas.serializers.base import HEADER_BYTES, RecordReader
from daypart.schemas.settings import Settings


def create_reader(settings: Settings) -> RecordReader:
    """Create a reader of JSON values."""
    return JsonReader()


class JsonReader:
    """A `RecordReader` that needs no registry: no JSON text starts with the header's zero byte."""

    def read_record(self, value: bytes, /) -> Any:
        """Parse `value` with the parser of the native messages."""
        try:
            text = value[HEADER_BYTES:] if value and not value[0] else value
            return from_json(text, cache_strings="keys")
        except ValueError as error:
            raise ValueError(f"Invalid JSON: {error}") from None

    async def fetch_schemas(self, values: Iterable[bytes | None], /) -> None:
        """Do nothing, because JSON describes itself."""
