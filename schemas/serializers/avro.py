"""Avro: a writer's schema is compiled into a Python function that decodes one record.

fastavro parses the schema. Its reader is not used: it walks the schema for every record, which
takes as long as all the rest of an event's ingestion, and twice that with a reader's schema.
"""

import json
import struct
from datetime import date
from itertools import count
from textwrap import indent
from typing import Any
from uuid import UUID

from fastavro.schema import SchemaParseException, parse_schema

from daypart.schemas.field_names import normalize_name
from daypart.schemas.serializers.base import HEADER_BYTES, Decoder, RecordReader
from daypart.schemas.serializers.primitives import convert_timestamp, read_length, read_long
from daypart.schemas.serializers.registry import RegistryReader
from daypart.schemas.settings import Settings

# The code that decodes `{value}` from `data` at `position`, and advances `position`.
_READ_LONG = """\
{value} = data[position]
if {value} < 128:
    {value} = ({value} >> 1) ^ -({value} & 1)
    position += 1
else:
    {value}, position = read_long(data, position)
"""
_READ_INDEX = """\
{value} = data[position]
if {value} & 0x81:
    {value}, position = read_length(data, position)
else:
    {value} >>= 1
    position += 1
"""
_READ_BYTES = """\
length = data[position]
if length & 0x81:
    length, start = read_length(data, position)
    position = start + length
else:
    start = position + 1
    position = start + (length >> 1)
{value} = data[start:position]"""
_PRIMITIVES = {
    "null": "{value} = None\n",
    "boolean": "{value} = (False, True)[data[position]]\nposition += 1\n",
    "int": _READ_LONG,
    "long": _READ_LONG,
    "float": "[{value}] = unpack_from('<f', data, position)\nposition += 4\n",
    "double": "[{value}] = unpack_from('<d', data, position)\nposition += 8\n",
    "bytes": _READ_BYTES + "\n",
    "string": _READ_BYTES + ".decode()\n",
}
_TO_MICROSECONDS = {
    "timestamp-millis": " * 1000",
    "timestamp-micros": "",
    "timestamp-nanos": " // 1000",
}
_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()
_ENTRY_POINT = """\
def decode(data):
    position = {header_bytes}
    try:
{body}
    except IndexError, StructError, UnicodeDecodeError, RecursionError, OverflowError:
        position = -1
    if position != len(data):
        raise ValueError("malformed Avro: the bytes do not match the schema that they name")
    return record
"""


def create_reader(settings: Settings) -> RecordReader:
    """Create a reader of Avro values whose schemas are in `settings.schema_registry`."""
    return RegistryReader(settings, "AVRO", compile_schema)


def compile_schema(text: str, references: dict[str, str]) -> Decoder:
    """Compile the Avro schema in `text`, which may use the named types of `references`."""
    named_schemas: dict[str, Any] = {}
    try:
        # Registries accept defaults of the wrong type, and decoding uses no default.
        *_, schema = (
            parse_schema(json.loads(schema_text), named_schemas, _ignore_default_error=True)
            for schema_text in (*references.values(), text)
        )
        generator = _CodeGenerator(named_schemas)
        body = generator.generate_code(schema, "record")
        entry_point = _ENTRY_POINT.format(header_bytes=HEADER_BYTES, body=indent(body, " " * 8))
        # A schema's strings enter the code only through `repr`, and its numbers through `int`.
        exec("".join([*generator.functions, entry_point]), namespace := dict(_RUNTIME))
    except (SchemaParseException, KeyError, TypeError, SyntaxError) as error:
        raise ValueError(f"{type(error).__name__}: {error}") from None
    decode: Decoder = namespace["decode"]
    return decode


class _CodeGenerator:
    """Inlines every type, except a reference to a named one, which may be recursive."""

    def __init__(self, named_schemas: dict[str, Any]) -> None:
        self.functions: list[str] = []
        self._named_schemas = named_schemas
        self._function_names: dict[str, str] = {}
        self._variables = (f"value_{index}" for index in count())

    def generate_code(self, schema: Any, value: str) -> str:
        """Return the statements that decode one `schema` into the variable named `value`."""
        match schema:
            case str() if schema in _PRIMITIVES:
                return _PRIMITIVES[schema].format(value=value)
            case str():
                return f"{value}, position = {self._define_function(schema)}(data, position)\n"
            case list():
                code = _READ_INDEX.format(value=value)
                for index, branch in enumerate(schema):
                    body = indent(self.generate_code(branch, value), "    ")
                    code += f"{'elif' if index else 'if'} {value} == {index}:\n{body}"
                return code + "else:\n    raise IndexError\n"
            case {"type": "record" | "error", "fields": fields}:
                return self._generate_record(fields, value)
            case {"type": "enum", "symbols": symbols}:
                return f"{_READ_INDEX.format(value=value)}{value} = {tuple(symbols)!r}[{value}]\n"
            case {"type": "array" | "map"}:
                return self._generate_collection(schema, value)
            case {"type": "fixed", "size": size}:
                code = f"{value} = data[position:(position := position + {abs(int(size))})]\n"
            case _:
                code = self.generate_code(schema["type"], value)
        conversion = _generate_conversion(schema, value)
        return f"{code}{value} = {conversion}\n" if conversion else code

    def _generate_record(self, fields: list[dict[str, Any]], value: str) -> str:
        code, variables, aliases = "", {}, {}
        for field in fields:
            variables[field["name"]] = variable = next(self._variables)
            code += self.generate_code(field["type"], variable)
            # A renamed field keeps its earlier names, so that a mapping outlasts the rename.
            for alias in field.get("aliases", ()):
                if normalize_name(alias) != normalize_name(field["name"]):
                    aliases[alias] = variable
        items = ", ".join(f"{key!r}: {name}" for key, name in (aliases | variables).items())
        return f"{code}{value} = {{{items}}}\n"

    def _generate_collection(self, schema: dict[str, Any], value: str) -> str:
        item_count, key, item = (next(self._variables) for _ in range(3))
        if schema["type"] == "map":
            body = self.generate_code("string", key) + self.generate_code(schema["values"], item)
            body += f"{value}[{key}] = {item}\n"
        else:
            body = self.generate_code(schema["items"], item) + f"{value}.append({item})\n"
        return (
            f"{value} = {'{}' if schema['type'] == 'map' else '[]'}\n"
            "while data[position]:\n"
            f"    {item_count}, position = read_block_header(data, position)\n"
            f"    for _ in range({item_count}):\n{indent(body, ' ' * 8)}"
            "position += 1\n"
        )

    def _define_function(self, type_name: str) -> str:
        if type_name not in self._function_names:
            name = self._function_names[type_name] = f"read_type_{len(self._function_names)}"
            body = indent(self.generate_code(self._named_schemas[type_name], "value"), "    ")
            self.functions.append(
                f"def {name}(data, position):\n{body}    return value, position\n"
            )
        return self._function_names[type_name]


def _generate_conversion(schema: dict[str, Any], value: str) -> str | None:
    """Return the expression for a logical type. Avro ignores one that is unknown or misplaced."""
    match schema["type"], str(schema.get("logicalType")).removeprefix("local-"):
        case "long", name if name in _TO_MICROSECONDS:
            return f"convert_timestamp({value}{_TO_MICROSECONDS[name]})"
        case "int", "date":
            return f"convert_date({value})"
        case "bytes" | "fixed", "decimal":
            scale = int(schema.get("scale", 0))
            return f"int.from_bytes({value}, signed=True)" + (f" / 10**{scale}" if scale else "")
        case "fixed", "uuid" if schema["size"] == 16:
            return f"str(UUID(int=int.from_bytes({value})))"
    return None


def _convert_date(days: int) -> str | int:
    ordinal = days + _EPOCH_ORDINAL
    return date.fromordinal(ordinal).isoformat() if 0 < ordinal <= date.max.toordinal() else days


def _read_block_header(data: bytes, position: int) -> tuple[int, int]:
    """Read a block's item count. A negative one is followed by the block's size in bytes."""
    item_count, position = read_long(data, position)
    if item_count < 0:
        item_count, position = -item_count, read_long(data, position)[1]
    if item_count > len(data):
        raise IndexError
    return item_count, position


_RUNTIME: dict[str, Any] = {
    "StructError": struct.error,
    "UUID": UUID,
    "convert_date": _convert_date,
    "convert_timestamp": convert_timestamp,
    "read_block_header": _read_block_header,
    "read_length": read_length,
    "read_long": read_long,
    "unpack_from": struct.unpack_from,
}
