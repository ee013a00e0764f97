import tempfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daypart.batch.files.ordering import TimeSortedRows, sort_by_time


def make_rows(times):
    return pd.DataFrame({"timestamp": times, "name": [f"row {i}" for i in range(len(times))]})


def split_frame(frame, size):
    return (frame.iloc[start : start + size] for start in range(0, len(frame), size))


@settings(max_examples=30)
@given(
    times=st.lists(st.integers(-5, 12), min_size=1, max_size=90),
    size=st.integers(1, 30),
    run_bytes=st.sampled_from([1, 600, 10**6]),
)
def test_rows_come_in_time_order_and_ties_in_file_order(times, size, run_bytes):
    frame = make_rows(times)
    expected = frame.sort_values("timestamp", kind="stable", ignore_index=True)
    with TimeSortedRows(split_frame(frame, size), run_bytes) as rows:
        assert len(rows) == len(times)
        for _ in range(2):
            pd.testing.assert_frame_equal(
                pd.concat(rows.iter_frames(), ignore_index=True), expected
            )


def test_a_large_log_is_not_held_in_memory_and_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    random, allocated_bytes = np.random.default_rng(0), []
    before = pa.total_allocated_bytes()

    def generate_frames():
        for _ in range(100):
            allocated_bytes.append(pa.total_allocated_bytes() - before)
            yield pd.DataFrame({"timestamp": random.integers(10**9, size=2_000), "text": "x" * 100})

    last = count = 0
    with TimeSortedRows(generate_frames(), run_bytes=2 << 20) as rows:
        for frame in rows.iter_frames():
            allocated_bytes.append(pa.total_allocated_bytes() - before)
            assert last <= frame["timestamp"].iloc[0]
            assert frame["timestamp"].is_monotonic_increasing
            last, count = frame["timestamp"].iloc[-1], count + len(frame)
        assert not list(tmp_path.iterdir())
    assert count == 200_000
    assert max(allocated_bytes) < 4 << 20  # of 23 MB


@pytest.mark.parametrize("run_bytes", [1, 10**6])
def test_a_column_that_only_some_chunks_have_is_blank_in_the_others(run_bytes):
    frames = [
        pd.DataFrame({"timestamp": [3]}),
        pd.DataFrame({"timestamp": [2], "context.mood": ["calm"], "features.energy": [0.5]}),
        pd.DataFrame({"timestamp": [1]}),
    ]
    with TimeSortedRows(frames, run_bytes) as rows:
        actual = pd.concat(rows.iter_frames())
    assert actual["context.mood"].tolist() == ["", "calm", ""]
    assert actual["features.energy"].isna().tolist() == [True, False, True]


def test_no_rows_give_no_chunks():
    assert list(sort_by_time([make_rows([])])) == []
