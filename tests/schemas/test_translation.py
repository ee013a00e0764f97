import json

import pytest
from pydantic import ValidationError

from daypart.schemas import limits
from daypart.schemas.surfaces import build_request_adapter
from daypart.schemas.translation import build_json_decoder

ADAPTER = build_request_adapter(frozenset(["radio"]))
REQUEST = {"request_id": "r", "user_id": "u", "candidates": [{"track_id": "a", "score": 0.5}]}
IDS = ["", "é" * limits.ID_LENGTH, "x" * (limits.ID_LENGTH + 1), "\ud800", 7, 10**30, 1.5, True]
NUMBERS = [0, 1, -1, 0.5, 3.0, 5_001, 10**30, 10**400, float("nan"), "1", "x", True, []]
CANDIDATE_VALUES = {"track_id": IDS, "score": NUMBERS, "pin": NUMBERS, "unknown": [{"a": [1]}]}
REQUEST_VALUES = {
    "user_id": IDS,
    "candidates": [[], [{}], [["a"]], ["a"], {}, [{"track_id": "a"}] * (limits.CANDIDATES + 1)],
    "timestamp": [
        *("2024-03-05T10:00:00.9999996+05:30", "2024-03-05 10:00-0800", "2024-03-05", "20240305"),
        *("1700000000", "", 1_700_000_000_123, 1.7e9, 10**30, True),
    ],
    "time_zone": ["europe/berlin", "Mars", 1],
    "context": [{"a": "b", "c": 1, "d": True, "e": 1.5, "f": 10**30}, {"a": {}}, []],
    "surface": ["radio", "other"],
    "exclude": [IDS[:2], ["a", 7], "a", {"a": 1}],
    **dict.fromkeys(["lambda", "limit", "explain"], (*NUMBERS, "yes")),
    "is_unlogged": [True],
}


def decode_or_list_errors(decode, message):
    try:
        return decode(json.dumps(message).encode())
    except ValidationError as error:
        return [(entry["loc"], entry["msg"]) for entry in error.errors()]


def assert_decoders_agree(message):
    expected = decode_or_list_errors(ADAPTER.validate_json, message)
    assert decode_or_list_errors(build_json_decoder(ADAPTER), message) == expected


@pytest.mark.parametrize("name", CANDIDATE_VALUES)
def test_a_candidate_decodes_as_the_schema_says(name):
    for value in (*CANDIDATE_VALUES[name], None):
        assert_decoders_agree(REQUEST | {"candidates": [{"track_id": "a", name: value}]})


@pytest.mark.parametrize("name", REQUEST_VALUES)
def test_a_request_decodes_as_the_schema_says(name):
    for value in (*REQUEST_VALUES[name], None):
        assert_decoders_agree(REQUEST | {name: value})


@pytest.mark.parametrize("message", [[], "text", {}, {"candidates": []}])
def test_another_document_gets_the_error_of_the_schema(message):
    assert_decoders_agree(message)
