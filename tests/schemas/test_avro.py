"""The compiled Avro decoder, with fastavro's writer and reader as the reference."""

import io
import json
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import count
from uuid import UUID

import fastavro
import pytest
from hypothesis import given
from hypothesis import strategies as st
from source_examples import build_avro_record

from daypart.schemas.serializers.avro import compile_schema

HEADER = b"\0\0\0\0\1"
TIME = datetime(2001, 9, 9, 1, 46, 40, tzinfo=UTC)  # 10**9 seconds after the epoch
VALUES_BY_PRIMITIVE = {
    "null": st.none(),
    "boolean": st.booleans(),
    "int": st.integers(-(2**31), 2**31 - 1),
    "long": st.integers(-(2**63), 2**63 - 1),
    "float": st.floats(width=32, allow_nan=False),
    "double": st.floats(allow_nan=False),
    "bytes": st.binary() | st.just(b"x" * 64),
    "string": st.text() | st.just("é" * 9_000),
}
_type_names = (f"Type{index}" for index in count())


@st.composite
def generate_type(draw, depth=3):
    """Draw a schema, and a strategy for its values."""
    kinds = ["primitive", "enum", "fixed", *(["record", "array", "map", "union"] * bool(depth))]
    kind, name = draw(st.sampled_from(kinds)), next(_type_names)
    if kind == "primitive":
        return draw(st.sampled_from(list(VALUES_BY_PRIMITIVE.items())))
    if kind == "enum":
        symbols = [f"S{index}" for index in range(draw(st.sampled_from([1, 70])))]
        return {"type": kind, "name": name, "symbols": symbols}, st.sampled_from(symbols)
    if kind == "fixed":
        return {"type": kind, "name": name, "size": 3}, st.binary(min_size=3, max_size=3)
    if kind == "record":
        fields = dict(
            zip("abc", draw(st.lists(generate_type(depth - 1), max_size=3)), strict=False)
        )
        schema = build_avro_record(name, **{key: schema for key, (schema, _) in fields.items()})
        return schema, st.fixed_dictionaries({key: values for key, (_, values) in fields.items()})
    schema, values = draw(generate_type(depth - 1))
    if kind == "array":
        return {"type": kind, "items": schema}, st.lists(values, max_size=3)
    if kind == "map":
        return {"type": kind, "values": schema}, st.dictionaries(st.text(), values, max_size=3)
    if schema == "null" or isinstance(schema, list):
        return schema, values
    return ["null", schema], st.none() | values


def encode_value(schema, value):
    fastavro.schemaless_writer(buffer := io.BytesIO(), schema, value)
    return HEADER + buffer.getvalue()


def compile_decoder(schema):
    return compile_schema(json.dumps(schema), {})


@given(generate_type(), st.data())
def test_any_value_of_any_schema_is_decoded_and_any_other_length_is_rejected(drawn_type, data):
    schema, values = drawn_type
    decode, value = compile_decoder(schema), data.draw(values)
    encoded = encode_value(schema, value)
    assert decode(encoded) == value
    for malformed in (encoded[:-1], encoded + b"\0"):
        with pytest.raises(ValueError, match="malformed Avro"):
            decode(malformed)


@given(generate_type(), st.binary(max_size=12))
def test_arbitrary_bytes_are_rejected_or_decoded_as_fastavro_does(drawn_type, payload):
    schema, _ = drawn_type
    with suppress(ValueError):
        actual = compile_decoder(schema)(HEADER + payload)
        assert repr(actual) == repr(fastavro.schemaless_reader(io.BytesIO(payload), schema))


@pytest.mark.parametrize(("unit", "step"), [("millis", 1_000), ("micros", 1)])
@given(microseconds=st.integers(0, 4 * 10**15))
def test_timestamps_are_exact(unit, step, microseconds):
    decode = compile_decoder({"type": "long", "logicalType": f"timestamp-{unit}"})
    expected = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(
        microseconds=microseconds // step * step
    )
    assert decode(encode_value("long", microseconds // step)) == expected


@pytest.mark.parametrize(
    ("base_type", "logical_type", "options", "value", "expected"),
    [
        ("long", "timestamp-nanos", {}, 10**18 + 999_999_999, TIME.replace(microsecond=999_999)),
        ("long", "local-timestamp-millis", {}, 10**12, TIME),
        ("long", "timestamp-micros", {}, 2**63 - 1, 2**63 - 1),
        ("long", "unknown", {}, 7, 7),
        ("int", "date", {}, date(1969, 9, 26), "1969-09-26"),
        ("bytes", "decimal", {"precision": 5, "scale": 2}, Decimal("-7.25"), -7.25),
        ("bytes", "decimal", {"precision": 30}, Decimal(10**20 + 1), 10**20 + 1),
        ("fixed", "uuid", {"name": "Id", "size": 16}, UUID(int=7).bytes, str(UUID(int=7))),
    ],
)  # fmt: skip
def test_logical_types(base_type, logical_type, options, value, expected):
    schema = {"type": base_type, "logicalType": logical_type, **options}
    encoded = encode_value("long" if base_type == "long" else schema, value)
    assert compile_decoder(schema)(encoded) == expected


def test_a_recursive_type_is_decoded_and_unbounded_nesting_is_rejected():
    schema = build_avro_record("music.Node", next=["null", "Node"])
    decode, value = compile_decoder(schema), {"next": {"next": {"next": None}}}
    assert decode(encode_value(schema, value)) == value
    with pytest.raises(ValueError, match="malformed Avro"):
        decode(HEADER + b"\2" * 100_000 + b"\0")


def test_blocks_may_state_their_size():
    decode = compile_decoder({"type": "array", "items": "int"})
    assert decode(HEADER + bytes([3, 4, 2, 4, 2, 6, 0])) == [1, 2, 3]


def test_a_huge_item_count_is_rejected():
    with pytest.raises(ValueError, match="malformed Avro"):
        compile_decoder({"type": "array", "items": "null"})(encode_value("long", 2**60) + b"\0")


def test_field_names_stay_text():
    schema = build_avro_record("Event", **{"a'\"\n{value}": "int"})
    assert compile_decoder(schema)(HEADER + b"\2") == {"a'\"\n{value}": 1}


def test_a_default_of_the_wrong_type_is_accepted():
    schema = build_avro_record("Event", count="int")
    schema["fields"][0]["default"] = None
    assert compile_decoder(schema)(HEADER + b"\2") == {"count": 1}
