import json
from datetime import UTC, datetime
from pathlib import Path

import pytest
from pydantic import ValidationError

from daypart.ranking.context import to_epoch_ms
from daypart.schemas import limits
from daypart.schemas.documents import MESSAGES, build_json_schema
from daypart.schemas.errors import format_validation_error
from daypart.schemas.messages import EVENT, RECOMMENDATION

PLAY = {"user_id": "u", "track_id": "t", "timestamp": "2024-03-05T07:41:00Z"}
REQUEST = {"request_id": "r", "user_id": "u", "candidates": [{"track_id": "t"}]}


def get_validation_error(schema, message):
    with pytest.raises(ValidationError) as caught:
        schema.validate_json(json.dumps(message))
    return format_validation_error(caught.value)


@pytest.mark.parametrize(
    "timestamp",
    [
        "2024-03-05T07:41:00Z",
        "2024-03-05 07:41:00",
        "2024-03-05T08:41:00+01:00",
        "20240305T074100Z",
        1709624460,
        1709624460.0,
        1709624460000,
        "1709624460",
    ],
)
def test_every_timestamp_format_gives_the_same_time(timestamp):
    event = EVENT.validate_json(json.dumps(PLAY | {"timestamp": timestamp}))
    assert (
        to_epoch_ms(event["timestamp"])
        == datetime(2024, 3, 5, 7, 41, tzinfo=UTC).timestamp() * 1000
    )


def test_integer_ids_become_strings_and_unknown_fields_are_dropped():
    event = EVENT.validate_json(json.dumps(PLAY | {"user_id": 7, "track_id": "007", "app": [1]}))
    assert (event["user_id"], event["track_id"]) == ("7", "007")
    assert "app" not in event


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"user_id": ""}, "user_id"),
        ({"user_id": 1.5}, "user_id"),
        ({"user_id": True}, "user_id"),
        ({"track_id": "t" * (limits.ID_LENGTH + 1)}, "track_id"),
        ({"timestamp": "yesterday"}, "timestamp"),
        ({"timestamp": float("inf")}, "timestamp"),
        ({"time_zone": "../etc/passwd"}, "time_zone"),
        ({"ms_played": -1}, "ms_played"),
        ({"features": {"energy": float("nan")}}, "features.energy"),
        ({"features": {"energy": 1e300}}, "features.energy"),
        ({"context": "calm"}, "context"),
    ],
)
def test_an_invalid_event_is_rejected_with_its_field_name(change, field):
    assert get_validation_error(EVENT, PLAY | change).startswith(f"{field}: ")


def test_an_odd_context_entry_is_left_out_of_its_event():
    context = {"nested": {"a": 1}, "long": "x" * 300, "x" * 300: 1, "mood": "calm"}
    assert EVENT.validate_python(PLAY | {"context": context})["context"] == {"mood": "calm"}


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"candidates": [{"track_id": "t"}] * (limits.CANDIDATES + 1)}, "candidates"),
        ({"candidates": [{"track_id": "t", "score": float("inf")}]}, "candidates.0.score"),
        ({"lambda": 1.5}, "lambda"),
        ({"scorer": "best"}, "scorer"),
        ({"limit": -1}, "limit"),
    ],
)
def test_an_invalid_request_is_rejected_with_its_field_name(change, field):
    assert get_validation_error(RECOMMENDATION, REQUEST | change).startswith(f"{field}: ")


def test_deep_nesting_is_rejected():
    nested = json.loads("[" * 250 + "]" * 250)
    assert "recursion limit" in get_validation_error(EVENT, PLAY | {"extra": nested})


@pytest.mark.parametrize("name", MESSAGES)
def test_the_published_schemas_are_current(name):
    """`daypart schema NAME > docs/schemas/NAME.json` regenerates one."""
    published = Path(__file__).parents[2] / "docs" / "schemas" / f"{name}.json"
    assert json.loads(published.read_text()) == build_json_schema(name)
