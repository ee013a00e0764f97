import json
import random
import re
import subprocess
import sys
from datetime import datetime

import pandas as pd
import pytest
from traffic import get_track_ids

from daypart.batch.evaluation.metrics import LIST_METRICS
from daypart.batch.evaluation.replay import FirstStage, Relevance, open_log
from daypart.batch.evaluation.replay.run import replay
from daypart.batch.synthetic import Synthetic
from daypart.cli.main import main
from daypart.ranking.weights import build_upstream_weights
from daypart.schemas.settings import RankingSettings

SYNTHETIC = Synthetic(users=12, tracks=300, days=14)
EVENTS, TRACKS = SYNTHETIC.events(), SYNTHETIC.catalog()


@pytest.fixture(scope="module")
def requests():
    stage = FirstStage(candidates=30, every=20)
    with open_log(EVENTS, settings=RankingSettings(), first_stage=stage) as log:
        return [m | {"timestamp": m["timestamp"].isoformat()} for _, m in log.requests]


@pytest.fixture
def run_replay(tmp_path, capsys, requests):
    """A function that runs the command, and returns its report and its responses by request ID."""

    def run_replay(*options, events=EVENTS, messages=requests):
        events.to_csv(tmp_path / "events.csv", index=False)
        TRACKS.to_csv(tmp_path / "tracks.csv", index=False)
        arguments = ["--events", tmp_path / "events.csv", "--tracks", tmp_path / "tracks.csv"]
        if messages is not None:
            (tmp_path / "requests.jsonl").write_text("\n".join(map(json.dumps, messages)))
            arguments += ["--requests", tmp_path / "requests.jsonl"]
        out = tmp_path / "out.jsonl"
        assert main(["replay", "--json", *map(str, [*arguments, "--out", out, *options])]) == 0
        responses = map(json.loads, out.read_text().splitlines())
        return json.loads(capsys.readouterr().out), {a["request_id"]: a for a in responses}

    return run_replay


def get_scorer_rows(report):
    return {row["scorer"]: row for row in report["tables"]["scorers"]}


@pytest.mark.parametrize("scorer", ["blend", "personal", "global"])
def test_truncating_the_log_after_a_request_does_not_change_its_response(
    run_replay, requests, scorer
):
    _, full = run_replay("--scorer", scorer)
    for message in requests[40::110]:
        time = datetime.fromisoformat(message["timestamp"]).timestamp() * 1000
        past = EVENTS[EVENTS["timestamp"] <= round(time)]
        _, truncated = run_replay("--scorer", scorer, events=past, messages=[message])
        assert truncated == {message["request_id"]: full[message["request_id"]]}
        assert get_track_ids(truncated[message["request_id"]]) != [
            c["track_id"] for c in message["candidates"]
        ]


def test_truncating_the_log_does_not_change_generated_requests(run_replay):
    _, full = run_replay(messages=None)
    _, truncated = run_replay(events=EVENTS.head(1_500), messages=None)
    assert 100 < len(truncated) < len(full)
    assert truncated.items() <= full.items()


def test_the_order_of_the_files_and_duplicate_events_change_nothing(run_replay, requests):
    events = EVENTS.drop_duplicates("timestamp")
    shuffled = pd.concat([events, events.tail(500)]).sample(frac=1, random_state=0)
    report, responses = run_replay(events=events)
    other, other_responses = run_replay(
        events=shuffled, messages=random.Random(0).sample(requests, len(requests))
    )
    assert other_responses == responses
    assert other["tables"]["scorers"] == report["tables"]["scorers"]


def test_the_report_compares_every_scorer(run_replay):
    report, _ = run_replay()
    tables, rows = report["tables"], get_scorer_rows(report)
    assert rows["personal, opposite"]["gain_high"] < 1 < rows["personal"]["gain_low"]
    assert rows["personal"]["ndcg"] > rows["global"]["ndcg"]
    assert rows["blend"]["gain_low"] > 1
    assert all(0 < row["coverage_percent"] <= 100 for row in rows.values())
    for name in LIST_METRICS:
        row = tables["metrics"][-1] | rows["blend"]
        assert row[f"{name}_low"] < row[name] < row[f"{name}_high"]

    curve = {row["lambda"]: row["personal"] for row in tables["lambda"]}
    assert curve[0] == pytest.approx(rows["upstream"]["ndcg"])
    assert curve[0.3] == pytest.approx(rows["personal"]["ndcg"])

    splits = pd.DataFrame(tables["splits"]).set_index(["split", "value"])
    assert list(splits.loc["time_of_day"].index) == ["night", "morning", "afternoon", "evening"]
    assert list(splits.loc["session"].index) == ["start", "middle"]
    assert list(splits.loc["relevant tracks"].index) == ["repeat", "never played"]
    for parts in (
        splits.loc["time_of_day"],
        splits.loc["session"],
        pd.DataFrame(tables["periods"]),
    ):
        total = (parts["blend"] * parts["requests"]).sum()
        assert total / report["facts"]["scored"] == pytest.approx(rows["blend"]["ndcg"])


def test_coverage_and_repeats_match_the_responses(run_replay, requests, monkeypatch):
    monkeypatch.setenv("DAYPART_REPEAT_SHARE", "0.5")
    report, responses = run_replay()
    first = EVENTS.groupby(["user_id", "track_id"])["timestamp"].min().to_dict()
    tops = [
        (track, first.get((m["user_id"], track), 1e99) <= round(time.timestamp() * 1000))
        for m in requests
        for time in [datetime.fromisoformat(m["timestamp"])]
        for track in get_track_ids(responses[m["request_id"]])[:10]
    ]
    tracks, repeats = zip(*tops, strict=True)
    blend = get_scorer_rows(report)["blend"]
    assert blend["coverage_percent"] == pytest.approx(100 * len(set(tracks)) / len(TRACKS))
    assert blend["repeat_percent"] == pytest.approx(100 * sum(repeats) / len(repeats))


def test_request_fields_apply_unless_an_option_overrides_them(run_replay):
    base = {"user_id": "u1", "candidates": [{"track_id": f"t{n}"} for n in range(1, 9)]}
    messages = [
        base | {"request_id": "now"},
        base | {"request_id": "early", "timestamp": "2001-01-01T00:00:00Z"},
        base | {"request_id": "unknown user", "user_id": "nobody", "scorer": "personal"},
        base | {"request_id": "tuned", "lambda": 1, "limit": 3, "explain": True},
        base | {"request_id": "empty", "candidates": []},
    ]
    report, responses = run_replay(messages=messages)
    assert "nothing to score" in report["summary"]
    assert {
        name: (a["scorer"], a["profile"], len(a["items"])) for name, a in responses.items()
    } == {
        "now": ("blend", "personal", 8),
        "early": ("blend", "none", 8),
        "unknown user": ("personal", "global", 8),
        "tuned": ("personal", "personal", 3),
        "empty": ("blend", "personal", 0),
    }
    assert "explanation" in responses["tuned"]["items"][0]

    _, similar = run_replay("--lambda", 1, messages=messages)
    _, opposite = run_replay("--lambda", 1, "--opposite", messages=messages)
    assert get_track_ids(opposite["now"]) == get_track_ids(similar["now"])[::-1]
    _, kept = run_replay("--scorer", "upstream", messages=messages)
    assert get_track_ids(kept["tuned"]) == ["t1", "t2", "t3"]


def test_a_surface_applies_to_the_responses_and_to_every_scorer(run_replay):
    report, responses = run_replay("--surface", "discover")
    assert {response["surface"] for response in responses.values()} == {"discover"}
    assert {row["repeat_percent"] for row in report["tables"]["scorers"]} == {0}
    assert "All of those tracks were new music" in report["summary"]


def test_two_sets_of_weights_are_compared_on_the_same_requests():
    report = replay(EVENTS, TRACKS, baseline_weights=build_upstream_weights(), surface="discover")
    row, gains = report.frame("weights").iloc[0], report.frame().set_index("scorer")
    assert row[["ratio", "ratio_low"]].tolist() == pytest.approx(
        gains.loc["blend", ["gain", "gain_low"]].tolist()
    )
    assert "made up" in report.text


def test_the_report_names_the_real_cause(run_replay, requests):
    untimed = [message | {"timestamp": None} for message in requests[:5]]
    assert "5 of the 5 requests have no timestamp" in run_replay(messages=untimed)[0]["summary"]
    renamed = EVENTS.assign(track_id="x" + EVENTS["track_id"])
    assert "The catalogue has 0 of" in run_replay(events=renamed)[0]["summary"]


def test_requests_get_responses_even_if_the_log_is_empty(run_replay, requests):
    _, responses = run_replay(events=EVENTS.head(0))
    assert len(responses) == len(requests)


def test_since_drops_earlier_requests_but_learns_from_earlier_events(run_replay, requests):
    _, full = run_replay()
    _, later = run_replay("--since", "2024-01-10")
    assert later == {
        m["request_id"]: full[m["request_id"]] for m in requests if m["timestamp"] >= "2024-01-10"
    }


def test_the_report_flags_in_sample_weights(run_replay, tmp_path, capsys):
    run_replay()
    files = [
        f"--{name}={next(tmp_path.glob(name + '.*'))}" for name in ("events", "tracks", "requests")
    ]
    assert main(["fit", *files, "--until", "2024-01-10", "--out", str(tmp_path / "weights")]) == 0
    capsys.readouterr()
    report, responses = run_replay("--weights", tmp_path / "weights")
    assert report["facts"]["in_sample"]
    since = re.search(r"--since (\S+)\.", report["summary"])[1]
    assert "2024-01-09" < since <= "2024-01-10"
    assert {response["weights_version"] for response in responses.values()} == {
        report["facts"]["weights"]
    }
    report, _ = run_replay("--weights", tmp_path / "weights", "--since", since)
    assert not report["facts"]["in_sample"]


def test_a_single_user_spotify_export_gives_a_report(tmp_path, capsys):
    events = Synthetic(users=1, days=120).events()
    times = pd.to_datetime(events["timestamp"], unit="ms").dt.strftime("%Y-%m-%d %H:%M")
    export = {"endTime": times, "artistName": "An artist", "trackName": events["track_id"]}
    path, page = tmp_path / "StreamingHistory_music_0.json", tmp_path / "report.html"
    pd.DataFrame(export | {"msPlayed": events["ms_played"].astype(int)}).to_json(
        path, orient="records"
    )
    assert main(["replay", "--events", str(path), "--html", str(page), "--json"]) == 0
    rows = get_scorer_rows(json.loads(capsys.readouterr().out))
    assert list(rows) == ["upstream", "blend"]
    assert rows["blend"]["gain_low"] < rows["blend"]["gain"] < rows["blend"]["gain_high"]
    assert "resampling weeks" in page.read_text()


def test_events_that_carry_features_need_no_tracks():
    inline = replay(EVENTS.merge(TRACKS.drop(columns="style"), how="left")).frame()
    assert inline["ndcg"].tolist() == replay(EVENTS, TRACKS).frame()["ndcg"].tolist()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--lambda", "2"], "lambda"),
        (["--since", "2024"], "not a time"),
        (["--weights", "nowhere"], "nowhere"),
        (["--out", "events.csv"], "is an input"),
        (["--html", "out.jsonl"], "the same file"),
        (["--requests", "events.csv"], "request_id"),
        (["--surface", "radio"], "the surfaces are discover"),
        (["-k", "0"], "rank"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(tmp_path, monkeypatch, capsys, options, cause):
    monkeypatch.chdir(tmp_path)
    EVENTS.head(50).to_csv("events.csv", index=False)
    assert main(["replay", "--events", "events.csv", "--out", "out.jsonl", *options]) == 1
    assert cause in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["events.csv"]


def test_the_real_figures_agree_with_an_independent_scorer(shared, tmp_path):
    names = "events.csv.gz", "tracks.csv.gz", "requests.jsonl.gz"
    files = [shared / "data" / "listening" / name for name in names]
    report = replay(*files, since="2024-07-01", out=tmp_path / "out.jsonl")
    ndcg = report.frame().set_index("scorer")["ndcg"]
    tool = [sys.executable, shared / "tools" / "score_replay.py", tmp_path / "out.jsonl"]
    tool += ["--exclude", "recent"]
    stdout = subprocess.run(tool, capture_output=True, text=True, check=True).stdout
    assert stdout == f"NDCG@10 {ndcg['blend']:.4f} over {report.facts['scored']} requests\n"
    report = replay(*files, since="2024-07-01", relevance=Relevance(count_recent=True))
    ndcg = report.frame().set_index("scorer")["ndcg"]
    assert ndcg["upstream"] == pytest.approx(0.0558, abs=5e-5)
    assert ndcg["personal"] == pytest.approx(0.0544, abs=5e-5)
