"""One worker, configured by a TOML file alone: sources, the guide, an export and retraining."""

import asyncio
import json
import re
import shlex
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from confluent_kafka.admin import NewTopic
from deployment import LONG_REDIS_TIMEOUT, Deployment
from schema_registry import LocalRegistry
from source_examples import build_avro_record
from worker_process import wait_until

from daypart.stream.admin.tail import read_topic_tail

DOCUMENT = (Path(__file__).parents[3] / "docs/experiments.md").read_text()
[GUIDE_CONFIG] = re.findall(r"```toml\n(.*?)```", DOCUMENT, re.DOTALL)
SETUP_COMMANDS, SERVING_COMMANDS, REPORT_COMMANDS = re.findall(
    r"```sh\n(.*?)```", DOCUMENT, re.DOTALL
)
CONFIG = """
schema_registry = "{registry}"
features = ["energy", "valence"]
served_per_second = 100_000
{guide}
[[sources]]
topic = "{prefix}.speaker"
kind = "events"
format = "avro"
fields = {{ user_id = "account", track_id = "song", timestamp = "at" }}

[[sources]]
topic = "{prefix}.songs"
kind = "catalog"
format = "protobuf"
fields = {{ track_id = "key", features.energy = "audio.energy", features.valence = "audio.mood" }}
"""
SONG_PROTO = """
    name: "song.proto" syntax: "proto3"
    message_type {
      name: "Song"
      field { name: "key" number: 1 type: TYPE_STRING }
      field { name: "audio" number: 2 type_name: "Audio" }
    }
    message_type {
      name: "Audio"
      field { name: "energy" number: 1 type: TYPE_DOUBLE }
      field { name: "mood" number: 2 type: TYPE_DOUBLE }
    }"""
START = datetime(2024, 3, 5, tzinfo=UTC)
USER_COUNT, DAY_COUNT, TRACK_COUNT, LIST_LENGTH = 100, 12, 1_200, 20
POPULAR_TRACK_COUNT = TRACK_COUNT // LIST_LENGTH


@pytest.fixture(scope="module")
def registry():
    with LocalRegistry() as registry:
        yield registry


@pytest.fixture(scope="module")
def live(create_service_environment, registry, tmp_path_factory):
    environment = create_service_environment() | LONG_REDIS_TIMEOUT
    prefix, path = environment["DAYPART_PREFIX"], tmp_path_factory.mktemp("guide") / "daypart.toml"
    guide = GUIDE_CONFIG.replace("player.events", f"{prefix}.player")
    path.write_text(CONFIG.format(registry=registry.url, guide=guide, prefix=prefix))
    with Deployment(environment, config=path, partitions=2, shards=4) as deployment:
        topics = [NewTopic(source.topic, 2) for source in deployment.settings.sources]
        for future in deployment.admin.create_topics(topics).values():
            future.result()
        deployment.start().wait_until_ready()
        yield deployment


def build_player_event(user_id, track_id, time, action, **fields):
    """Return a nested event, keyed by one of three devices."""
    event = {"user": {"id": user_id}, "item": {"id": track_id}, "meta": {"ts": time}}
    return f"device-{time.hour % 3}".encode(), event | {"action": action, **fields}


def generate_requests():
    """Return synthetic requests, each with the one popular track that it lists at a random rank."""
    rng, pairs = np.random.default_rng(0), []
    for day, user in np.ndindex(DAY_COUNT, USER_COUNT):
        popular_track = (user + 7 * day) % POPULAR_TRACK_COUNT
        others = rng.choice(range(POPULAR_TRACK_COUNT, TRACK_COUNT), LIST_LENGTH - 1, replace=False)
        request = {
            "request_id": f"r{day}-{user}",
            "user_id": f"u{user}",
            "timestamp": START + timedelta(days=day, minutes=10 * user),
            "candidates": [
                {"track_id": f"t{t}"} for t in rng.permutation([popular_track, *others])
            ],
        }
        pairs.append((request, f"t{popular_track}"))
    return pairs


def run_commands(live, block):
    """Run a block of the guide, whose worker and DAYPART_CONFIG are those of `live`."""
    outputs = []
    for line in block.replace("player.events", live.settings.sources[0].topic).splitlines():
        if line not in {"export DAYPART_CONFIG=daypart.toml", "daypart worker &"}:
            program, *arguments = shlex.split(line)
            with chdir(live.directory):
                status, out, err = live.run(*arguments)
            assert (program, status) == ("daypart", 0), out + err
            outputs.append(out)
    return outputs


def read_tail(live, *arguments):
    return list(map(json.loads, live.run("tail", *arguments).out.splitlines()))


@pytest.fixture(scope="module")
def guide_output(live):
    """Follow the guide. Users play the popular track, but `control` skips it on odd days."""
    pairs = generate_requests()
    live.produce("player", [build_player_event("u0", "t0", START - timedelta(1), "finished")])
    tracks = [(f"t{i}", f"a{i}", 0.5, 0.5) for i in range(TRACK_COUNT)]
    live.write_csv(
        "tracks.csv", pd.DataFrame(tracks, columns=["track_id", "artist_id", "energy", "valence"])
    )
    lines = [json.dumps(request, default=datetime.isoformat) for request, _ in pairs]
    (live.directory / "requests.jsonl").write_text("\n".join(lines))
    run_commands(live, SETUP_COMMANDS)
    run_commands(live, SERVING_COMMANDS)
    responses, events = live.read_responses(), []
    for request, track_id in pairs:
        request_id, time = request["request_id"], request["timestamp"] + timedelta(minutes=1)
        is_skipped = responses[request_id]["arm"] == "control" and (time - START).days % 2
        action = "skipped" if is_skipped else "finished"
        fields = {"ms_played": 5_000 if is_skipped else 180_000}
        fields |= {"request_id": request_id} if time.hour % 2 else {}
        events.append(build_player_event(request["user_id"], track_id, time, action, **fields))
    live.produce("player", events + events[:50])
    wait_until(lambda: sum(live.get_end_offsets("served").values()) >= len(pairs))
    return run_commands(live, REPORT_COMMANDS)[0]


def test_the_guide_ends_with_a_verdict(live, guide_output):
    assert "treatment beats control on play rate: +50.00 percentage points" in guide_output
    assert "treatment beats control" in (live.directory / "report.html").read_text()


@pytest.mark.usefixtures("guide_output")
def test_an_export_gives_the_same_report_and_can_be_replayed(live, tmp_path):
    live.run_json("export", "--out", tmp_path)
    report = live.run_json("experiment", "report", "--from", tmp_path)
    assert report == live.run_json("experiment", "report")
    facts, list_count = report["facts"], USER_COUNT * DAY_COUNT
    assert facts["events_joined_by_id"] + facts["events_joined_by_time"] == list_count
    assert (facts["lists"], facts["duplicate_events"]) == (list_count, 50)
    replay = live.run_json(
        "replay",
        *("--events", tmp_path / "events.parquet", "--tracks", tmp_path / "tracks.parquet"),
        *("--requests", tmp_path / "served.parquet"),
    )
    assert replay["facts"]["requests"] == list_count


@contextmanager
def serve_continuously(worker):
    """Send HTTP requests during the block, and yield their responses. Each must succeed."""
    responses, is_finished = [], threading.Event()

    def send_requests():
        while not is_finished.wait(0.05):
            request = {"request_id": f"h{len(responses)}", "user_id": "http", "scorer": "blend"}
            responses.append(worker.rerank(request | {"candidates": [{"track_id": "t1"}]}))

    with ThreadPoolExecutor() as pool:
        future = pool.submit(send_requests)
        try:
            yield responses
        finally:
            is_finished.set()
            future.result()
    assert not any(response["degraded"] for response in responses)


@pytest.mark.usefixtures("guide_output")
def test_retraining_publishes_a_gain_once_and_rolls_back_with_no_failed_request(live):
    shipped_version = live.run_json("weights", "list")["version"]
    with serve_continuously(live.workers[0]) as responses:
        facts = live.run_json("retrain")["facts"]
        assert facts["published"], facts
        wait_until(lambda: responses[-1]["weights_version"] == facts["weights_version"])
        listed, _ = live.run_json("weights", "list")["versions"]
        assert listed["validation_ndcg"] == pytest.approx(facts["fitted_ndcg"])
        assert listed["published"] in live.run("weights", "list").out
        status, out, _ = live.run("retrain")
        assert status == 3
        assert "too few lists are newer" in out
        for _ in range(2):
            assert live.run_json("weights", "rollback", shipped_version)["earlier"] == []
        wait_until(lambda: responses[-1]["weights_version"] == shipped_version)
    assert read_tail(live, "served", "-n", 1)[0]["request"]["user_id"] == "http"


def test_retraining_on_shuffled_labels_publishes_nothing(services):
    rng, served_lists, events = np.random.default_rng(0), [], []
    response = dict.fromkeys(["experiment", "arm", "weights_version"])
    response |= {"track_ids": [], "scorer": "upstream", "holdout": False, "degraded": False}
    for request, _ in generate_requests():
        user_id, time = request["user_id"], request["timestamp"]
        served = {"request": request | {"surface": "removed"}, "timestamp": time, **response}
        served_lists.append((user_id.encode(), served))
        event = {"user_id": user_id, "timestamp": time + timedelta(minutes=1)}
        events.append((user_id.encode(), event | rng.choice(request["candidates"])))
    with Deployment(services, partitions=1) as deployment:
        assert deployment.run("retrain", "--allow-no-gain").status == 1  # no events
        deployment.produce("served", served_lists)
        deployment.produce("events", events)
        report = deployment.run_json("retrain", "--allow-no-gain")
        assert report["facts"]["requests"] == len(served_lists)
        assert not report["facts"]["has_gain"]
        assert deployment.run_json("weights", "list")["earlier"] == []


def publish_songs(live, registry):
    """Publish ten tracks, update one and delete one: in Protobuf, and natively as `native-*`."""
    serialize = registry.create_protobuf_serializer("Song", SONG_PROTO)
    changes = [(f"s{i}", i / 16) for i in range(10)] + [("s1", 0.875), ("s2", None)]
    songs, native_tracks = [], []
    for key, energy in changes:
        song = {"key": key, "audio": {"energy": energy, "mood": 0.25}}
        track = {"track_id": f"native-{key}", "energy": energy, "valence": 0.25}
        songs.append((key.encode(), None if energy is None else serialize(song)))
        native_tracks.append((f"native-{key}".encode(), None if energy is None else track))
    live.produce("songs", songs)
    live.produce("catalog", native_tracks)
    # Loading returns once all that the catalogue topics hold is readable.
    live.load_catalog(pd.DataFrame({"track_id": ["other"], "energy": 0, "valence": 0}))


def publish_listens(live, registry, users):
    """Publish 120 events as nested JSON or Avro, and natively as `native-*`."""
    fields = {"account": "string", "at": {"type": "long", "logicalType": "timestamp-millis"}}
    serialize_old = registry.create_avro_serializer(
        build_avro_record("Play", **fields, song="string")
    )
    schema = build_avro_record("Play", played_ms="long", recording="string", **fields)
    schema["fields"][1]["aliases"] = ["song"]
    serialize_new = registry.create_avro_serializer(schema)
    for i in range(120):
        user, track, time = users[i % len(users)], f"s{i % 10}", START - timedelta(hours=5 * i)
        is_skip, record = i >= 60 and i % 7 == 0, {"account": user, "at": time}
        if i % 4 < 2:
            action = "skipped" if is_skip else "finished"
            ignored = build_player_event(user, "s9", time, "buffering")
            live.produce("player", [build_player_event(user, track, time, action), ignored])
        elif i < 60:
            live.produce("speaker", [(b"speaker", serialize_old(record | {"song": track}))])
        else:
            record |= {"recording": track, "played_ms": 1_000 if is_skip else 90_000}
            live.produce("speaker", [(b"speaker", serialize_new(record))])
        event = {"user_id": f"native-{user}", "track_id": f"native-{track}", "timestamp": time}
        live.produce("events", [(user.encode(), event | {"type": "skip" if is_skip else "play"})])


def test_sources_give_the_native_profiles_also_after_a_loss_of_redis(live, registry, tmp_path):
    users = ["ada", "bo", "cy"]

    def read_complete_profiles(prefix=""):
        responses = [
            live.workers[0].send_request("GET", f"/v1/users/{prefix}{u}/profile") for u in users
        ]
        is_complete = all(status == 200 and body["events"] == 40 for status, body in responses)
        return is_complete and [body["conditions"] for _, body in responses]

    publish_songs(live, registry)
    publish_listens(live, registry, users)
    expected = wait_until(lambda: read_complete_profiles("native-"))
    assert len(expected[0]["time_of_day"]) == 4
    assert wait_until(read_complete_profiles) == expected
    live.delete_all_keys()
    assert wait_until(read_complete_profiles) == expected
    assert not live.read_messages("dead-letters")

    assert read_tail(live, f"{live.settings.prefix}.speaker", "-n", 1)[0]["ms_played"] == 1_000
    assert {"tombstone": "native-s2"} in read_tail(live, "catalog", "--all")
    live.workers[0].rerank({"request_id": "erased", "user_id": "ada", "candidates": []})
    wait_until(lambda: read_tail(live, "served", "-n", 1)[0]["request"]["user_id"] == "ada")
    assert live.run("forget", "ada").status == 0
    assert live.run_json("export", "--out", tmp_path)["erased"] == 41
    counts = pd.read_parquet(tmp_path / "events.parquet")["user_id"].value_counts()
    assert [counts.get(user, 0) for user in users] == [0, 40, 40]
    assert "ada" not in set(pd.read_parquet(tmp_path / "served.parquet")["user_id"])
    energies = pd.read_parquet(tmp_path / "tracks.parquet").set_index("track_id")["energy"]
    assert (energies["s1"], "s2" in energies) == (0.875, False)


def test_tail_follows_new_messages(live):
    async def read_new_lines():
        chunks = read_topic_tail(live.settings, "reranked", 1, follow=True)
        await anext(chunks)
        await asyncio.to_thread(live.produce, "reranked", [(b"k", b'{\n"a": 1}'), (b"k", b"\xff")])
        lines = await anext(chunks)
        await chunks.aclose()
        return lines

    assert asyncio.run(read_new_lines()) == [b'{ "a": 1}', rb'"\\xff"']
