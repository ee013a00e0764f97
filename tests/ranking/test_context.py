from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daypart.ranking.context import to_local_ms
from daypart.ranking.profiles.events import EventColumns
from daypart.ranking.spec import ProfileSpec
from daypart.schemas.messages import EVENT
from daypart.schemas.settings import RankingSettings


def resolve_conditions(event, **settings):
    message = EVENT.validate_python({"user_id": "u", "track_id": "t", **event})
    return dict(
        EventColumns.from_messages(
            ProfileSpec(RankingSettings(**settings)), [message]
        ).conditions.values()
    )


@pytest.mark.parametrize(
    ("event", "expected"),
    [
        ({"timestamp": "2024-03-05T05:59:59Z"}, "night"),
        ({"timestamp": "2024-03-05T06:00:00Z"}, "morning"),
        ({"timestamp": "2024-03-05T12:00:00"}, "afternoon"),
        ({"timestamp": "2024-03-05T23:59:59Z"}, "evening"),
        ({"timestamp": "2024-03-05T07:00:00+09:00"}, "morning"),
        ({"timestamp": "2024-03-05T07:00:00+09:00", "time_zone": "UTC"}, "evening"),
        ({"timestamp": "2024-03-30T04:30:00Z", "time_zone": "Europe/Berlin"}, "night"),
        ({"timestamp": "2024-03-31T04:30:00Z", "time_zone": "europe/berlin"}, "morning"),
        ({"timestamp": "2024-03-05T07:00:00Z", "context": {"time_of_day": "Night"}}, "night"),
        ({"timestamp": "0001-01-01T01:00:00Z", "time_zone": "-01:00"}, "night"),
        ({"timestamp": "9999-12-31T23:00:00Z", "time_zone": "Asia/Tokyo"}, "morning"),
    ],
)
def test_the_time_of_day_is_local(event, expected):
    assert resolve_conditions(event) == {"time_of_day": expected}


def test_a_zero_offset_selects_the_default_zone():
    event = {"timestamp": "2024-03-05T22:00:00Z"}
    assert resolve_conditions(event, time_zone="Asia/Tokyo") == {"time_of_day": "morning"}


def test_a_context_holds_only_when_all_its_dimensions_are_given():
    contexts = "day_type,activity,mood,time_of_day+activity,activity+mood"
    event = {"timestamp": "2024-03-09T07:00:00Z", "context": {"activity": "run", "device": "car"}}
    assert resolve_conditions(event, contexts=contexts) == {
        "day_type": "weekend",
        "activity": "run",
        "time_of_day+activity": "morning+run",
    }


def test_values_with_a_plus_sign_give_distinct_conditions():
    first, second = (
        {"timestamp": 0, "context": {"a": a, "b": b}} for a, b in (("x+y", "z"), ("x", "y+z"))
    )
    assert resolve_conditions(first, contexts="a+b") != resolve_conditions(second, contexts="a+b")


@given(
    st.integers(1_350_000_000, 2_000_000_000),
    st.sampled_from(["America/St_Johns", "Asia/Kathmandu", "Australia/Lord_Howe", "Europe/Berlin"]),
)
def test_local_time_is_that_of_the_zone_database(second, zone):
    local_time = datetime.fromtimestamp(second, ZoneInfo(zone)).replace(tzinfo=UTC)
    assert to_local_ms(np.array([second * 1000]), [zone], "UTC") == local_time.timestamp() * 1000
