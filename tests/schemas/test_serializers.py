"""The contract of every format's deserializer. Confluent's serializers write the messages."""

import asyncio
import json
import logging
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime
from typing import get_args

import orjson
import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference
from hypothesis import given
from hypothesis import strategies as st
from schema_registry import LocalRegistry
from source_examples import (
    AVRO_EVENT,
    FIELDS,
    PROTOBUF_EVENT,
    TYPES,
    USER_PROTO,
    build_avro_record,
    build_record,
    create_serializer,
)

from daypart.schemas.errors import DaypartError
from daypart.schemas.messages import CATALOG_TRACK, EVENT, RECOMMENDATION
from daypart.schemas.serializers import (
    RegistryOutageError,
    SchemaPendingError,
    create_deserializer,
)
from daypart.schemas.serializers import registry as registry_module
from daypart.schemas.settings import Settings
from daypart.schemas.sources import Source, SourceFormat

PASSWORD = "hunter2/+@"
TIME = datetime(2024, 3, 5, 6, 41, 0, 123_000, UTC)
PLAY = {"user_id": "9007199254740993", "track_id": "ünï", "timestamp": TIME, "type": "play"}
every_format = pytest.mark.parametrize("wire_format", get_args(SourceFormat))
registry_formats = pytest.mark.parametrize("wire_format", ["avro", "protobuf"])


@pytest.fixture
def registry():
    with LocalRegistry(PASSWORD) as registry:
        yield registry


def create_source_deserializer(url, wire_format, schema=EVENT, **overrides):
    options = {"kind": "events", "fields": FIELDS, "types": TYPES} | overrides
    source = Source(topic="topic", format=wire_format, **options)
    return create_deserializer(schema, source, Settings(schema_registry=url))


async def fetch_and_deserialize(deserializer, value):
    await deserializer.fetch_schemas([None, value])
    return deserializer.deserialize(value)


async def test_native_json_is_not_mapped():
    deserializer = create_deserializer(EVENT, None, Settings())
    assert await fetch_and_deserialize(deserializer, orjson.dumps(PLAY)) == PLAY
    with pytest.raises(ValueError, match="user_id"):
        deserializer.deserialize(orjson.dumps(build_record()))


@every_format
@pytest.mark.parametrize("ms_played", [0, 200_000])
async def test_a_record_equals_the_native_message(registry, wire_format, ms_played):
    value = create_serializer(registry, wire_format)(build_record(played_ms=ms_played))
    deserializer = create_source_deserializer(registry.url, wire_format)
    assert await fetch_and_deserialize(deserializer, value) == PLAY | {"ms_played": ms_played}


@every_format
async def test_types_are_mapped_ignored_or_rejected(registry, wire_format):
    serialize = create_serializer(registry, wire_format)
    deserializer = create_source_deserializer(registry.url, wire_format)
    ignored, dislike, unmapped = (
        serialize(build_record(action=action)) for action in ("BUFFERING", "THUMBS_DOWN", "SEEK")
    )
    assert await fetch_and_deserialize(deserializer, ignored) is None
    assert deserializer.deserialize(dislike)["type"] == "dislike"
    with pytest.raises(ValueError, match="type"):
        deserializer.deserialize(unmapped)


@every_format
def test_corrupt_values_raise_only_value_errors(registry, wire_format):
    value = create_serializer(registry, wire_format)(build_record())
    deserializer = create_source_deserializer(registry.url, wire_format)
    expected = asyncio.run(fetch_and_deserialize(deserializer, value))

    @given(st.integers(5, len(value)), st.integers(5, len(value)), st.binary(max_size=6))
    def check_corruption(start, end, inserted):
        with suppress(ValueError):
            deserializer.deserialize(value[:start] + inserted + value[end:])

    check_corruption()
    for invalid in (b"", b"\0", b"[]", b"7", value[:5], b"\0\xff\xff\xff\xff\0"):
        with pytest.raises(ValueError, match=r"\w"):
            asyncio.run(fetch_and_deserialize(deserializer, invalid))
    assert deserializer.deserialize(value) == expected


def test_a_misspelt_field_is_an_error():
    with pytest.raises(DaypartError, match="unknown key 'userid'; the nearest is 'user_id'"):
        create_source_deserializer(None, "json", fields={"context.mood": "a", "userid": "b"})


def test_framed_json_needs_no_registry():
    value = b"\0\0\0\0\7" + orjson.dumps(build_record())
    assert create_source_deserializer(None, "json").deserialize(value).items() >= PLAY.items()


def test_a_json_source_imports_no_other_formats_library():
    code = """if True:
        import sys
        from daypart.schemas.serializers import Settings, Source, create_reader
        create_reader(Source(topic="topic", kind="events"), Settings())
        assert not {"confluent_kafka", "fastavro", "google.protobuf"} & sys.modules.keys()"""
    subprocess.run([sys.executable, "-c", code], check=True)


@registry_formats
async def test_a_schema_is_pending_until_fetched_and_then_outlasts_an_outage(registry, wire_format):
    value = create_serializer(registry, wire_format)(build_record())
    deserializer = create_source_deserializer(registry.url, wire_format)
    registry.request_count = 0
    with pytest.raises(SchemaPendingError):
        deserializer.deserialize(value)
    assert registry.request_count == 0
    await deserializer.fetch_schemas([value])
    registry.fixed_response = 503, b""
    assert (await fetch_and_deserialize(deserializer, value)).items() >= PLAY.items()


@registry_formats
@pytest.mark.parametrize(
    "response",
    [
        (500, {"error_code": 50001, "message": "Error in the backend data store"}),
        (403, {"error_code": 40301, "message": "User is denied operation"}),
        (404, b"<html>no such route</html>"),
        (200, b"<html>log in</html>"),
        (200, {}),
        None,
    ],
)
async def test_an_outage_rejects_no_message(registry, wire_format, response, monkeypatch):
    value = create_serializer(registry, wire_format)(build_record())
    deserializer = create_source_deserializer(registry.url, wire_format)
    registry.fixed_response = response
    with monkeypatch.context() as patch:
        if not response:
            patch.setattr(registry_module, "TIMEOUT_SECONDS", 0.05)
            registry.is_responding.clear()
        with pytest.raises(RegistryOutageError, match=registry.address):
            await deserializer.fetch_schemas([value])
    with pytest.raises(SchemaPendingError):
        deserializer.deserialize(value)
    registry.fixed_response = None
    registry.is_responding.set()
    assert (await fetch_and_deserialize(deserializer, value)).items() >= PLAY.items()


async def test_wrong_credentials_and_a_closed_port_are_outages_that_leak_no_secret(caplog):
    caplog.set_level(logging.DEBUG)
    with LocalRegistry("other") as registry:
        url = f"http://daypart:{PASSWORD}@{registry.address}"
        deserializer = create_source_deserializer(url, "avro")
        with pytest.raises(RegistryOutageError, match="Unauthorized") as rejected:
            await deserializer.fetch_schemas([b"\0\0\0\0\1"])
    with pytest.raises(RegistryOutageError, match="refused") as refused:
        await deserializer.fetch_schemas([b"\0\0\0\0\1"])
    assert "hunter2" not in f"{rejected.value}{refused.value}{caplog.text}"


async def test_an_unknown_schema_id_is_a_bad_message_until_it_is_registered(registry, monkeypatch):
    monkeypatch.setattr(registry_module, "FAILURE_TTL_SECONDS", 0)
    with LocalRegistry() as other_registry:
        value = create_serializer(other_registry, "avro")(build_record())
    deserializer = create_source_deserializer(registry.url, "avro")
    with pytest.raises(ValueError, match="schema 1 is not in the Schema Registry"):
        await fetch_and_deserialize(deserializer, value)
    create_serializer(registry, "avro")(build_record())
    assert (await fetch_and_deserialize(deserializer, value)).items() >= PLAY.items()


async def test_a_schema_of_another_format_is_a_bad_message(registry):
    value = create_serializer(registry, "avro")(build_record())
    with pytest.raises(ValueError, match="has the type AVRO, not PROTOBUF"):
        await fetch_and_deserialize(create_source_deserializer(registry.url, "protobuf"), value)


async def test_a_registry_without_descriptors_is_an_outage(registry):
    registry.fixed_response = 200, {"schemaType": "PROTOBUF", "schema": 'syntax = "proto3";'}
    with pytest.raises(RegistryOutageError, match="format=serialized"):
        await create_source_deserializer(registry.url, "protobuf").fetch_schemas([b"\0\0\0\0\1"])


async def test_an_avro_schema_may_change_and_gain_references_mid_stream(registry):
    user, item, meta, action, _ = AVRO_EVENT["fields"]
    references = []
    for schema in (user["type"], build_avro_record("Account", profile="User")):
        registry.client.register_schema(
            schema["name"], Schema(json.dumps(schema), "AVRO", references)
        )
        references = [SchemaReference(schema["name"], schema["name"], 1)]
    renamed_item = item | {"name": "content", "aliases": ["item"]}
    fields = [action, {"name": "account", "type": "Account"}, user | {"type": "User"}]
    schema = Schema(
        json.dumps(AVRO_EVENT | {"fields": [*fields, renamed_item, meta]}), "AVRO", references
    )
    record = build_record()
    record |= {"content": record["item"], "account": {"profile": record["user"]}}
    values = [
        create_serializer(registry, "avro")(record),
        registry.create_avro_serializer(schema)(record),
    ]
    deserializer = create_source_deserializer(registry.url, "avro")
    messages = [await fetch_and_deserialize(deserializer, value) for value in values * 2]
    assert messages == [PLAY | {"ms_played": 200_000}, PLAY] * 2


async def test_a_protobuf_schema_may_change_mid_stream(registry):
    optional = PROTOBUF_EVENT.replace("number: 5", "number: 9 oneof_index: 0 proto3_optional: true")
    optional = optional.replace('name: "Event"', 'name: "Event" oneof_decl { name: "_played_ms" }')
    serializers = [
        registry.create_protobuf_serializer("music.Event", USER_PROTO, file)
        for file in (PROTOBUF_EVENT, optional)
    ]
    record = json.loads(orjson.dumps(build_record()))
    del record["played_ms"]
    deserializer = create_source_deserializer(registry.url, "protobuf")
    messages = [await fetch_and_deserialize(deserializer, s(record)) for s in serializers]
    assert messages == [PLAY | {"ms_played": 0}, PLAY]


async def test_a_protobuf_catalog_with_a_nested_type_and_well_known_types(registry):
    file = """
        name: "catalog.proto" syntax: "proto3"
        dependency: ["google/protobuf/duration.proto", "google/protobuf/wrappers.proto",
                     "google/type/date.proto"]
        message_type { name: "Other" }
        message_type { name: "Catalog" nested_type {
          name: "Track"
          field { name: "id" number: 1 type: TYPE_UINT64 }
          field { name: "genres" number: 2 type: TYPE_STRING label: LABEL_REPEATED }
          field { name: "explicit" number: 3 type: TYPE_BOOL }
          field { name: "length" number: 4 type_name: ".google.protobuf.Duration" }
          field { name: "release_date" number: 5 type_name: ".google.type.Date" }
          field { name: "energy" number: 6 type_name: ".google.protobuf.DoubleValue" }
          field { name: "tempo" number: 7 type_name: ".google.protobuf.DoubleValue" }
          field { name: "artist_id" number: 8 type: TYPE_STRING }
          field { name: "original" number: 9 type_name: "Track" }
          field { name: "features" number: 10 type_name: "FeaturesEntry" label: LABEL_REPEATED }
          nested_type {
            name: "FeaturesEntry" options { map_entry: true }
            field { name: "key" number: 1 type: TYPE_STRING }
            field { name: "value" number: 2 type: TYPE_DOUBLE }
          }
        } }"""
    value = registry.create_protobuf_serializer("Catalog.Track", file)(
        {"id": 2**64 - 1, "genres": ["jazz"], "length": "181.5s", "release_date": {"year": 1959}}
        | {"energy": 0, "original": {"id": 1}, "features": {"valence": 0.25}}
    )
    options = {"kind": "catalog", "fields": {"duration_ms": "length"}, "types": {}}
    deserializer = create_source_deserializer(registry.url, "protobuf", CATALOG_TRACK, **options)
    assert await fetch_and_deserialize(deserializer, value) == {
        "track_id": str(2**64 - 1),
        "genres": ["jazz"],
        "explicit": False,
        "duration_ms": 181_500,
        "release_date": "1959-01-01",
        "features": {"valence": 0.25, "energy": 0},
    }


async def test_an_avro_request_with_a_list_of_candidates(registry):
    items = {"type": "array", "items": build_avro_record("Item", key="long", score="double")}
    schema = build_avro_record("Request", id="string", user="string", items=items)
    record = {"id": "r", "user": "u", "items": [{"key": 7, "score": 0.5}]}
    fields = {"request_id": "id", "candidates": "items", "candidates.track_id": "key"}
    options = {"kind": "recommendations", "fields": fields, "types": {}}
    deserializer = create_source_deserializer(registry.url, "avro", RECOMMENDATION, **options)
    message = await fetch_and_deserialize(
        deserializer, registry.create_avro_serializer(schema)(record)
    )
    candidates = [{"track_id": "7", "score": 0.5}]
    assert message == {"request_id": "r", "user_id": "u", "candidates": candidates}
