import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from daypart import api

DATASET = api.Synthetic(users=6, tracks=120, days=10)
EVENTS, TRACKS = DATASET.events(), DATASET.catalog()
PLAY = {"user_id": 7, "track_id": "t1", "timestamp": "2024-03-05T07:41:00Z"}


def test_responses_equal_those_of_replay(tmp_path):
    candidates = [{"track_id": f"t{n}", "score": 1 / n} for n in range(1, 40)]
    common_fields = {"timestamp": "2024-01-13T08:00:00Z", "candidates": candidates}
    requests = [
        common_fields | {"request_id": user + scorer, "user_id": user, "scorer": scorer}
        for user in ("u1", "u2", "nobody")
        for scorer in ("blend", "personal", "global")
    ]
    api.replay(EVENTS, TRACKS, pd.DataFrame(requests), out=tmp_path / "out.jsonl")
    replayed = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))

    reranker = api.Reranker(TRACKS)
    assert reranker.observe(EVENTS.iloc[::-1]) == len(EVENTS)
    assert reranker.rerank_many(requests) == replayed


def test_observe_deduplicates_and_forget_erases():
    reranker = api.Reranker(TRACKS)
    assert reranker.profile(7) is None
    assert [reranker.observe(PLAY), reranker.observe([PLAY]), reranker.observe([])] == [1, 0, 0]
    morning = reranker.profile("7")["conditions"]["time_of_day"]["morning"]
    assert (morning["plays"], morning["centroid"]["energy"]) == (1, TRACKS["energy"][0])
    reranker.forget(7)
    assert reranker.observe(PLAY) == 0
    assert reranker.profile(7) is None


def test_rerank_takes_plain_ids_and_the_fields_of_a_message():
    reranker = api.Reranker(TRACKS)
    reranker.observe(PLAY)
    response = reranker.rerank(
        7, TRACKS["track_id"][5::-1], lambda_=1, limit=1, context={"time_of_day": "morning"}
    )
    assert response["items"] == [{"track_id": "t1", "score": 1, "original_rank": 6}]
    numbered = reranker.rerank(np.int64(8), np.arange(3))
    assert [item["track_id"] for item in numbered["items"]] == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("call", "expected_message"),
    [
        (
            lambda reranker: reranker.observe([PLAY, PLAY | {"timestamp": "soon"}]),
            "event 2: timestamp",
        ),
        (
            lambda reranker: reranker.observe(pd.DataFrame([PLAY]).drop(columns="track_id")),
            "track_id",
        ),
        (lambda reranker: reranker.rerank(7, ["t1"], limt=3), "no field 'limt'"),
        (lambda reranker: reranker.rerank(7, ["t1"], scorer="best"), "scorer"),
        (lambda reranker: reranker.rerank(7, "t1"), "a list"),
    ],
)
def test_invalid_input_raises_and_applies_no_event(call, expected_message):
    reranker = api.Reranker()
    with pytest.raises(api.DaypartError, match=expected_message):
        call(reranker)
    assert reranker.profile(7) is None


def test_threads_lose_no_event():
    reranker = api.Reranker(TRACKS)
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(reranker.observe, (PLAY | {"event_id": n} for n in range(400))))
    assert reranker.profile(7)["events"] == 400
