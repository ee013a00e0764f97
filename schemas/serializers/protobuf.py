"""Protobuf: message classes are built from the registry's descriptors, with no generated code."""

from base64 import b64decode
from collections.abc import Callable
from functools import cache
from operator import attrgetter
from typing import Any

import confluent_kafka.schema_registry.protobuf  # noqa: F401 (loads a registry's built-in files)
from google.protobuf import descriptor_pool
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from daypart.schemas.serializers.base import (
    HEADER_BYTES,
    Decoder,
    RecordReader,
    RegistryOutageError,
)
from daypart.schemas.serializers.primitives import convert_timestamp, read_length
from daypart.schemas.serializers.registry import RegistryReader
from daypart.schemas.settings import Settings

type _Converter = Callable[[Any], Any]

# By full name or, for all the types of a file, by its name.
_WELL_KNOWN_CONVERTERS: dict[str, _Converter] = {
    "google.protobuf.Timestamp": lambda time: convert_timestamp(
        time.seconds * 1_000_000 + time.nanos // 1_000
    ),
    # Every duration in Daypart's messages is in milliseconds.
    "google.protobuf.Duration": lambda span: span.seconds * 1_000 + span.nanos / 1e6,
    "google.type.Date": lambda day: (
        f"{day.year:04}-{day.month or 1:02}-{day.day or 1:02}" if day.year else None
    ),
    "google/protobuf/struct.proto": MessageToDict,
    "google/protobuf/wrappers.proto": attrgetter("value"),
}


def create_reader(settings: Settings) -> RecordReader:
    """Create a reader of Protobuf values whose schemas are in `settings.schema_registry`."""
    return RegistryReader(settings, "PROTOBUF", compile_schema)


def compile_schema(text: str, references: dict[str, str]) -> Decoder:
    """Compile the base64 file descriptor in `text`, which may import those of `references`."""
    pool = descriptor_pool.DescriptorPool()
    root_name = "daypart/root.proto"
    try:
        files = {name: _parse_file(name, file) for name, file in references.items()}
        files[root_name] = root = _parse_file(root_name, text)
        _add_file(pool, root_name, files, set())
    except (DecodeError, KeyError, TypeError) as error:
        raise ValueError(f"{type(error).__name__}: {error}") from None
    converters: dict[str, _Converter] = {}

    @cache
    def find_message_type(indexes: tuple[int, ...]) -> tuple[Callable[[bytes], Any], _Converter]:
        names, messages = [root.package] if root.package else [], root.message_type
        for index in indexes:
            names.append(messages[index].name)
            messages = messages[index].nested_type
        descriptor = pool.FindMessageTypeByName(".".join(names))
        return GetMessageClass(descriptor).FromString, _build_converter(descriptor, converters)

    def decode_value(value: bytes) -> Any:
        try:
            indexes, position = _read_message_indexes(value)
            parse_message, convert = find_message_type(indexes)
            return convert(parse_message(value[position:]))
        except IndexError:
            raise ValueError("malformed Protobuf: its message index is not in the schema") from None
        except DecodeError as error:
            raise ValueError(f"malformed Protobuf: {error}") from None

    return decode_value


def _parse_file(name: str, text: str) -> FileDescriptorProto:
    try:
        file = FileDescriptorProto.FromString(b64decode(text, validate=True))
    except ValueError:
        raise RegistryOutageError("it does not support `format=serialized` for Protobuf") from None
    file.name = name
    return file


def _add_file(
    pool: descriptor_pool.DescriptorPool,
    name: str,
    files: dict[str, FileDescriptorProto],
    added_names: set[str],
) -> None:
    """Add the file `name` to `pool` after its imports. One that is not in `files` is built in."""
    if name not in added_names:
        added_names.add(name)
        file = files.get(name) or FileDescriptorProto.FromString(
            descriptor_pool.Default().FindFileByName(name).serialized_pb
        )
        for dependency in file.dependency:
            _add_file(pool, dependency, files, added_names)
        pool.Add(file)


def _read_message_indexes(value: bytes) -> tuple[tuple[int, ...], int]:
    """Read the path of the message's type in its file. Return it and the position after it."""
    if not value[HEADER_BYTES]:
        return (0,), HEADER_BYTES + 1
    index_count, position = read_length(value, HEADER_BYTES)
    indexes = []
    for _ in range(index_count):
        index, position = read_length(value, position)
        indexes.append(index)
    return tuple(indexes) or (0,), position


def _build_converter(descriptor: Descriptor, converters: dict[str, _Converter]) -> _Converter:
    """Build the function from a message to a dictionary. `converters` ends the recursion.

    `MessageToDict` is slower, and turns 64-bit integers and timestamps into strings.
    """
    name = descriptor.full_name
    if converter := (
        converters.get(name)
        or _WELL_KNOWN_CONVERTERS.get(name)
        or _WELL_KNOWN_CONVERTERS.get(descriptor.file.name)
    ):
        return converter
    empty_record: dict[str, Any] = dict.fromkeys(descriptor.fields_by_name)
    fields: list[tuple[str, bool, _Converter | None]] = []

    def convert_message(message: Any) -> dict[str, Any]:
        record = empty_record.copy()
        for field_name, is_optional, convert in fields:
            if not is_optional or message.HasField(field_name):
                value = getattr(message, field_name)
                if convert:
                    record[field_name] = convert(value)
                elif is_optional or value != "":  # proto3 can't tell "" from an unset string
                    record[field_name] = value
        return record

    converters[name] = convert_message
    for field in descriptor.fields:
        is_optional = field.has_presence and not field.has_default_value
        fields.append((field.name, is_optional, _build_field_converter(field, converters)))
    return convert_message


def _build_field_converter(
    field: FieldDescriptor, converters: dict[str, _Converter]
) -> _Converter | None:
    """Build the converter of the value of `field`, or return None if it needs none."""
    convert: _Converter | None = None
    if field.message_type and field.message_type.GetOptions().map_entry:
        value_field = field.message_type.fields_by_name["value"]
        convert_value = _build_field_converter(value_field, converters) or (lambda value: value)
        return lambda entries: {str(key): convert_value(entries[key]) for key in entries}
    if field.message_type:
        convert = _build_converter(field.message_type, converters)
    elif field.enum_type:
        names = {symbol.number: symbol.name for symbol in reversed(field.enum_type.values)}
        convert = lambda number: names.get(number, number)  # noqa: E731
    if field.is_repeated:
        return (lambda items: list(map(convert, items))) if convert else list
    return convert
