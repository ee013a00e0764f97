"""A service's own topic of events: nested records, in JSON or Avro."""

import json
from collections.abc import Callable
from contextlib import ExitStack
from datetime import datetime

import orjson

from tests.support.schema_registry import LocalRegistry

FIELDS = {
    "event_id": "id",
    "user_id": "user.id",
    "time_zone": "user.zone",
    "track_id": "item.id",
    "ms_played": "item.position",
    "timestamp": "at",
}


def _describe_record(name: str, **types: object) -> dict:
    fields = [{"name": field, "type": kind} for field, kind in types.items()]
    return {"type": "record", "name": name, "fields": fields}


def _convert_event(value: str) -> dict:
    event = orjson.loads(value)
    return {
        "id": event["event_id"],
        "at": round(datetime.fromisoformat(event["timestamp"]).timestamp() * 1000),
        "user": {"id": event["user_id"], "zone": event["time_zone"]},
        "item": {"id": event["track_id"], "position": event["ms_played"]},
    }


def configure_source(
    topic: str, source_format: str, stack: ExitStack
) -> tuple[dict[str, str], Callable[[str], bytes]]:
    """Return a worker's settings for `topic`, and a function that converts an event for it."""
    source = {"topic": topic, "kind": "events", "format": source_format, "fields": FIELDS}
    environment, serialize = {"DAYPART_SOURCES": json.dumps([source])}, orjson.dumps
    if source_format == "avro":
        registry = stack.enter_context(LocalRegistry())
        environment["DAYPART_SCHEMA_REGISTRY"] = registry.url
        user = _describe_record("User", id="string", zone="string")
        item = _describe_record("Item", id="string", position="long")
        schema = _describe_record("Event", id="string", at="long", user=user, item=item)
        serialize = registry.create_avro_serializer(schema)
    return environment, lambda value: serialize(_convert_event(value))
