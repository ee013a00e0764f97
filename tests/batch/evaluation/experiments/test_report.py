"""The report, from small exports whose outcomes are known."""

import json
import math
from datetime import UTC, datetime, timedelta

import pyarrow.parquet as pq
import pytest

from daypart import api
from daypart.batch import files
from daypart.batch.files import export_format
from daypart.ranking.features import FeatureSet

START = datetime(2024, 3, 5, tzinfo=UTC)
TRACKS = [
    {"track_id": "a", "artist_id": "x", "duration_ms": 120_000},
    {"track_id": "b", "artist_id": "x"},
    {"track_id": "c", "artist_id": "y"},
]
ARMS = {"treatment": {"share": 0.5}, "control": {"share": 0.5}}


def build_list(user, request_id="r", minute=0, arm=None, request=None, **fields):
    candidates = [{"track_id": track_id} for track_id in "abc"]
    return {
        "request": {"request_id": request_id, "user_id": user, "candidates": candidates}
        | (request or {}),
        "timestamp": f"{START + timedelta(minutes=minute):%FT%T}.000Z",
        "track_ids": ["c", "b", "a"],
        "experiment": arm and "test",
        "arm": arm,
        "scorer": "blend",
        "holdout": False,
        "degraded": False,
    } | fields


def build_event(user, track_id, minute, **fields):
    timestamp = START + timedelta(minutes=minute)
    return {"user_id": user, "track_id": track_id, "timestamp": timestamp, **fields}


@pytest.fixture
def run_report(tmp_path):
    def write_and_report(lists, events, settings=None, tracks=TRACKS, **options):
        settings = api.Settings(**settings or {})
        for name, table in {
            "served": export_format.build_served_table(lists),
            "events": export_format.build_event_table(events),
            "tracks": export_format.build_track_table(tracks, FeatureSet(settings)),
        }.items():
            pq.write_table(table, tmp_path / f"{name}.parquet")
        report = api.report_experiment(tmp_path, settings=settings, **options)
        assert report.text in " ".join(report.to_text().split())
        return json.loads(report.to_json())

    return write_and_report


def test_events_join_by_request_id_or_by_track_and_time_and_count_once(run_report):
    lists = [build_list("u", f"r{i}", minute=200 * i) for i in range(4)]
    events = [
        build_event("u", "b", -500),  # makes the artist x familiar
        build_event("u", "a", 1),  # r0, for the catalogue's 2 minutes
        build_event("u", "a", 1),
        build_event("u", "a", 1, type="like"),
        build_event("u", "c", 199, request_id="r1", ms_played=60_000),  # a slow device clock
        build_event("u", "c", 401, request_id="r1", ms_played=6_000, event_id="e"),
        build_event("u", "c", 402, request_id="r1", ms_played=6_000, event_id="e"),
        build_event("u", "a", 403, request_id="not logged"),
        build_event("u", "not a candidate", 404),
        build_event("u", "a", 661),  # after r3's window
        build_event("another user", "a", 1, request_id="r3"),
    ]
    report = run_report(lists, events[::-1])
    expected_facts = {
        "verdict": "no_comparison",
        "events_joined_by_id": 2,
        "events_joined_by_time": 2,
        "events_not_joined": 4,
        "duplicate_events": 2,
    }
    assert {name: report["facts"][name] for name in expected_facts} == expected_facts
    [arm] = report["tables"]["arms"]
    expected = {
        "play_rate": 2 / 4,
        "skip_rate": 1 / 3,
        "like_rate": 1 / 4,
        "new_artist_rate": 1 / 2,
        "listening_minutes": 3.1,
    }
    assert {name: arm[name] for name in expected} == pytest.approx(expected)


def test_ndcg_compares_the_served_order_with_the_upstream_order(run_report):
    lists = [build_list("u"), build_list("no plays")]
    [row] = run_report(lists, [build_event("u", "c", 1)])["tables"]["ndcg"]
    assert (row["lists"], row["served_ndcg"]) == (1, 1)
    assert row["upstream_ndcg"] == pytest.approx(1 / math.log2(4))


@pytest.mark.parametrize(
    ("user_counts", "play_counts", "verdict"),
    [
        ((60, 60), (15, 45), "better"),
        ((60, 60), (45, 15), "worse"),
        ((60, 60), (30, 33), "inconclusive"),
        ((60, 60), (60, 60), "inconclusive"),
        ((60, 60), (0, 0), "too_little_data"),
        ((10, 10), (0, 10), "too_little_data"),
        ((5, 0), (0, 0), "too_little_data"),
        ((40, 120), (5, 110), "sample_ratio_mismatch"),
    ],
)
def test_verdict(run_report, user_counts, play_counts, verdict):
    arms = ["control", "treatment"]
    lists = [
        build_list(f"{arm}{i}", arm=arm)
        for arm, count in zip(arms, user_counts, strict=True)
        for i in range(count)
    ]
    lists += [build_list("old", arm="control", experiment="old"), build_list("no arm")]
    events = [
        build_event(f"{arm}{i}", "a", 1)
        for arm, count in zip(arms, play_counts, strict=True)
        for i in range(count)
    ]
    report = run_report(lists, events, {"experiment": {"name": "test", "arms": ARMS}}, tracks=[])
    assert (report["facts"]["verdict"], report["facts"]["lists_outside_arms"]) == (verdict, 2)
    assert [(row["arm"], row["users"]) for row in report["tables"]["arms"]] == list(
        zip(arms, user_counts, strict=True)
    )


def test_a_holdout_is_compared_from_its_first_list_on(run_report):
    lists = [build_list("before", minute=-1), build_list("u"), build_list("h", holdout=True)]
    report = run_report(lists, [], {"holdout": 0.5})
    users = [(row["arm"], row["users"]) for row in report["tables"]["arms"]]
    assert users == [("holdout", 1), ("reranked", 1)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "tset"}, "the log has 'test'"),
        ({"control": "b"}, "the arms are a"),
        ({"since": "2025-01-01"}, "no served lists"),
    ],
)
def test_errors_name_their_cause(run_report, options, message):
    with pytest.raises(api.DaypartError, match=message):
        run_report([build_list("u", arm="a")], [], **options)


def test_the_reader_of_requests_restores_an_exported_request(run_report, tmp_path):
    request = {
        "candidates": [{"track_id": "007", "score": 0.5, "pin": 2}, {"track_id": "b"}],
        "timestamp": datetime.fromisoformat("2024-03-05T09:00+09:00"),
        "context": {"activity": "run", "volume": 3},
        "exclude": ["z"],
        "surface": "discover",
        "limit": 5,
    }
    run_report([build_list("u", request=request), build_list("v")], [])
    [[actual, plain]] = files.read_requests(tmp_path / "served.parquet")
    assert actual["timestamp"] == request["timestamp"]
    assert actual["time_zone"] == "+09:00"
    assert (actual["context"]["activity"], str(actual["context"]["volume"])) == ("run", "3")
    assert (actual["exclude"], actual["surface"], actual["limit"]) == (["z"], "discover", 5)
    candidates = [{k: v for k, v in c.items() if v is not None} for c in actual["candidates"]]
    assert candidates == request["candidates"]
    assert not {"scorer", "time_zone", "limit"} & set(plain)


def test_extreme_timestamps_stop_neither_the_report_nor_the_readers(run_report, tmp_path):
    times = ["0000-12-31T15:00:00.000Z", "10000-01-01T08:00:00.000Z"]
    lists = [build_list("u"), *(build_list("u", time, timestamp=time) for time in times)]
    events = [build_event("u", "a", 1), build_event("u", "a", 0) | {"timestamp": datetime.max}]
    assert run_report(lists, events)["facts"]["lists"] == 3
    options = api.ReadOptions(skip_bad_rows=True, trust_units=True)
    [requests] = files.read_requests(tmp_path / "served.parquet", options)
    assert [request["request_id"] for request in requests] == ["r"]
    [frame] = files.read_events(tmp_path / "events.parquet", api.Settings(), options)
    assert frame["timestamp"].iloc[0] == START.timestamp() * 1_000 + 60_000
