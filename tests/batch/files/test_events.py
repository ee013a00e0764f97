"""Events from a file mean what the same events mean as messages."""

import json
from datetime import datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reading import dump_json_lines, expect_error, load_events, load_tracks

from daypart.batch.files import serialize_events
from daypart.ranking.profiles.events import EventColumns
from daypart.ranking.spec import ProfileSpec
from daypart.schemas.messages import EVENT
from daypart.schemas.settings import RankingSettings

SETTINGS = RankingSettings(features="energy,taste[2]", contexts="time_of_day,activity")
AUDIO_SETTINGS = RankingSettings(features="energy,loudness,tempo")

IDS = st.sampled_from(["007", "NA", "null", "zoë", 'a,"b"', 12, 2**60])
OFFSETS = st.sampled_from([0, 60, -330]).map(lambda m: timezone(timedelta(minutes=m)))
DATETIMES = st.datetimes(datetime(2001, 1, 1), datetime(2040, 1, 1), timezones=st.none() | OFFSETS)
FRACTIONS = st.floats(0, 1)
MESSAGES = st.fixed_dictionaries(
    {
        "user_id": IDS,
        "track_id": IDS,
        "timestamp": DATETIMES.map(datetime.isoformat)
        | st.integers(10**9, 2 * 10**9)
        | st.integers(10**12, 2 * 10**12)
        | st.integers(10**12, 2 * 10**12).map(lambda number: number / 1000),
    },
    optional={
        "event_id": IDS | st.sampled_from(["", None]),
        "time_zone": st.sampled_from(["Europe/Berlin", "asia/tokyo", "+0530", "UTC", "", None]),
        "ms_played": st.sampled_from([0, 29_999.5, 30_000, None]),
        "context": st.fixed_dictionaries(
            {},
            optional={
                "activity": st.sampled_from(["run", "NA", 3, 1.0, None]),
                "time_of_day": st.sampled_from(["Night", ""]),
            },
        ),
        "features": st.fixed_dictionaries(
            {"taste": st.lists(FRACTIONS, min_size=2, max_size=2)}, optional={"energy": FRACTIONS}
        ),
    },
)


def assert_events_equal(actual, expected):
    for field in ("users", "tracks", "times", "records", "zones", "codes"):
        np.testing.assert_array_equal(getattr(actual, field), getattr(expected, field), field)
    arguments = np.full((len(actual), 3), np.nan), np.arange(len(actual))
    np.testing.assert_array_equal(
        actual.resolve_features(*arguments), expected.resolve_features(*arguments)
    )


def build_table(messages):
    rows = [
        message | message.get("context", {}) | message.get("features", {}) for message in messages
    ]
    return pd.DataFrame(rows, dtype=object).drop(columns=["context", "features"], errors="ignore")


@settings(max_examples=60)
@given(
    st.lists(MESSAGES, min_size=1, max_size=5, unique_by=lambda m: str(m["track_id"])),
    st.sampled_from(["a.jsonl", "a.csv"]),
)
def test_file_events_equal_message_events(tmp_path_factory, messages, name):
    layout, path = ProfileSpec(SETTINGS), tmp_path_factory.getbasetemp() / name
    table = build_table(messages).to_csv(index=False)
    path.write_text(table if name == "a.csv" else dump_json_lines(messages))

    def parse_messages(texts):
        return EventColumns.from_messages(layout, [EVENT.validate_json(text) for text in texts])

    expected = parse_messages(map(json.dumps, messages))
    assert_events_equal(EventColumns.from_frame(layout, load_events(path, SETTINGS)), expected)
    serialized = serialize_events(load_events(path, SETTINGS), SETTINGS)
    assert_events_equal(parse_messages(serialized), expected)


@pytest.mark.parametrize(
    "columns",
    [
        {"energy": [0.5], "taste": [[1.0, 2.0]]},
        {"energy": [0.5], "taste": ["[1, 2]"]},
        {"Energy": ["0.5"], "taste_0": [1], "taste_1": [2]},
        {"features.energy": [0.5], "features.taste": [np.array([1, 2], np.float32)]},
        {"features": [{"energy": 0.5, "taste": [1, 2]}]},
        {"features": ['{"energy": 0.5, "taste": [1, 2]}']},
    ],
)
def test_features_may_be_flat_nested_or_lists(write_file, columns):
    frame = pd.DataFrame({"id": ["t"]} | columns)
    for source in (frame, write_file(frame.to_parquet(), "a.parquet")):
        assert load_tracks(source, SETTINGS).to_numpy().tolist() == [["t", 0.5, 1, 2]]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"energy": 0.5, "taste": "[1, 2, 3]"}, "doesn't have 2 numbers"),
        ({"energy": 0.5, "taste": '["a", "b"]'}, "not a list of numbers"),
        ({"energy": 0.5, "taste_0": 1, "taste_1": 1, "taste_2": 1}, "a column taste_2"),
        ({"energy": "high", "taste": "[1, 2]"}, "energy 'high' is not a number"),
        ({"energy": "inf", "taste": "[1, 2]"}, "not a finite number"),
        ({"taste": "[1, 2]"}, "no column for energy.*DAYPART_FEATURES"),
        ({"track": "Title", "energy": 0.5}, "both 'track' and 'id'"),
    ],
)
def test_bad_features_are_rejected(columns, message):
    with expect_error(message):
        load_tracks(pd.DataFrame([{"id": "t"} | columns]), SETTINGS)


@pytest.mark.parametrize(
    ("row", "feature"),
    [("71,-8,120", "energy"), ("0.7,0.8,120", "loudness"), ("0.7,-8,0.55", "tempo")],
)
def test_a_feature_in_the_wrong_unit_is_rejected(write_file, row, feature):
    path = write_file(f"track_id,energy,loudness,tempo\na,{row}\nb,{row}\n")
    with expect_error(f"{feature} ranges from .* {feature}:LOW:HIGH"):
        load_tracks(path, AUDIO_SETTINGS)
    assert len(load_tracks(path, AUDIO_SETTINGS, trust_units=True)) == 2
    assert len(load_tracks(path, RankingSettings(features=f"{feature}:0:100"))) == 2


def test_outliers_are_accepted_but_a_totals_row_is_rejected(write_file, capsys):
    text = "track_id,energy,loudness,tempo\na,1.2,3,250\nb,0,-60,0\nc,n/a,−8,90\nd,0.9,-5,99\n"
    assert load_tracks(write_file(text), AUDIO_SETTINGS).loudness.tolist() == [3, -60, -8, -5]
    assert "rows that lack a feature, and so have none: 1" in capsys.readouterr().err
    with expect_error("line 6: energy '8.1' is far outside 0 to 1"):
        load_tracks(write_file(text + "Total,8.1,-70,439\n"), AUDIO_SETTINGS)


def test_decimal_commas_need_semicolons_or_the_option(write_file):
    energy = RankingSettings(features="energy")
    assert load_tracks(write_file("track_id;energy\na;0,5\n"), energy).energy[0] == 0.5
    with expect_error("line 3: energy '1.000' is not a number"):
        load_tracks(write_file("track_id;energy\na;0,5\nb;1.000\n"), energy)
    quoted = write_file('track_id,energy\na,"0,5"\n')
    with expect_error("--decimal-comma"):
        load_tracks(quoted, energy)
    assert load_tracks(quoted, energy, decimal_comma=True).energy[0] == 0.5


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("ms_played", "215", "looks like seconds"),
        ("ms_played", "-1", "line 2: ms_played '-1' is negative"),
        ("time_zone", "Mars", "line 2: time_zone 'Mars' is not a zone"),
    ],
)
def test_bad_optional_cells_are_rejected(write_file, column, cell, message):
    with expect_error(message):
        load_events(write_file(f"user_id,track_id,timestamp,{column}\n" + f"u,t,1,{cell}\n" * 10))


def test_ms_played_with_a_thousands_point_is_rejected_in_a_semicolon_file(write_file):
    text = "user_id;track_id;timestamp;ms_played\nu;t;1;215000.0\n"
    assert load_events(write_file(text)).ms_played.tolist() == [215_000]
    with expect_error("line 3: ms_played '215.000' may have a thousands separator, which other"):
        load_events(write_file(text + "u;t;2;215.000\n"))


@pytest.mark.parametrize("cell", ['"215,000"', "215 000", '"215,000.0"'])
def test_ms_played_may_have_an_unambiguous_thousands_separator(write_file, cell):
    path = write_file(f"user_id,track_id,timestamp,ms_played\nu,t,1,{cell}\n")
    assert load_events(path).ms_played.tolist() == [215_000]


def test_tracks_are_counted_among_the_users_who_are_kept(capsys):
    plays = pd.DataFrame({"user_id": list("aaabb"), "track_id": list("xxyyy"), "timestamp": 1})
    kept = load_events(plays, min_user_events=3, min_track_events=2)
    assert kept[["user_id", "track_id"]].to_numpy().tolist() == [["a", "x"], ["a", "x"]]
    notes = capsys.readouterr().err
    assert "users with fewer than 3, dropped: 2" in notes
    assert "tracks with fewer than 2, dropped: 1" in notes
