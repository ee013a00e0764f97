"""A synthetic player's event in JSON, Avro and Protobuf, and its mapping."""

from datetime import UTC, datetime

import orjson

FIELDS = {"user_id": "user.id", "track_id": "item.id", "timestamp": "meta.ts", "type": "action"}
TYPES = {"finished": "play", "thumbs_down": "dislike", "buffering": "ignore"}
ACTIONS = ["FINISHED", "THUMBS_DOWN", "BUFFERING", "SEEK"]


def build_record(**overrides):
    return {
        "user": {"id": 2**53 + 1},
        "item": {"id": "ünï"},
        "meta": {"ts": datetime(2024, 3, 5, 6, 41, 0, 123_000, UTC), "device": "phone"},
        "action": "FINISHED",
        "played_ms": 200_000,
    } | overrides


def build_avro_record(name, /, **fields):
    fields = [{"name": key, "type": schema} for key, schema in fields.items()]
    return {"type": "record", "name": name, "fields": fields}


AVRO_EVENT = build_avro_record(
    "Event",
    user=build_avro_record("User", id="long"),
    item=build_avro_record("Item", id="string"),
    meta=build_avro_record(
        "Meta", ts={"type": "long", "logicalType": "timestamp-micros"}, device=["null", "string"]
    ),
    action={"type": "enum", "name": "Action", "symbols": ACTIONS},
    played_ms=["null", "long"],
)
USER_PROTO = """
    name: "music/user.proto" package: "music" syntax: "proto3"
    message_type { name: "User" field { name: "id" number: 1 type: TYPE_INT64 } }"""
PROTOBUF_EVENT = """
    name: "music/event.proto" package: "music" syntax: "proto3"
    dependency: ["music/user.proto", "google/protobuf/timestamp.proto"]
    message_type {
      name: "Event"
      field { name: "user" number: 1 type_name: "User" }
      field { name: "item" number: 2 type_name: "Item" }
      field { name: "meta" number: 3 type_name: "Meta" }
      field { name: "action" number: 4 type_name: "Action" }
      field { name: "played_ms" number: 5 type: TYPE_INT64 }
    }
    message_type { name: "Item" field { name: "id" number: 1 type: TYPE_STRING } }
    message_type {
      name: "Meta"
      field { name: "ts" number: 1 type_name: ".google.protobuf.Timestamp" }
      field { name: "device" number: 2 type: TYPE_STRING }
    }
    enum_type {
      name: "Action"
      value { name: "FINISHED" number: 0 } value { name: "THUMBS_DOWN" number: 1 }
      value { name: "BUFFERING" number: 2 } value { name: "SEEK" number: 3 }
    }"""


def create_serializer(registry, wire_format):
    """Return the function that serializes a record of `build_record` in `wire_format`."""
    if wire_format == "avro":
        return registry.create_avro_serializer(AVRO_EVENT)
    if wire_format == "protobuf":
        serialize = registry.create_protobuf_serializer("music.Event", USER_PROTO, PROTOBUF_EVENT)
        return lambda record: serialize(orjson.loads(orjson.dumps(record)))
    return orjson.dumps
