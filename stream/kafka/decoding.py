"""The topics that Daypart consumes, and how their messages are deserialized."""

from collections.abc import Iterable
from typing import Any

from pydantic import TypeAdapter, ValidationError

from daypart.schemas import limits
from daypart.schemas.errors import format_validation_error
from daypart.schemas.serializers import RegistryOutageError, create_deserializer
from daypart.schemas.settings import Settings
from daypart.schemas.sources import Source, SourceKind
from daypart.stream.errors import OutageError
from daypart.stream.kafka.protocols import Batch, Topic

ValidationErrors = dict[int, str]  # the error message, by row of a batch


class BatchDecoder[Message]:
    """Deserializes one `topic`: a configured `source`, or else Daypart's own JSON."""

    def __init__(
        self, topic: str, schema: TypeAdapter[Message], source: Source | None, settings: Settings
    ) -> None:
        self.topic = topic
        self._deserializer = create_deserializer(schema, source, settings)

    async def fetch_schemas(self, batch: Batch) -> None:
        """Fetch what `decode_rows` needs for `batch` from the schema registry."""
        try:
            await self._deserializer.fetch_schemas(batch.values)
        except RegistryOutageError as error:
            raise OutageError(str(error)) from None

    def decode_rows(
        self,
        batch: Batch,
        rows: Iterable[int],
        errors: ValidationErrors,
        max_bytes: float = limits.MESSAGE_BYTES,
    ) -> tuple[list[Message], list[int]]:
        """Return the messages among `rows`, and their rows. Add invalid ones to `errors`."""
        messages, valid_rows = [], []
        deserialize, values = self._deserializer.deserialize, batch.values
        for row in rows:
            if (value := values[row]) is None:
                errors[row] = "the message has no value (a tombstone)"
            elif len(value) > max_bytes:
                errors[row] = f"the message is over the limit of {max_bytes:,} bytes"
            else:
                try:
                    if (message := deserialize(value)) is not None:
                        messages.append(message)
                        valid_rows.append(row)
                except ValidationError as error:
                    errors[row] = format_validation_error(error)
                except ValueError as error:
                    errors[row] = str(error)
        return messages, valid_rows


def list_topics(settings: Settings, kind: SourceKind) -> list[tuple[str, Source | None]]:
    """Return Daypart's own topic of `kind`, then the configured sources of that kind."""
    return [(Topic(kind), None), *((s.topic, s) for s in settings.sources if s.kind == kind)]


def create_decoders(
    settings: Settings, kind: SourceKind, schema: TypeAdapter[Any]
) -> list[BatchDecoder[Any]]:
    """Create a decoder for each topic of `kind`."""
    topics = list_topics(settings, kind)
    return [BatchDecoder(topic, schema, source, settings) for topic, source in topics]
