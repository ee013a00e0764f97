"""A record means the same in a file and on a mapped topic."""

import json

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reading import dump_json_lines, expect_error, load_events, load_requests, load_tracks

from daypart.batch.files import ReadOptions, detect_kind, serialize_events, serialize_tracks
from daypart.schemas.mapping import FieldMapping
from daypart.schemas.messages import CATALOG_TRACK, EVENT, RECOMMENDATION
from daypart.schemas.settings import RankingSettings

SETTINGS = RankingSettings(features="energy,taste[2]", contexts="activity")
TIME = "2023-11-20T06:15:00Z"
NESTED_FIELDS = {"user_id": "who.key", "timestamp": "meta.ts", "context.activity": "meta.doing"}
TYPES = {"Finished": "play", "thumbs_down": "dislike", "buffering": "ignore", "3": "like"}
EVENT_CASES = [
    ({"userID": 7, "song": "a", "ts": TIME, "played_ms": 900, "email": "a@example.com"}, {}),
    ({"user": {"id": "u"}, "item": {"id": "a"}, "listened_at": 1_700_000_000, "tz": -28_800}, {}),
    ({"who": {"key": "u"}, "track": "a", "meta": {"ts": TIME, "doing": "run"}}, NESTED_FIELDS),
    ({"user": "u", "track": "Rain", "artist": {"name": "Tern"}, "date": TIME}, {}),
    ({"user": "u", "a": "Tern", "b": "Rain", "ts": TIME}, {"track_id": "a+b"}),
    ({"user": "u", "track_uri": "spotify:track:A", "ts": TIME, "action": "THUMBS_DOWN"}, {}),
    ({"user": "u", "track_id": "spotify:track:A", "ts": TIME, "type": 3, "request_id": "r"}, {}),
    ({"user": "u", "item": "a", "ts": TIME, "type": "song", "activity": "run"}, {"type": ""}),
    ({"user": "u", "item": "a", "ts": TIME, "type": "run"}, {"activity": "type"}),
    ({"item": "u", "user": "a", "ts": TIME}, {"user_id": "item", "item_id": "user"}),
    ({"user": "u", "item": "a", "ts": TIME, "Energy": 0.5, "taste_0": 1, "taste_1": 2}, {}),
    ({"user": "u", "item": "a", "ts": TIME, "ctx": {"activity": "run"}}, {"context": "ctx"}),
]
TRACK_CASES = [
    {"id": "a", "name": "Rain", "artists": [{"name": "Tern"}, {"name": "Wren"}], "explicit": 1},
    {"track_id": 5, "artists": ["Tern", "Wren"], "album": {"name": "Hits"}, "genre": "pop; folk"},
    {"title": 1979, "artist": "Tern", "artist_id": "a1", "album": "Hits", "release_date": "1995"},
    {"uri": "spotify:track:A", "genres": "['hip hop', \"rock 'n' roll\"]", "duration_ms": 10},
]
FEATURES = {"energy": 0.5, "taste": [1.0, 2.0]}


@pytest.mark.parametrize(("record", "fields"), EVENT_CASES)
@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_events_map_alike(write_file, record, fields, name):
    content = json.dumps(record) if name == "a.jsonl" else pd.DataFrame([record]).to_parquet()
    frame = load_events(write_file(content, name), SETTINGS, columns=fields, types=TYPES)
    message = FieldMapping("events", fields, TYPES, SETTINGS).map_record(record)
    assert EVENT.validate_json(serialize_events(frame, SETTINGS)[0]) == EVENT.validate_python(
        message
    )


def test_an_event_keeps_only_its_mapped_fields():
    mapping = FieldMapping("events", NESTED_FIELDS, TYPES)
    record = {"who": {"key": "u", "ip": "192.0.2.1"}, "item": {"id": "a"}, "played_ms": 900}
    assert mapping.map_record(record | {"meta": {"ts": 5, "doing": "run"}, "type": "finished"}) == {
        "user_id": "u",
        "track_id": "a",
        "timestamp": 5,
        "type": "play",
        "ms_played": 900,
        "context": {"activity": "run"},
    }
    assert mapping.map_record({"meta": None, "type": "Buffering"}) is None
    assert mapping.map_record({"type": "Share"}) == {"type": "share"}


@pytest.mark.parametrize("record", TRACK_CASES)
def test_tracks_map_alike(write_file, record):
    frame = load_tracks(write_file(json.dumps(record | FEATURES), "a.jsonl"), SETTINGS)
    message = FieldMapping("catalog", settings=SETTINGS).map_record(record | FEATURES)
    assert message["features"] == FEATURES
    serialized = serialize_tracks(frame, SETTINGS)[0]
    assert CATALOG_TRACK.validate_json(serialized) == CATALOG_TRACK.validate_python(message)


def test_requests_map_alike(write_file):
    record = {"id": "r", "user": {"id": "u"}, "items": [{"sku": "a", "score": 1}, {"sku": "b"}]}
    fields = {"request_id": "id", "candidates": "items", "candidates.track_id": "sku"}
    message = FieldMapping("recommendations", fields).map_record(record)
    assert message["candidates"] == [{"track_id": "a", "score": 1}, {"track_id": "b"}]
    path = write_file(json.dumps(record), "a.jsonl")
    assert load_requests(path, columns=fields) == [RECOMMENDATION.validate_python(message)]


def test_types_are_mapped_ignored_or_rejected(write_file, capsys):
    rows = [("a", "LIKE"), ("b", ""), ("", "buffering"), ("c", "finished")]
    text = "request_id,user,item,ts,type\n" + "".join(f"r,u,{t},{TIME},{k}\n" for t, k in rows)
    path = write_file(text)
    assert detect_kind(path) == "events"
    frame = load_events(path, types=TYPES)
    assert (frame["type"].tolist(), set(frame.request_id)) == (["like", "", "play"], {"r"})
    assert "rows of an ignored type, dropped: 1" in capsys.readouterr().err
    with expect_error("line 4: type 'buffering' is not one of play, .*--type"):
        load_events(path)
    with expect_error("--type: 'love' is not one of"):
        ReadOptions(types={"heart": "love"})


@pytest.mark.parametrize(
    ("column", "cell", "zone"),
    [
        ("UTC Offset In Seconds", "19800", "+05:30"),
        ("offset_minutes", "-300", "-05:00"),
        ("offset", "-3600", "-01:00"),
        ("offset", "5.75", "+05:45"),
        ("offset", "0", "+00:00"),
        ("offset", "UTC+2", "+02:00"),
        ("offset", "GMT-3:30", "-03:30"),
        ("offset", "-1000", "-10:00"),
    ],
)
def test_offsets_are_read_in_their_unit(write_file, column, cell, zone):
    path = write_file(f"user,item,ts,{column}\nu,a,{TIME},{cell}\n")
    assert load_events(path, columns={"time_zone": column}).time_zone[0] == zone


def test_an_offset_with_an_ambiguous_unit_is_rejected(write_file):
    with expect_error("tz '-300' is not a zone"):
        load_events(write_file(f"user,item,ts,tz\nu,a,{TIME},-300\n"))


def test_an_object_that_is_null_in_a_whole_chunk_gives_empty_cells(write_file):
    event = {"user": "u", "item": "t" * 200, "ts": TIME, "play": None}
    records = [event | {"play": {"ms": 5}}] + [event] * 12_000
    path = write_file(dump_json_lines(records), "a.jsonl")
    frame = load_events(path, columns={"ms_played": "play.ms"})
    assert (len(frame), frame.ms_played.dropna().to_dict()) == (12_001, {0: 5})


@settings(max_examples=40)
@given(st.lists(st.text(min_size=1), min_size=1, max_size=3), st.floats(0, 1e12))
def test_serialization_keeps_any_text_and_number(ids, number):
    frame = pd.DataFrame({"user_id": ids, "track_id": "t", "timestamp": 1, "ms_played": number})
    messages = list(map(json.loads, serialize_events(frame, SETTINGS)))
    assert [(m["user_id"], float(m["ms_played"])) for m in messages] == [(i, number) for i in ids]
