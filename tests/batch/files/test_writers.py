import csv

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reading import expect_error

from daypart.batch.files import open_output, read_table, write_table

FRAME = pd.DataFrame({"user_id": ["007", "NA", "=1+1", "a,\tb"], "=x": ["-1", "", "@me", "é"]})


@pytest.mark.parametrize(
    "name", ["a.csv", "a.tsv.gz", "a.csv.zst", "a.jsonl.bz2", "a.json.xz", "a.parquet"]
)
def test_a_written_table_round_trips(tmp_path, name):
    write_table(FRAME, tmp_path / name)
    pd.testing.assert_frame_equal(read_table(tmp_path / name), FRAME)
    assert [path.name for path in tmp_path.iterdir()] == [name]


@given(st.lists(st.text("'=+-@\"a1,", min_size=1, max_size=4), min_size=1, max_size=8))
def test_no_cell_is_a_formula_and_every_id_round_trips(tmp_path_factory, ids):
    path = tmp_path_factory.getbasetemp() / "ids.csv"
    write_table(pd.DataFrame({"user_id": ids, "prediction": -0.5}), path)
    for cell, prediction in list(csv.reader(path.read_text().splitlines()))[1:]:
        assert cell[0] not in "=+-@" or (cell[0] in "+-" and cell[1:].isdigit())
        assert prediction == "-0.5"
    assert read_table(path).user_id.tolist() == ids


def test_a_failure_leaves_the_old_file_and_nothing_else(write_file, tmp_path):
    def fail_during_write():
        with open_output(path) as output:
            output.write(b"new")
            raise KeyboardInterrupt

    path = write_file("old")
    with pytest.raises(KeyboardInterrupt):
        fail_during_write()
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_a_private_file_stays_private(write_file):
    path = write_file("old")
    path.chmod(0o600)
    write_table(FRAME, path)
    assert path.stat().st_mode & 0o777 == 0o600


def test_inputs_and_directories_are_never_overwritten(write_file, tmp_path):
    path = write_file("old")
    (tmp_path / "link.csv").symlink_to(path)
    for target, inputs, message in [
        (tmp_path / "link.csv", [None, FRAME, str(path)], "is an input"),
        (path, [tmp_path], "is an input"),
        (tmp_path, [], "is a directory"),
        (tmp_path / "no" / "a.csv", [], "no directory"),
        (tmp_path / "a.xlsx", [], "can't write .xlsx"),
    ]:
        with expect_error(message):
            write_table(FRAME, target, inputs)
    assert path.read_text() == "old"
