from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reading import expect_error, load_events, parse_epoch_ms

from daypart.batch.files.times import convert_local_to_utc

TIMESTAMP_MS = parse_epoch_ms("2024-03-25T19:41:00Z")


@pytest.fixture
def read_timestamps(write_file):
    def read_cells(*cells, **options):
        rows = "".join(f'u,t,"{cell}"\n' for cell in cells)
        return load_events(write_file(f"user_id,track_id,timestamp\n{rows}"), **options)

    return read_cells


OFFSET_BY_FORMAT = {
    "2024-03-25T19:41:00Z": "",
    "2024-03-25 19:41": "",
    "2024-03-25 19:41:00 UTC": "",
    "2024-03-25T19:41:00.000000999+00:00": "",
    "2024-03-25T20:41:00+01:00": "+01:00",
    "2024-03-26T01:11:00+0530": "+05:30",
    "2024-03-25T14:41:00-05": "-05:00",
    "2024-03-25 20:41:00 +0100": "+01:00",
    "1711395660": "",
    "1711395660000": "",
    "25/03/2024 19:41": "",
    "25.03.2024 19:41:00": "",
    "2024/03/25 19:41:00": "",
    "25 Mar 2024, 19:41": "",
    "March 25, 2024 7:41 PM": "",
}


@pytest.mark.parametrize("text", OFFSET_BY_FORMAT)
def test_each_format_gives_the_instant_and_its_own_offset(read_timestamps, text):
    assert read_timestamps(text)[["timestamp", "time_zone"]].to_numpy().tolist() == [
        [TIMESTAMP_MS, OFFSET_BY_FORMAT[text]]
    ]


def test_formats_may_be_mixed(read_timestamps):
    frame = read_timestamps(*OFFSET_BY_FORMAT)
    assert set(frame.timestamp) == {TIMESTAMP_MS}
    assert frame.time_zone.tolist() == list(OFFSET_BY_FORMAT.values())


def test_an_ambiguous_date_is_rejected_with_the_option_that_resolves_it(read_timestamps):
    with expect_error("line 3: timestamp '01/02/2024' is ambiguous; give --dates"):
        read_timestamps("01/01/2024", "01/02/2024")
    assert read_timestamps("01/02/2024", dates="day-first").timestamp[0] == parse_epoch_ms(
        "2024-02-01T00:00Z"
    )
    assert read_timestamps("01/02/2024", dates="month-first").timestamp[0] == parse_epoch_ms(
        "2024-01-02T00:00Z"
    )


def test_a_day_past_the_twelfth_determines_the_order_for_the_file(read_timestamps):
    assert read_timestamps("01/02/2024", "01/13/2024").timestamp[0] == parse_epoch_ms(
        "2024-01-02T00:00Z"
    )
    with expect_error("line 3: .*other dates are month-first"):
        read_timestamps("01/13/2024", "13/01/2024")


@pytest.mark.parametrize("text", ["45376.82", "20240325", "20240325194100"])
def test_numbers_that_are_dates_are_not_taken_for_epoch_time(read_timestamps, text):
    with expect_error("line 2: timestamp looks like"):
        read_timestamps(text)
    assert len(read_timestamps(text, dates="epoch")) == 1


def test_serial_dates(read_timestamps):
    assert read_timestamps("45376.75", dates="serial").timestamp[0] == parse_epoch_ms(
        "2024-03-25T18:00Z"
    )


@pytest.mark.parametrize("text", ["2024-02-30", "1711395660000000", "1.7E+12", "07:41", "1/2/24"])
def test_an_invalid_time_is_rejected(read_timestamps, text):
    with expect_error(r"line 2: timestamp .* is not a time"):
        read_timestamps(text)


def test_local_times_apply_only_where_there_is_no_offset(read_timestamps):
    frame = read_timestamps("2024-03-25 20:41", "2024-03-25T19:41Z", local_times="europe/berlin")
    assert frame.timestamp.tolist() == [TIMESTAMP_MS, TIMESTAMP_MS]
    assert frame.time_zone.tolist() == ["Europe/Berlin", ""]


def test_a_zoned_datetime_column_gives_its_zone():
    times = pd.to_datetime(["2024-03-25T19:41Z"]).tz_convert("Asia/Tokyo")
    frame = load_events(pd.DataFrame({"user_id": 1, "track_id": 2.0, "timestamp": times}))
    assert frame.iloc[0, :5].tolist() == ["1", "2", TIMESTAMP_MS, "", "Asia/Tokyo"]


@given(
    st.sampled_from(["Europe/Vienna", "America/Sao_Paulo", "Australia/Lord_Howe"]),
    st.sampled_from(["2014-02-15", "2014-03-29", "2014-04-05", "2014-10-18", "2014-10-25"]),
    st.lists(st.integers(0, 3 * 1_440), min_size=1),
)
def test_local_times_agree_with_zoneinfo_around_dst_transitions(name, day, minutes):
    clocks = [datetime.fromisoformat(day) + timedelta(minutes=minute) for minute in minutes]
    naive = np.array([clock.replace(tzinfo=UTC).timestamp() * 1000 for clock in clocks], np.int64)
    expected = [clock.replace(tzinfo=ZoneInfo(name)).timestamp() * 1000 for clock in clocks]
    assert convert_local_to_utc(naive, name).tolist() == expected
