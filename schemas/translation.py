"""Decoding JSON with msgspec, by types that are derived from the pydantic schemas.

The rules are written once, in `messages`. msgspec checks those that it can express, several times
faster. It never reports an error: pydantic decides on whatever it rejects.
"""

from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, Literal, NotRequired, TypedDict, cast

import msgspec
from pydantic import TypeAdapter

DECODE_ERRORS = (TypeError, ValueError, RecursionError, msgspec.DecodeError)

_CONSTRAINTS = {"min_length", "max_length", "ge", "le"}
# msgspec is always strict and stops at the first error, and its JSON has no infinity or NaN.
_IMPLIED_KEYS = {"type", "metadata", "allow_inf_nan", "strict", "fail_fast", "items_schema"}
_SCALARS = {"str": str, "float": float, "int": int}


def get_fields(adapter: TypeAdapter[Any]) -> dict[str, dict[str, Any]]:
    """Return the core schema of each field of the TypedDict that `adapter` validates."""
    return cast("dict[str, Any]", adapter.core_schema).get("fields") or {}


def translate_schema(schema: dict[str, Any]) -> Any:
    """Return a msgspec type that accepts a subset of the pydantic core `schema`, or else Any."""
    constraints = msgspec.Meta(**{name: schema[name] for name in schema.keys() & _CONSTRAINTS})
    is_plain = schema.keys() <= _IMPLIED_KEYS | _CONSTRAINTS
    match schema:
        case {"type": "nullable", "schema": inner}:
            return Any if (inner_type := translate_schema(inner)) is Any else inner_type | None
        case {"type": "union", "mode": "left_to_right", "choices": [first, *_]}:
            return translate_schema(first)
        case {"type": "literal", "expected": values}:
            return Literal[*values]
        case {"type": name} if name in _SCALARS and is_plain:
            return Annotated[_SCALARS[name], constraints]
        case {"type": "list", "items_schema": {"type": "typed-dict", "fields": fields}} if is_plain:
            types = {name: translate_schema(field["schema"]) for name, field in fields.items()}
            if Any not in types.values():
                return Annotated[list[_build_typed_dict(fields, types)], constraints]  # type: ignore[misc]
    return Any


@cache
def build_json_decoder[Message](adapter: TypeAdapter[Message]) -> Callable[[bytes], Message]:
    """Build the equivalent of `adapter.validate_json`, in which msgspec checks `candidates`."""
    fields, validator = get_fields(adapter), adapter.validator
    if "candidates" not in fields:
        return validator.validate_json
    types = dict.fromkeys(fields, Any)
    types["candidates"] = translate_schema(fields["candidates"]["schema"])
    assert types["candidates"] is not Any
    decode = msgspec.json.Decoder(_build_typed_dict(fields, types)).decode

    def decode_message(value: bytes) -> Any:
        try:
            message = decode(value)
            candidates, message["candidates"] = message["candidates"], []
            message = validator.validate_python(message)
        except DECODE_ERRORS:
            return validator.validate_json(value)
        message["candidates"] = candidates
        return message

    return decode_message


def _build_typed_dict(fields: dict[str, dict[str, Any]], types: dict[str, Any]) -> Any:
    members = {
        name: types[name] if field["required"] else NotRequired[types[name]]
        for name, field in fields.items()
    }
    return TypedDict("Object", members)  # type: ignore[operator]
