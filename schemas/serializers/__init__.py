"""Deserializers, which decode, map and validate Kafka message values."""

from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Any

from pydantic import TypeAdapter

from daypart.schemas.config_table import check_keys
from daypart.schemas.errors import DaypartError
from daypart.schemas.mapping import FIELDS, FieldMapping, normalize_fields
from daypart.schemas.serializers.base import (
    Deserializer,
    RecordReader,
    RegistryOutageError,
    SchemaPendingError,
)
from daypart.schemas.serializers.compiled_mapping import CompiledEventMapping
from daypart.schemas.settings import Settings
from daypart.schemas.sources import Source
from daypart.schemas.translation import build_json_decoder

__all__ = [
    "Deserializer",
    "RecordReader",
    "RegistryOutageError",
    "SchemaPendingError",
    "create_deserializer",
    "create_reader",
]


def create_deserializer[Message](
    schema: TypeAdapter[Message], source: Source | None, settings: Settings
) -> Deserializer[Message]:
    """Create the deserializer of `source`, or of Daypart's own JSON if `source` is None."""
    if source is None:
        return NativeDeserializer(schema)
    return MappedDeserializer(schema, source, settings)


def create_reader(source: Source, settings: Settings) -> RecordReader:
    """Create the reader of `source.format`, importing only that format's module."""
    reader: RecordReader = import_module(f"{__name__}.{source.format}").create_reader(settings)
    return reader


class NativeDeserializer[Message]:
    """A `Deserializer` of Daypart's own JSON messages."""

    def __init__(self, schema: TypeAdapter[Message]) -> None:
        self.deserialize = build_json_decoder(schema)

    async def fetch_schemas(self, values: Iterable[bytes | None], /) -> None:
        """Do nothing, because JSON describes itself."""


class MappedDeserializer[Message]:
    """A `Deserializer` of a source's records."""

    def __init__(self, schema: TypeAdapter[Message], source: Source, settings: Settings) -> None:
        reader = create_reader(source, settings)
        self.read_record, self.fetch_schemas = reader.read_record, reader.fetch_schemas
        _check_field_names(source, settings)
        mapping = (
            CompiledEventMapping(source, settings)
            if source.kind == "events"
            else FieldMapping(source.kind, source.fields, source.types, settings)
        )
        self._map_record = mapping.map_record
        self._validate: Callable[[Any], Message] = schema.validator.validate_python

    def deserialize(self, value: bytes, /) -> Message | None:
        """Return the message in `value`, or None if its event type is ignored."""
        if type(record := self.read_record(value)) is not dict:
            raise ValueError("the message is not an object or a record")
        try:
            message = self._map_record(record)
        except RecursionError:
            raise ValueError("the message is nested too deeply") from None
        return None if message is None else self._validate(message)


def _check_field_names(source: Source, settings: Settings) -> None:
    """Reject a misspelt key of `source.fields`, which the mapping would ignore."""
    fields = FIELDS[source.kind]
    members = [*settings.dimensions, *settings.feature_columns, "time_of_day"]
    members += [feature.name for feature in settings.feature_specs]
    keys = [
        key
        for key in normalize_fields(source.fields)
        if "." not in key or key.split(".")[0] not in fields
    ]
    try:
        check_keys(keys, {*fields, *members, "artist_name", "title"})
    except ValueError as error:
        raise DaypartError(f"the fields of the source {source.topic!r}: {error}") from None
