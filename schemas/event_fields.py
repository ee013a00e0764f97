"""Decoding many JSON events into one list for each field.

The rules all come from `EVENT`'s schema. msgspec checks those that it can express, and pydantic
checks the other fields a column at a time. Neither reports errors: if any event is invalid or has
an unusual form, the caller validates each one with `EVENT`.
"""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from itertools import chain
from operator import attrgetter
from typing import Any

import msgspec
from pydantic_core import SchemaValidator, core_schema

from daypart.schemas import limits
from daypart.schemas.messages import EVENT
from daypart.schemas.translation import DECODE_ERRORS, get_fields, translate_schema

type FieldColumns = dict[str, list[Any]]  # by field of `ListeningEvent`; None where it is absent

_FIELDS = get_fields(EVENT)
_TYPES = {name: translate_schema(field["schema"]) for name, field in _FIELDS.items()}
_VALIDATORS = {
    name: SchemaValidator(core_schema.list_schema(field["schema"], fail_fast=True))
    for name, field in _FIELDS.items()
    if _TYPES[name] is Any
}
_DECODER = msgspec.json.Decoder(
    msgspec.defstruct(
        "Event",
        [
            (name, _TYPES[name], msgspec.NODEFAULT if field["required"] else None)
            for name, field in _FIELDS.items()
        ],
        kw_only=True,
        gc=False,
        forbid_unknown_fields=True,  # msgspec would skip them without checking their encoding
    )
)


def decode_event_fields(values: Sequence[Any]) -> FieldColumns | None:
    """Return the validated fields of the JSON `values`, or None if `EVENT` has to decide."""
    try:
        if max(map(len, values)) > limits.MESSAGE_BYTES:
            return None
        events = map(msgspec.structs.astuple, map(_DECODER.decode, values))
        cells = list(chain.from_iterable(events))
        columns = {name: cells[i :: len(_FIELDS)] for i, name in enumerate(_FIELDS)}
        return columns | {name: _validate_column(name, columns[name]) for name in _VALIDATORS}
    except DECODE_ERRORS:
        return None


def _validate_column(name: str, values: list[Any]) -> list[Any]:
    validate = _VALIDATORS[name].validate_python
    if not _FIELDS[name]["required"] and values == [None] * len(values):
        return values
    if name == "timestamp":
        with suppress(TypeError, ValueError):
            # The schema's second alternative. With an offset, the text can't be an epoch number.
            timestamps = list(map(datetime.fromisoformat, values))
            if all(map(attrgetter("tzinfo"), timestamps)):
                return timestamps
    with suppress(TypeError):  # objects are unhashable
        distinct = list(set(values))
        if all(value is None or type(value) is str for value in distinct):
            results = dict(zip(distinct, validate(distinct), strict=True))
            is_unchanged = distinct == list(results.values())
            return values if is_unchanged else list(map(results.__getitem__, values))
    validated: list[Any] = validate(values)
    return validated
