"""Files as people and spreadsheets save them give the original file's result."""

import json

import pytest
from reading import DEFAULT_SETTINGS, build_workbook, dump_json_lines, expect_error, load_events

from daypart.batch.files import ReadOptions, delimited, read_ratings, read_tracks

HEADER = "user_id,track_id,timestamp,ms_played\n"
ROWS = "u,a,1709624460,215000\nv,b,1709624700,48250\n"
RECORDS = [{"user_id": user, "track_id": "a", "timestamp": 1709624460} for user in "uv"]
SCROBBLES = "Tern,Hits,Rain,05 Mar 2024 07:41\nWren,Hits,Time,06 Mar 2024 07:41\n"


def load_column(write_file, name, cells, delimiter=";"):
    records = [RECORDS[0] | {name: cell} for cell in cells]
    lines = [records[0], *(record.values() for record in records)]
    text = "".join(delimiter.join(map(str, line)) + "\n" for line in lines)
    return load_events(write_file(text))[name].tolist()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", HEADER + ROWS),
        ("a.jsonl", dump_json_lines(RECORDS)),
        ("a.json", json.dumps(RECORDS, indent=2) + "\n"),
    ],
)
@pytest.mark.parametrize("template", ["```csv\n{}```", "\n~~~~\r\n{}~~~~\r\n\r\n"])
def test_a_markdown_fence_is_ignored(write_file, name, content, template):
    expected = load_events(write_file(content, name))
    assert load_events(write_file(template.format(content), name)).equals(expected)


def test_a_fence_keeps_line_numbers_and_closes_in_a_later_block(write_file, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 4_096)
    assert len(load_events(write_file(f"```\n{HEADER}{ROWS * 2_000}```\n"))) == 4_000
    with expect_error("line 5: user_id is empty"):
        load_events(write_file(f"```\n{HEADER}{ROWS},a,1709624460,1\n```\n"))


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
def test_a_units_row_is_dropped_and_counted(write_file, name):
    text, reports = f"{HEADER},-,(UTC),[ms]\n{ROWS}", []
    grid = [line.split(",") for line in text.splitlines()]
    path = write_file(text if name == "a.csv" else build_workbook({"Plays": grid}), name)
    assert load_events(path, report=reports.append).ms_played.tolist() == [215_000, 48_250]
    assert reports[0].notes == ["rows of units below the header, dropped: 1"]


def test_a_first_row_with_an_unknown_unit_is_a_bad_row(write_file):
    with expect_error("line 2: timestamp 'CET' is not a time"):
        load_events(write_file(f"{HEADER},,CET,ms\n{ROWS}"))


@pytest.mark.parametrize("cell", ["(5.2)", "5.2-", "−5.2", "-5.2 dB", "-\uff15\uff0e\uff12"])
def test_a_negative_number_may_have_any_notation(write_file, cell):
    path = write_file(f"user_id,item_id,rating\nu,a,{cell}\nu,b,3\n")
    assert read_ratings(path).rating.tolist() == [-5.2, 3]


@pytest.mark.parametrize("delimiter", [";", "\t"])
@pytest.mark.parametrize("mark", [".", ","])
def test_milliseconds_may_be_grouped_by_either_mark(write_file, delimiter, mark):
    cells = [cell.replace("_", mark) for cell in ("215_000", "900", "1_201_500")]
    assert load_column(write_file, "ms_played", cells, delimiter) == [215_000, 900, 1_201_500]
    assert load_column(write_file, "ms_played", cells[:1], delimiter) == [215_000]


def test_a_column_with_three_decimals_is_not_grouped_in_a_later_chunk(write_file, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 4_096)
    cells = ["215000.000"] * 3_000 + ["900.000"] * 400
    assert set(load_column(write_file, "ms_played", cells, ",")) == {215_000, 900}


@pytest.mark.parametrize(
    ("delimiter", "other_cell", "expected"),
    [(";", "4", 1_250), (";", "0.5", 1.25), (",", "4", 1.25)],
)
def test_a_point_groups_counts_only_with_decimal_commas(
    write_file, delimiter, other_cell, expected
):
    text = f"user|item|plays\nu|a|1.250\nu|b|{other_cell}\n".replace("|", delimiter)
    assert read_ratings(write_file(text))["count"][0] == expected


def test_a_duration_may_have_its_unit(write_file):
    (tracks,) = read_tracks(write_file("track_id,duration_ms\na,215000 ms\n"), DEFAULT_SETTINGS)
    assert tracks.duration_ms.tolist() == [215_000]


@pytest.mark.parametrize("cell", ["1.709.624.460", "1 709 624 460", "1.709624460E+09"])
def test_an_epoch_time_may_be_formatted(write_file, cell):
    assert load_column(write_file, "timestamp", [cell]) == [1_709_624_460_000]


def test_an_exponent_is_expanded_only_if_it_has_every_digit(write_file):
    assert load_column(write_file, "track_id", ["1.120E+03", "x"]) == ["1120", "x"]
    with expect_error("has lost digits"):
        load_column(write_file, "track_id", ["1.12E+03"])
    with expect_error("is not a time"):
        load_column(write_file, "timestamp", ["1.70962E+09"])


def test_a_point_groups_ids_only_with_decimal_commas(write_file):
    assert load_column(write_file, "track_id", ["1.123", "7"]) == ["1123", "7"]
    assert load_column(write_file, "track_id", ["1.123", "7"], ",") == ["1.123", "7"]


def test_an_offset_may_be_formatted(write_file):
    cells = ["(28800)", "3.600", "5,5", "Asia/Tokyo"]
    expected = ["-08:00", "+01:00", "+05:30", "Asia/Tokyo"]
    assert load_column(write_file, "time_zone", cells) == expected


@pytest.mark.parametrize(
    "text",
    [
        "sep=,\n" + SCROBBLES,
        "# Exported: 2024-07-13\n" + SCROBBLES,
        SCROBBLES.replace(",", ", "),
        SCROBBLES.replace("\n", ",\n"),
    ],
)
def test_a_resaved_export_with_no_header_is_recognized(write_file, text):
    events = load_events(write_file(text), user="me")
    assert events.track_id.tolist() == ["Tern - Rain", "Wren - Time"]


@pytest.mark.parametrize(
    "text",
    [
        "user,item,rating,time:weekend,time:weekday,\nu,a,4,1,0,\n",
        "user,item,rating,time:weekend,time:na,note\nu,a,4,1,0,x\n",
        "user,item,rating,Dimension,Condition,note\nu,a,4,mood,sad,x\nu,a,4,time,weekend,y\n",
    ],
)
def test_carskit_layouts_may_have_other_columns(write_file, text):
    assert read_ratings(write_file(text), ["time"]).time.tolist() == ["weekend"]


def test_the_case_of_a_loose_dimension_is_ignored(write_file):
    text = "user,item,rating,Dimension,Condition\nu,a,4,Time,weekend\nu,b,2,time,weekday\n"
    assert read_ratings(write_file(text), None).Time.tolist() == ["weekend", "weekday"]


def test_a_resaved_nowplaying_file_is_recognized(write_file):
    text = (
        "Tweet Lang, Track Id, Created At, Time Zone, User Id, Energy\n"
        "en, a, 2014-01-01 06:00:00, Central\xa0Time (US & Canada), 1001.0, 0.5\n"
    )
    (event,) = load_events(write_file(text)).to_dict("records")
    assert (event["user_id"], event["time_zone"]) == ("1001", "America/Chicago")
    assert (event["timestamp"], event["features.energy"]) == (1_388_552_400_000, 0.5)


def test_a_column_name_may_have_full_width_brackets(write_file):
    path = write_file('track_id,Artist Name\uff08s\uff09\na,"Tern,Wren"\n')
    (tracks,) = read_tracks(path, DEFAULT_SETTINGS, ReadOptions())
    assert tracks.artist_id.tolist() == ["Tern"]
