import json

import pytest

from daypart.cli.main import main

EVENTS = "userID,song,ts,comment\n007,a,2024-03-05T07:41:00Z,x\n007,b,2024-03-06T07:41:00Z,y\n"


def test_summary_reports_format_and_columns(write_file, capsys):
    assert main(["validate", str(write_file(EVENTS)), "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["kind"], summary["format"], summary["rows"]) == ("events", "CSV", 2)
    assert summary["renamed"] == {"userID": "user_id", "song": "track_id", "ts": "timestamp"}
    assert summary["ignored"] == ["comment"]
    assert summary["columns"]["user_id"] == {"filled": 2, "first": "007", "distinct": 1}
    assert summary["columns"]["timestamp"]["most"] == "2024-03-06T07:41:00+00:00"


@pytest.mark.parametrize(
    ("text", "title"),
    [
        ("user,item,rating,mood\n1,2,5,\x1b[31msad\n", "Ratings: 1"),
        ("request_id,user_id,track_id\nr,u,a\nr,u,b\n", "Requests: 1"),
        ("id,energy\na,0.5\n", "Tracks: 1"),
    ],
)
def test_each_kind_is_detected_and_printed_safely(write_file, capsys, monkeypatch, text, title):
    monkeypatch.setenv("DAYPART_FEATURES", "energy")
    assert main(["validate", str(write_file(text))]) == 0
    printed = capsys.readouterr().out
    assert printed.startswith(title)
    assert "\x1b" not in printed


def test_all_bad_rows_are_counted_and_fail_the_command(write_file, capsys):
    path = str(write_file(EVENTS + "u,t,soon,z\n" * 7))
    assert main(["validate", path]) == 1
    assert "7 bad row(s), starting with line 4: ts 'soon'" in capsys.readouterr().err
    assert main(["validate", path, "--skip-bad-rows"]) == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--column", "user_id"], "should be like user_id=listener"),
        (["--encoding", "klingon"], "not a text encoding"),
        (["--local-times", "Mars"], "not a time zone"),
        (["--paper-filter"], "has no usable rows"),
    ],
)
def test_bad_options_are_named(write_file, capsys, options, message):
    assert main(["validate", str(write_file(EVENTS)), *options]) == 1
    assert message in capsys.readouterr().err
