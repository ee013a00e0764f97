import pandas as pd
import pytest

from daypart.batch.evaluation.replay import FirstStage, open_log
from daypart.batch.files import ordering
from daypart.batch.synthetic import Synthetic
from daypart.schemas.errors import DaypartError
from daypart.schemas.settings import RankingSettings

DAY_MS = 86_400_000
EVENTS = Synthetic(users=8, tracks=300, days=16).events()
START = EVENTS["timestamp"].min()


def generate_requests(events=EVENTS, **stage):
    with open_log(events, settings=RankingSettings(), first_stage=FirstStage(**stage)) as log:
        return list(log.requests)


def test_one_request_comes_just_before_each_session():
    starts = EVENTS[~(EVENTS.groupby("user_id")["timestamp"].diff() <= 1_800_000)]
    expected = list(
        zip(starts["timestamp"] - 1, starts["user_id"], starts["time_zone"], strict=True)
    )
    actual = [
        (time, message["user_id"], message["time_zone"]) for time, message in generate_requests()
    ]
    assert actual == expected[1:]  # nothing precedes the first to train on


def test_every_adds_requests_within_sessions():
    times = EVENTS.groupby("user_id")["timestamp"]
    mid_session = EVENTS[(times.cumcount() % 20 == 19) & (times.diff() <= 1_800_000)]
    extra = {time for time, _ in generate_requests(every=20)} - {
        time for time, _ in generate_requests()
    }
    assert extra == set(mid_session["timestamp"])


def test_favourites_are_the_most_played_in_the_window_at_the_last_training():
    time, message = generate_requests(window_days=5, candidates=20)[-1]
    trained_at = time - (time - START) % (7 * DAY_MS)
    plays = EVENTS[EVENTS["timestamp"].between(trained_at - 5 * DAY_MS, trained_at - 1)]
    plays = plays[plays["ms_played"] >= 30_000]
    play_counts = plays.loc[plays["user_id"] == message["user_id"], "track_id"].value_counts()
    known, new = message["candidates"][:16], message["candidates"][16:]
    assert [item["score"] for item in known] == play_counts.head(16).tolist()
    assert all(play_counts[item["track_id"]] == item["score"] for item in known)
    assert (
        len({item["track_id"] for item in new} & set(plays["track_id"]) - set(play_counts.index))
        == 4
    )


def test_the_window_holds_a_bounded_number_of_plays():
    assert max(len(message["candidates"]) for _, message in generate_requests(window_plays=7)) <= 7


def test_max_requests_draws_a_seeded_sample():
    sample = generate_requests(max_requests=20)
    assert len(sample) == 20
    assert (
        sample == generate_requests(max_requests=20) != generate_requests(max_requests=20, seed=1)
    )
    assert sample == [item for item in generate_requests(max_requests=0) if item in sample]


def test_neither_chunks_nor_duplicates_change_the_requests(monkeypatch):
    expected = generate_requests(max_requests=30, window_plays=10_000)
    monkeypatch.setattr(ordering, "CHUNK_ROWS", 100)
    assert (
        generate_requests(pd.concat([EVENTS, EVENTS]), max_requests=30, window_plays=10_000)
        == expected
    )


def test_a_trained_model_generates_lists_of_tracks_that_were_played_before():
    first_played = EVENTS.groupby("track_id")["timestamp"].min()
    requests = generate_requests(model="popularity", candidates=5, max_requests=10)
    assert len(requests) == 10
    for time, message in requests[1:]:
        assert len(message["candidates"]) == 5
        assert all(first_played[item["track_id"]] < time for item in message["candidates"])


@pytest.mark.parametrize(
    ("stage", "cause"),
    [
        ({"model": "nothing"}, "no model 'nothing'"),
        ({"model": "item-splitting"}, "needs ratings"),
        ({"candidates": 0}, "candidates"),
        ({"retrain_days": float("nan")}, "retrain days"),
        ({"max_requests": -1}, "max requests"),
    ],
)
def test_a_bad_option_is_named(stage, cause):
    with pytest.raises(DaypartError, match=cause):
        FirstStage(**stage)
