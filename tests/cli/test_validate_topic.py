"""`daypart validate --topic`, on a real broker."""

import json

import orjson
import pytest
from confluent_kafka.admin import NewTopic
from deployment import Deployment
from schema_registry import LocalRegistry
from source_examples import FIELDS, TYPES, build_record, create_serializer


@pytest.fixture
def deployment(services):
    with Deployment(services) as deployment:
        yield deployment


def create_topic(deployment, name, values):
    """Create `<prefix>.<name>` with `values`, and return its full name."""
    topic = deployment.settings.get_topic_name(name)
    deployment.admin.create_topics([NewTopic(topic, 1)])[topic].result()
    deployment.produce(name, [(b"key", value) for value in values])
    return topic


@pytest.mark.parametrize("wire_format", ["json", "avro", "protobuf"])
def test_a_configured_source_is_summarized(deployment, wire_format):
    with LocalRegistry() as registry:
        serialize = create_serializer(registry, wire_format)
        actions = ["FINISHED", "FINISHED", "BUFFERING", "SEEK"]
        topic = create_topic(
            deployment, "player", [serialize(build_record(action=a)) for a in actions]
        )
        source = {"topic": topic, "kind": "events", "format": wire_format, "fields": FIELDS}
        settings = {
            "sources": json.dumps([source | {"types": TYPES}]),
            "schema_registry": registry.url,
        }
        status, out, err = deployment.run("validate", "--topic", topic, "--json", **settings)
        mapped = deployment.run_json(
            "validate", "--topic", topic, "--type", "seek=skip", **settings
        )
        sampled = deployment.run_json("validate", "--topic", topic, "--sample", 3, **settings)
    assert status == 1
    assert "1 of 4 messages would be dead letters" in err
    summary = json.loads(out)
    assert [summary[key] for key in ("sampled", "valid", "ignored", "invalid")] == [4, 2, 1, 1]
    fields = {row["field"]: row for row in summary["fields"]}
    assert {field: row["path"] for field, row in fields.items()} == FIELDS | {
        "ms_played": "played_ms"
    }
    assert fields["timestamp"]["example"] == '"2024-03-05T06:41:00.123000Z"'
    assert summary["unused_paths"] == ["meta.device"]
    types = [tuple(row.values()) for row in summary["types"]]
    assert types == [("FINISHED", "play", 2), ("BUFFERING", "ignore", 1), ("SEEK", None, 1)]
    assert [(row["reason"][:5], row["offset"]) for row in summary["errors"]] == [("type:", 3)]
    assert (mapped["valid"], sampled["sampled"]) == (3, 3)


def test_an_unconfigured_topic_shows_the_paths_to_map(deployment):
    topic = create_topic(deployment, "player", [orjson.dumps(build_record(action="play"))])
    status, out, err = deployment.run(
        "validate", "--topic", topic, "--column", "timestamp=meta.time"
    )
    assert status == 1
    assert "timestamp: Field required" in err
    assert "timestamp=meta.time" in out
    assert "meta.device, meta.ts" in out
    status, out, _ = deployment.run("validate", "--topic", topic, "--column", "timestamp=meta.ts")
    assert status == 0
    assert "2024-03-05T06:41:00.123000Z" in out


def test_a_catalog_may_have_tombstones(deployment):
    topic = create_topic(deployment, "tracks", [b'{"id": 7, "energy": 0.5}', None])
    summary = deployment.run_json("validate", "--topic", topic, "--as", "tracks")
    assert (summary["valid"], summary["tombstones"]) == (1, 1)
    assert [row["example"] for row in summary["fields"]] == ['"7"', "0.5"]


def test_a_native_topic_is_read_without_aliases(deployment):
    topic = create_topic(deployment, "events", [b'{"user_id": 1, "track_id": 2, "ts": 0}'])
    status, _, err = deployment.run("validate", "--topic", topic)
    assert status == 1
    assert "timestamp: Field required" in err


def test_an_empty_or_missing_topic_is_an_error(deployment):
    topic = create_topic(deployment, "empty", [])
    assert "no usable messages" in deployment.run("validate", "--topic", topic).err
    status, _, err = deployment.run("validate", "--topic", f"{topic}.missing")
    assert status == 1
    assert f"{topic}.missing" in err
