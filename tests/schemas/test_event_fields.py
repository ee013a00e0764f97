import json
from datetime import UTC, timedelta, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st

from daypart.ranking.context import split_timestamps, to_epoch_ms
from daypart.schemas import limits
from daypart.schemas.event_fields import decode_event_fields
from daypart.schemas.messages import EVENT

PLAY = {"user_id": "u", "track_id": "t", "timestamp": "2024-03-05T10:00:00Z"}
IDS = ["", "é" * limits.ID_LENGTH, "x" * (limits.ID_LENGTH + 1), "\ud800", 7, 1.5, True, None]
VALUES = {
    **dict.fromkeys(["user_id", "track_id", "event_id", "request_id"], IDS),
    "timestamp": [
        *("2024-03-05T10:00:00.9999996+05:30", "2024-03-05 10:00-0800", "2024-03-05T10:00:00"),
        *("2024-03-05T24:00:00Z", "2024-03-05T23:59:60Z", "0001-01-01T00:00:00+01:00"),
        *("20240305", "2024-03-05", "1700000000", "", 1_700_000_000_123, 1.7e9, True, None, []),
    ],
    "type": ["like", "LIKE", "", 1, None],
    "time_zone": ["europe/berlin", "+0530", "", "Mars", 1, {}, None],
    "ms_played": [0, -1, 1.5, "12", 10**30, 10**400, float("nan"), float("inf"), True, None],
    "context": [{"a": "b", "c": 1, "d": True, "e": None}, {"a": {}}, {}, [], "", 0, False, None],
    "features": [{"energy": 0.5, "v": [1, 2], "uri": "x"}, {"energy": 1e300}, {"e": True}, 0, None],
    "unknown": ["\ud800", 1],
}
ZONES = st.sampled_from([None, UTC, timezone(timedelta(hours=-3, minutes=-30))])


def assert_matches_schema(values, fields):
    for row, value in enumerate(values):
        expected = EVENT.validate_json(value)
        actual = {name: column[row] for name, column in fields.items()}
        assert actual == dict.fromkeys(fields) | expected
        assert actual["timestamp"].utcoffset() == expected["timestamp"].utcoffset()


@pytest.mark.parametrize("name", VALUES)
def test_decoded_fields_equal_those_of_the_schema(name):
    for value in VALUES[name]:
        values = [json.dumps(event).encode() for event in (PLAY, PLAY | {name: value})]
        if fields := decode_event_fields(values):
            assert_matches_schema(values, fields)


def test_usual_events_are_decoded():
    optional = {"event_id": "e", "type": "skip", "time_zone": "utc", "ms_played": 5}
    events = PLAY, PLAY | optional, PLAY | {"timestamp": 1_700_000_000, "context": {"a": 1}}
    values = [json.dumps(event).encode() for event in events]
    assert_matches_schema(values, decode_event_fields(values))


@pytest.mark.parametrize(
    "value",
    [None, b"", b"{}", b"[]", b"\xff", json.dumps(PLAY).encode() + b" " * limits.MESSAGE_BYTES],
    ids=range(6),
)
def test_invalid_value_is_left_to_the_schema(value):
    assert decode_event_fields([json.dumps(PLAY).encode(), value]) is None


@given(st.lists(st.datetimes(timezones=ZONES), max_size=4))
def test_timestamps_convert_as_they_do_singly(moments):
    assert split_timestamps(moments)[0].tolist() == list(map(to_epoch_ms, moments))
