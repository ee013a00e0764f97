"""Formats, compression, headers and line numbers."""

import bz2
import csv
import gzip
import io
import json
import lzma

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reading import (
    DEFAULT_SETTINGS,
    build_workbook,
    build_zip,
    dump_json_lines,
    expect_error,
    load_events,
    parse_epoch_ms,
)

from daypart.batch.files import ReadOptions, delimited, detect_kind, read_events, read_table
from daypart.batch.files.formats import PARSERS
from daypart.batch.files.rows import Rows

HEADER = "user_id,track_id,timestamp\n"
CSV = HEADER + "007,NA,2024-03-05T07:41:00Z\nzoë,12,2024-03-05T08:00:00Z\n"
RECORDS = list(csv.DictReader(io.StringIO(CSV)))
GRID = [line.split(",") for line in CSV.splitlines()]
EXPECTED = [
    ["007", "NA", parse_epoch_ms("2024-03-05T07:41Z")],
    ["zoë", "12", parse_epoch_ms("2024-03-05T08:00Z")],
]
EQUIVALENT_FILES = {
    "plain.csv": CSV,
    "tabs.csv": CSV.replace(",", "\t"),
    "semicolons.CSV": CSV.replace(",", ";"),
    "bars.txt": CSV.replace(",", "|"),
    "windows.csv": "\ufeff" + CSV.replace("\n", "\r\n"),
    "mac.csv": CSV.replace("\n", "\r"),
    "unfinished.csv": CSV.strip(),
    "spaced.csv": CSV.replace(",", " , "),
    "titled.csv": "Plays, March\n\n" + CSV,
    "hinted.csv": "sep=;\n" + CSV.replace(",", ";"),
    "gaps.csv": CSV.replace("Z\n", "Z\n\n,,\n  \n"),
    "trailing.csv": CSV.replace("\n", ",\n"),
    "spelled.csv": CSV.replace(HEADER, "User Id,itemID,Played At\n"),
    "lines.jsonl": dump_json_lines(RECORDS),
    "lines.json": "\n" + dump_json_lines(RECORDS),
    "array.json": json.dumps(RECORDS, indent=2),
    "a.csv.gz": gzip.compress(CSV.encode()),
    "a.jsonl.bz2": bz2.compress(dump_json_lines(RECORDS).encode()),
    "a.csv.xz": lzma.compress(CSV.encode()),
    "a.csv.zst": pa.compress(CSV.encode(), "zstd", asbytes=True),
    "a.zip": build_zip({"in/plays.csv": CSV, "__MACOSX/in/._plays.csv": "x", "read me.pdf": "x"}),
    "a.parquet": pd.DataFrame(RECORDS).astype({"user_id": "category"}).to_parquet(),
    "a.parquet.gz": gzip.compress(pd.DataFrame(RECORDS).to_parquet()),
    "a.xlsx": build_workbook(
        {"Notes": [["hello"]], "Plays": [["March"], *GRID[:2], ["zoë", 12, GRID[2][2]]]}
    ),
}


def get_key_columns(frame):
    return frame[["user_id", "track_id", "timestamp"]].to_numpy().tolist()


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_every_format_gives_the_same_events(write_file, name):
    path = write_file(EQUIVALENT_FILES[name], name)
    assert get_key_columns(load_events(path)) == EXPECTED
    assert detect_kind(path) == "events"


def test_a_dataframe_is_read_like_a_file_and_left_unchanged():
    frame = pd.DataFrame(RECORDS).assign(timestamp=lambda f: pd.to_datetime(f.timestamp))
    indexed = frame.set_index("user_id")
    assert get_key_columns(load_events(indexed)) == EXPECTED
    assert indexed.equals(frame.set_index("user_id"))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_rejected_until_it_is_named(write_file, encoding):
    path = write_file(CSV.encode(encoding))
    with expect_error("is not utf-8 text.*--encoding"):
        load_events(path)
    assert get_key_columns(load_events(path, encoding=encoding)) == EXPECTED


def test_columns_can_be_mapped_and_joined(write_file):
    path = write_file("who,artist,title,Date,Time\nu,Abba,SOS,2024-03-05,07:41\n")
    with expect_error("no column for user_id among: who, artist.*--column user_id=NAME"):
        load_events(path)
    frame = load_events(path, columns={"user_id": "who", "track_id": "artist+title"})
    assert get_key_columns(frame) == [["u", "Abba - SOS", parse_epoch_ms("2024-03-05T07:41Z")]]


def test_names_apply_only_to_a_file_without_a_header(write_file):
    dump = 'u\t2009-05-04T23:08:57Z\t"Weird Al\nv\t2009-05-04T23:09:57Z\tB 12"\n'
    names = ("user_id", "timestamp", "track_id")
    assert load_events(write_file(dump, "a.tsv"), names=names).track_id.tolist() == [
        '"Weird Al',
        'B 12"',
    ]
    assert get_key_columns(load_events(write_file(CSV), names=names)) == EXPECTED
    with expect_error("2 names for 3 columns"):
        load_events(write_file(dump), names=names[:2])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", CSV + "\nu,t\n", "line 5: has 2 cell"),
        ("a.csv", "Title\n" + CSV + ",t,1709624460\n", "line 5: user_id is empty"),
        ("a.csv", CSV + 'u,"two\nlines",1\nu,t,soon\n', "line 6: timestamp 'soon' is not a time"),
        ("a.csv", CSV + 'u,t,"1\nu,t,2\n', "line 4: a quote is never closed"),
        ("a.csv", CSV + 'u,"A,1\nu,"B" side,2\n', "line 4: a quote is never closed"),
        ("a.csv", CSV + "u,1.23457E+17,1709624460\n", "line 4: .* has lost digits"),
        ("a.csv", CSV + f"u,{'x' * 257},1709624460\n", "line 4: .* longer than 256"),
        ("a.csv", "user,track,track,ts\n", "'track' twice"),
        ("a.csv", "User ID,userId,track,ts\n", "both 'User ID' and 'userId'"),
        ("a.jsonl", dump_json_lines(RECORDS) + "\n{oops\n", "line 4: is not JSON"),
        ("a.jsonl", dump_json_lines([*RECORDS, 5]), "line 3: is not a JSON object"),
        (
            "a.jsonl",
            dump_json_lines([RECORDS[0] | {"user_id": True}]),
            "line 1: user_id 'True' is not",
        ),
        ("a.json", json.dumps([*RECORDS, {}]), "record 3: "),
        ("a.xlsx", build_workbook({"S": [*GRID, ["u", "t", "#REF!"]]}), "row 4: timestamp '#REF!'"),
        ("a.xlsx", CSV, "not a readable workbook"),
        ("a.parquet", CSV, "can't be read"),
        ("a.csv.gz", gzip.compress(CSV.encode())[:-12], "can't be read"),
        ("a.zip", build_zip({"a.csv": CSV, "b.csv": CSV}), r"2 data files \(a.csv, b.csv\)"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_an_error_names_the_line_and_the_cause(write_file, name, content, message):
    with expect_error(message):
        load_events(write_file(content, name))


def test_a_registered_parser_reads_its_suffix(write_file, monkeypatch):
    def parse_columns(file, report):
        cells = json.load(file)
        report.record_header(list(cells))
        yield Rows(report, cells, np.arange(1, 3))

    monkeypatch.setitem(PARSERS, ".columns", parse_columns)
    archive = build_zip({"a.columns": json.dumps(pd.DataFrame(RECORDS).to_dict("list"))})
    assert get_key_columns(load_events(write_file(archive, "a.zip"))) == EXPECTED


def test_a_file_of_only_ragged_rows_is_rejected(write_file):
    with expect_error("line 2: has 2 cell"):
        load_events(write_file(HEADER + "u,t\n"))


def test_a_missing_file_is_named(tmp_path):
    with expect_error("nothing.csv: can't be read: No such file"):
        load_events(tmp_path / "nothing.csv")


def test_skipped_rows_are_counted_and_shown(write_file, capsys):
    assert (
        get_key_columns(
            load_events(write_file(CSV + "u,t\n" + "u,t,soon\n" * 9), skip_bad_rows=True)
        )
        == EXPECTED
    )
    notes = capsys.readouterr().err
    assert "bad rows, skipped: 10" in notes
    assert "bad rows (timestamp is not a time; write" in notes
    assert "as epoch seconds): 9" in notes
    assert "line 4: has 2 cell" in notes
    assert "line 5: timestamp 'soon'" in notes


@pytest.mark.parametrize("content", ["", HEADER])
def test_an_empty_file_is_reported(write_file, capsys, content):
    assert list(read_events(write_file(content), DEFAULT_SETTINGS)) == []
    assert "has no rows" in capsys.readouterr().err


@pytest.mark.parametrize("ids", [("1000.0", "7.0"), ('"1,000"', "7")])
def test_a_column_of_ids_formatted_as_numbers_is_read_as_digits(write_file, ids):
    path = write_file(HEADER + "".join(f"{user},1.0,1\n{user},1.10,1\n" for user in ids))
    assert load_events(path).user_id.unique().tolist() == ["1000", "7"]
    assert load_events(path).track_id.unique().tolist() == ["1.0", "1.10"]


@given(st.lists(st.text('a,"\n', max_size=6), min_size=1, max_size=30), st.integers(1, 40))
def test_blocks_may_end_anywhere_without_losing_a_row_or_its_line(tmp_path_factory, cells, block):
    buffer = io.StringIO()
    rows = [["user_id", "note"], ["long", "x" * (1 << 16)], *(["u", f"x{c}x"] for c in cells)]
    csv.writer(buffer, lineterminator="\n").writerows([*rows, ["ragged"]])
    path = tmp_path_factory.getbasetemp() / "blocks.csv"
    path.write_text(buffer.getvalue())
    reports = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "BLOCK_BYTES", block)
        table = read_table(path, ReadOptions(skip_bad_rows=True, report=reports.append))
    assert table.to_numpy().tolist() == rows[1:]
    last_line = buffer.getvalue().count("\n")
    assert reports[0].examples == [f"line {last_line}: has 1 cell(s), not 2"]


def test_json_lines_may_add_keys_in_a_later_chunk(write_file):
    plain = {"user_id": "u", "track_id": "t" * 200, "timestamp": 1}
    frame = load_events(
        write_file(dump_json_lines([plain] * 6_000 + [plain | {"ms_played": 5}]), "a.jsonl")
    )
    assert frame.ms_played.dropna().to_dict() == {6_000: 5}


def test_a_partitioned_parquet_directory_is_one_table(tmp_path):
    pd.DataFrame(RECORDS).assign(day=["5", "6"]).to_parquet(
        tmp_path, partition_cols=["day", "user_id"]
    )
    (tmp_path / "_SUCCESS").touch()
    assert get_key_columns(load_events(tmp_path)) == EXPECTED
