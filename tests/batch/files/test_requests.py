import json

import pandas as pd
import pytest
from reading import dump_json_lines, expect_error, load_requests

from daypart.batch.files import detect_kind
from daypart.schemas.messages import RECOMMENDATION

MESSAGES = [
    {
        "request_id": "r1",
        "user_id": "007",
        "timestamp": "2024-03-06T07:02:00+05:30",
        "context": {"activity": "run"},
        "candidates": [{"track_id": "a", "score": 0.9}, {"track_id": "NA", "score": 0.0}],
        "lambda": 0.0,
        "opposite": False,
        "limit": 1,
    },
    {"request_id": "r2", "user_id": "8", "candidates": [{"track_id": "b", "score": 1.0}]},
]
EXPECTED = [RECOMMENDATION.validate_python(message) for message in MESSAGES]
AS_JSON = [
    {k: json.dumps(v) if k in {"context", "candidates"} else v for k, v in m.items()}
    for m in MESSAGES
]
FILES = {
    "a.jsonl": dump_json_lines(MESSAGES),
    "a.json": json.dumps(MESSAGES),
    "a.parquet": pd.DataFrame(MESSAGES).to_parquet(),
    "cells.csv": pd.DataFrame(AS_JSON).to_csv(index=False),
    "candidates.csv": (
        "request_id,user_id,timestamp,activity,lambda,opposite,limit,rank,track_id,title,score\n"
        "r1,007,2024-03-06T07:02:00+05:30,run,0,FALSE,1,2,NA,Two,0\n"
        "r2,8,,,,,,1,b,,1\n"
        "r1,007,,,,,,1,a,One,0.9\n"
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_every_layout_gives_the_same_messages(write_file, name):
    path = write_file(FILES[name], name)
    messages = load_requests(path)
    assert messages == EXPECTED
    assert messages[0]["timestamp"].utcoffset() == EXPECTED[0]["timestamp"].utcoffset()
    assert detect_kind(path) == "requests"


def test_candidates_may_be_ids_or_empty():
    frame = pd.DataFrame({"request_id": [1, 2], "user_id": "u", "candidates": [["a", 7], []]})
    lists = [message["candidates"] for message in load_requests(frame)]
    assert lists == [[{"track_id": "a"}, {"track_id": "7"}], []]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            dump_json_lines([MESSAGES[1], MESSAGES[0] | {"lambda": 2}]),
            "line 2: lambda: .* less than",
        ),
        (
            dump_json_lines([MESSAGES[1], MESSAGES[0] | {"candidates": [{}]}]),
            "line 2: candidates.0",
        ),
        (
            dump_json_lines([MESSAGES[1], MESSAGES[0] | {"context": 3}]),
            "line 2: context '3' is not an",
        ),
        ('request_id,user_id,candidates\nr2,u,"[1]"\nr1,u,a b\n', "line 3: .* is not JSON"),
        ("request_id,user_id,track_id\nr2,u,a\nr2,v,b\n", "line 3: user_id differs from line 2"),
    ],
)
def test_a_bad_request_raises_or_is_skipped(write_file, text, message):
    with expect_error(message):
        load_requests(write_file(text))
    assert [m["request_id"] for m in load_requests(write_file(text), skip_bad_rows=True)] == ["r2"]
