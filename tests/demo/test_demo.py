"""`daypart demo`, on synthetic listeners and on a user's own log."""

import asyncio
import json
import signal
import socket
import time
from urllib.request import urlopen

import pytest
from demo_process import run_demo_dashboard
from deployment import wait_until
from traffic import get_track_ids

from daypart.batch.synthetic import Synthetic
from daypart.cli.main import main
from daypart.demo import dataset as demo_dataset
from daypart.demo import pipeline as demo_pipeline
from daypart.schemas.settings import Settings

SMALL = Synthetic(users=4, tracks=60, days=7, sessions_a_day=4)
HEADER = "user_id,track_id,timestamp,ms_played\n"


@pytest.fixture
def demo(capsys):
    def run(*arguments):
        status = main(["demo", *map(str, arguments)])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def events(tmp_path):
    SMALL.events().to_csv(tmp_path / "events.csv", index=False)
    return tmp_path / "events.csv"


@pytest.fixture
def tracks(tmp_path):
    SMALL.catalog().to_csv(tmp_path / "tracks.csv", index=False)
    return tmp_path / "tracks.csv"


def fetch_json(url):
    with urlopen(url, timeout=60) as response:
        return json.load(response)


def test_each_time_of_day_promotes_the_preferred_style(demo):
    dataset = demo_dataset.generate_dataset(Settings(), None)
    preferred = dataset.synthetic.listeners().iloc[0]

    def count_style(items, style):
        return sum(dataset.styles[item["track_id"]] == style for item in items[:10])

    morning, night = json.loads(demo("--json")[1])["answers"]
    assert sorted(get_track_ids(morning)) == sorted(get_track_ids(night))
    for response, other in ((morning, night), (night, morning)):
        style = preferred[response["context"]["time_of_day"]]
        upstream = sorted(response["items"], key=lambda item: item["original_rank"])
        assert count_style(response["items"], style) > count_style(upstream, style)
        assert count_style(response["items"], style) > count_style(other["items"], style)


def test_report_is_labelled_synthetic_and_needs_no_features(demo, monkeypatch):
    monkeypatch.setenv("DAYPART_FEATURES", "audio[8]")
    status, out, _ = demo("--listener", "u2")
    assert status == 0
    for words in ("synthetic listeners", "no centroids", "One list for u2", "08:00", "01:00"):
        assert words in out


def test_user_log_with_tracks_is_ranked_by_features(demo, events, tracks):
    out = demo("--events", events, "--tracks", tracks, "--scorer", "personal", "--json")[1]
    profile, (morning, night), _ = json.loads(out).values()
    counts = SMALL.events()["user_id"].value_counts()
    assert (profile["user_id"], profile["events"]) == (counts.idxmax(), counts.max())
    assert profile["conditions"]["time_of_day"]["morning"]["plays"] > 0
    assert (morning["scorer"], morning["profile"]) == ("personal", "personal")
    assert get_track_ids(morning) != get_track_ids(night)


def test_user_log_without_tracks_is_ranked_by_history(demo, events):
    profile, (morning, _), _ = json.loads(demo("--events", events, "--json")[1]).values()
    ranks = [item["original_rank"] for item in morning["items"]]
    assert profile["conditions"] == {}
    assert ranks != sorted(ranks)


def test_single_event_runs_and_control_characters_are_escaped(demo, tmp_path):
    (tmp_path / "one.csv").write_text(f"{HEADER}a\x1b[2J,t\x1b[2J,2024-03-05T07:41:00Z,\n")
    status, out, _ = demo("--events", tmp_path / "one.csv")
    assert status == 0
    assert "(was 1)" in out
    assert "\x1b" not in out
    assert "synthetic" not in out


@pytest.mark.parametrize(
    ("text", "arguments", "cause"),
    [
        (None, ["--tracks", "tracks.csv"], "--tracks needs --events"),
        (None, ["--port", "8000"], "--port needs --dashboard"),
        (None, ["--dashboard", "--port", "70000"], "from 0 to 65535"),
        (None, ["--listener", "nobody"], "'nobody' has no events"),
        (None, ["--events", "missing.csv"], "missing.csv"),
        (HEADER, [], "holds no events"),
        ("user_id,track_id\nu,t\n", [], "timestamp"),
        (f"{HEADER}u,t,yesterday,\n", [], "line 2"),
        (f"{HEADER}u,t,2024-03-05T07:41:00Z,900\n", [], "only skips"),
        (HEADER + "u,t,2024-03-05T07:41:00Z,\n" * 4, [], "3 events at most"),
    ],
)
def test_bad_input_gets_one_message(demo, tmp_path, monkeypatch, text, arguments, cause):
    monkeypatch.setattr(demo_dataset, "MAX_EVENTS", 3)
    if text is not None:
        (tmp_path / "log.csv").write_text(text)
        arguments = ["--events", tmp_path / "log.csv"]
    status, out, err = demo(*arguments)
    assert (status, out) == (1, "")
    assert cause in err.splitlines()[-1]


def test_a_port_in_use_is_refused(demo, events):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        status, _, err = demo("--events", events, "--dashboard", "--port", port)
    assert status == 1
    assert f"can't serve HTTP on 127.0.0.1:{port}" in err


def test_synthetic_events_flow_until_ctrl_c(monkeypatch):
    monkeypatch.setenv("DAYPART_HTTP", "0.0.0.0:6066")
    with run_demo_dashboard() as (process, url):
        assert url.startswith("http://127.0.0.1:")
        before = fetch_json(f"{url}v1/status")["events"]
        wait_until(lambda: fetch_json(f"{url}v1/status")["events"] > before)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0
        assert len(process.stderr.readlines()) == 1


def test_user_log_gets_no_synthetic_events_and_stops_on_sigterm(events):
    with run_demo_dashboard("--events", events) as (process, url):
        time.sleep(1)
        assert fetch_json(f"{url}v1/status")["events"] == len(SMALL.events())
        samples = fetch_json(f"{url}v1/samples")
        assert {item["user_id"] for item in samples["lists"]} == set(SMALL.user_ids)
        assert "synthetic" not in samples["description"]
        process.terminate()
        assert process.wait(30) == 0


async def test_simulation_has_bounded_memory_and_no_duplicates(monkeypatch):
    monkeypatch.setattr(demo_pipeline, "_TICK_SECONDS", 0)
    monkeypatch.setattr(demo_pipeline, "_TICK_MS", 86_400_000)
    dataset = demo_dataset.Dataset(SMALL.events(), [SMALL.catalog()], ["u1"])
    pipeline = demo_pipeline.Pipeline(Settings(shards=4, redis_timeout_ms=60_000))
    sample = pipeline.worker.metrics.registry.get_sample_value
    async with pipeline.run_on(dataset):
        before = await pipeline.worker.read_profile("u1")
        lists = demo_dataset.build_requests(dataset)
        task = asyncio.create_task(pipeline.simulate_traffic(SMALL, lists))
        while sample("daypart_events_total") < 4 * len(dataset.events):
            assert not (await asyncio.wait([task], timeout=0.05))[0]
        task.cancel()
        after = await pipeline.worker.read_profile("u1")
    assert after["events"] > 2 * before["events"]
    assert sample("daypart_events_ignored_total") == 0
    assert len(pipeline.broker.get_topic("events").messages) < len(dataset.events) / 2
    assert len(pipeline.broker.get_topic("reranked").messages) <= 1
