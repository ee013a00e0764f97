"""train, predict and recommend, through the command line."""

import json
import zipfile

import model_data
import numpy as np
import pandas as pd
import pytest

from daypart import api
from daypart.batch.models import load, messages
from daypart.cli.main import main
from daypart.schemas.errors import DaypartError
from daypart.schemas.messages import RECOMMENDATION

ESCAPED_ID = 'a "b" \\ é'


@pytest.fixture
def daypart(tmp_path, monkeypatch, capsys):
    """Runs a command beside ratings.csv, plays.csv and a trained `model`."""
    monkeypatch.chdir(tmp_path)
    model_data.make_ratings(600).to_csv("ratings.csv", index=False)
    plays = model_data.make_plays(600).rename(columns={"item_id": "track_id"})
    times = 1_700_000_000 + 3_600 * np.arange(600)
    plays.replace({"i0": ESCAPED_ID}).assign(timestamp=times).to_csv("plays.csv", index=False)

    def run(command, status=0):
        assert main(command.split()) == status, capsys.readouterr().err
        return capsys.readouterr()

    run("train plays.csv --model cbmf --context time_of_day,mood --out model")
    return run


def test_train_reports_and_stores_its_settings(daypart, tmp_path):
    options = "--model camf-cc --context all --set factors=3 --seed 7 --json"
    facts = json.loads(daypart(f"train ratings.csv {options} --out new/model").out)["facts"]
    assert (facts["rows"], facts["contexts"]) == (600, "mood, location")
    metadata = json.loads((tmp_path / "new/model/model.json").read_text())
    assert (metadata["version"], metadata["seed"]) == (1, 7)
    assert metadata["settings"]["factors"] == 3
    with np.load("new/model/model.npz", allow_pickle=False) as arrays:
        assert all(array.dtype != object for array in arrays.values())


def test_train_can_select_the_contexts(daypart):
    output = daypart(
        "train ratings.csv --model camf-c --context mood,location --select-context --out m"
    )
    assert "Context selection" in output.out
    assert load("m").trained.contexts == ["mood"]


def test_predict_appends_a_column_to_the_input(daypart):
    daypart("train ratings.csv --model cbmf --context mood,location --out model")
    daypart("predict model ratings.csv --out out.csv")
    written, original = (pd.read_csv(name, dtype="str") for name in ("out.csv", "ratings.csv"))
    pd.testing.assert_frame_equal(written.drop(columns="prediction"), original)
    assert written["prediction"].astype(float).tolist() == pytest.approx(
        load("model").predict(original)
    )


def test_recommend_writes_a_valid_message_for_each_row(daypart, tmp_path):
    (tmp_path / "queries.csv").write_text(
        "user_id,timestamp,time_zone,mood,day_type\n"
        + "u2,2024-03-05T23:41:00Z,Asia/Tokyo,happy,weekend\n" * 2
        + "unknown,2024-03-05T23:41:00.250Z,,,\n"
    )
    output = daypart("recommend model queries.csv --top 5")
    first, duplicate, unknown = lists = [json.loads(line) for line in output.out.splitlines()]
    assert len({RECOMMENDATION.validate_python(message)["request_id"] for message in lists}) == 3
    assert first["context"] == {"time_of_day": "morning", "mood": "happy", "day_type": "weekend"}
    assert (first["timestamp"], first["time_zone"]) == ("2024-03-05T23:41:00Z", "Asia/Tokyo")
    assert first["candidates"] == duplicate["candidates"]
    assert first["candidates"][0]["track_id"] == ESCAPED_ID
    assert unknown["context"] == {"time_of_day": "evening"}
    assert "time_zone" not in unknown
    assert len(unknown["candidates"]) == 5
    assert "new to the model: 1" in output.err


def test_recommend_keeps_order_across_batches_and_excludes_seen_items(daypart, monkeypatch):
    monkeypatch.setattr(messages, "_BATCH_CANDIDATES", 1)
    daypart("recommend model plays.csv --top 5000 --exclude-seen --out lists.jsonl")
    lists, plays = pd.read_json("lists.jsonl", lines=True), pd.read_csv("plays.csv")
    assert lists["user_id"].tolist() == plays["user_id"].tolist()
    assert lists["request_id"].is_unique
    for user, candidates in zip(lists["user_id"][::50], lists["candidates"][::50], strict=True):
        unseen = set(plays["track_id"]) - set(plays["track_id"][plays["user_id"] == user])
        assert {candidate["track_id"] for candidate in candidates} == unseen


def test_recommend_publishes_each_list_under_its_user(daypart, services, monkeypatch):
    from confluent_kafka import Consumer, TopicPartition

    for name, value in services.items():
        monkeypatch.setenv(name, value)
    for _ in range(2):
        assert "Published 600 lists" in daypart("recommend model plays.csv --top 3 --publish").err
    consumer = Consumer({"bootstrap.servers": services["DAYPART_KAFKA"], "group.id": "test"})
    topic = f"{services['DAYPART_PREFIX']}.recommendations"
    consumer.assign([TopicPartition(topic, partition, 0) for partition in range(8)])
    records = consumer.consume(1_200, timeout=30)
    consumer.close()
    written = daypart("recommend model plays.csv --top 3").out.splitlines()
    published = [record.value().decode().split(",", 1) for record in records]
    assert len({request_id for request_id, _ in published}) == 1_200
    expected_bodies = 2 * [line.split(",", 1)[1] for line in written]
    assert sorted(body for _, body in published) == sorted(expected_bodies)
    assert all(record.key().decode() == json.loads(record.value())["user_id"] for record in records)


def test_request_ids_repeat_unless_they_must_be_unique(daypart):
    model = api.Model.load("model")
    runs = [model.recommend("plays.csv", 1, unique_ids=flag) for flag in (False, False, True, True)]
    assert runs[0] == runs[1]
    assert len({message["request_id"] for run in runs for message in run}) == 3 * 600


def test_recommend_sets_the_scorer_and_the_surface(daypart):
    output = daypart("recommend model plays.csv --top 1 --scorer personal --surface radio").out
    lists = [json.loads(line) for line in output.splitlines()]
    assert {(message["scorer"], message["surface"]) for message in lists} == {("personal", "radio")}
    model = api.Model.load("model")
    assert model.recommend("plays.csv", 1, scorer="personal", surface="radio") == lists
    assert not {"scorer", "surface"} & set(model.recommend("plays.csv", 1)[0])
    for arguments in {"scorer": "persnal"}, {"surface": ""}:
        with pytest.raises(DaypartError, match=next(iter(arguments))):
            model.recommend("plays.csv", **arguments)


def test_train_names_the_ignored_columns(daypart):
    command = "train ratings.csv --model mf --out m --context"
    assert daypart(f"{command} mood").err.endswith("(not in --context): location, category\n")
    assert daypart(f"{command} none").err.endswith(": mood, location, category\n")
    assert daypart(f"{command} all").err == ""


def test_api_train_matches_the_command(daypart):
    options = "--model camf-c --context all --select-context --json"
    expected = json.loads(daypart(f"train ratings.csv {options} --out m").out)
    model = api.train("ratings.csv", "camf-c", contexts="all", select_context=True)
    assert json.loads(model.build_report("m").to_json()) == expected
    assert "mood" in model.recommender.trained.contexts


def test_api_recommend_matches_the_command(daypart, tmp_path, capsys):
    (tmp_path / "queries.csv").write_text("user_id,mood,day_type\nunknown,sad,weekend\n")
    expected = daypart("recommend model queries.csv --top 5")
    [message] = api.Model.load("model").recommend("queries.csv", 5)
    assert message == json.loads(expected.out)
    assert message["context"] == {"mood": "sad", "day_type": "weekend"}
    assert capsys.readouterr().err == expected.err != ""


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train ratings.csv --out m --model nope", "no model 'nope'"),
        ("train ratings.csv --out m --model cbmf --set nope=1", "no setting 'nope'"),
        ("train ratings.csv --out m --model cbmf --set factors=-1", "factors"),
        ("train ratings.csv --out m --model cbmf --set learning_rate=nan", "learning_rate"),
        ("train ratings.csv --out m --set seed=1", "no setting 'seed'"),
        ("train ratings.csv --out m --set factors", "like factors=16"),
        ("train ratings.csv --out m --seed -1", "seed"),
        ("train ratings.csv --out m --context weather", "weather"),
        ("train ratings.csv --out m --context rating", "rating can't be a context"),
        ("train ratings.csv --out m --select-context", "requires contexts"),
        ("train ratings.csv --out m --model camf-cc --set category=genre", "genre"),
        ("train plays.csv --out m --model shrunk", "needs a rating column"),
        ("train ratings.csv --out .", "not a model directory"),
        ("train ratings.csv --out ratings.csv", "is a file"),
        ("predict . plays.csv", "not a model directory"),
        ("predict model plays.csv --out plays.csv", "is an input"),
        ("recommend model plays.csv --out model/model.npz", "is an input"),
        ("recommend model plays.csv --top 0 --out out.jsonl", "top must be"),
        ("recommend model plays.csv --top 5001 --out out.jsonl", "top must be"),
    ],
)
def test_invalid_input_reports_the_cause_and_writes_nothing(daypart, tmp_path, command, cause):
    def snapshot_files():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    before = snapshot_files()
    assert cause in daypart(command, status=1).err
    assert snapshot_files() == before


def test_unknown_format_version_is_rejected(daypart, tmp_path):
    path = tmp_path / "model/model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 2}))
    assert "format version 2" in daypart("predict model plays.csv", status=1).err


@pytest.mark.parametrize("corruption", ["truncated", "flipped", "pickled"])
def test_corrupt_model_is_rejected(daypart, tmp_path, corruption):
    path = tmp_path / "model/model.npz"
    data = bytearray(path.read_bytes())
    if corruption == "pickled":
        with zipfile.ZipFile(path, "a") as archive, archive.open("extra.npy", "w") as file:
            np.save(file, np.array([{}]), allow_pickle=True)
    else:
        data[len(data) // 3] ^= 1
        path.write_bytes(data[:1000] if corruption == "truncated" else data)
    assert "corrupt" in daypart("predict model plays.csv", status=1).err
