import pandas as pd
import pytest

from daypart.batch.files import read_events, read_tracks
from daypart.batch.synthetic import Synthetic
from daypart.ranking.context import TIMES_OF_DAY, compute_week_slots, to_local_ms
from daypart.schemas.settings import RankingSettings

SYNTHETIC = Synthetic(users=16, days=60)
EVENTS = SYNTHETIC.events()


def test_events_are_deterministic_for_a_seed():
    assert Synthetic(users=16, days=60).events().equals(EVENTS)
    assert not Synthetic(users=16, days=60, seed=1).events().equals(EVENTS)


def test_events_match_the_reader_schema():
    parsed = pd.concat(read_events(EVENTS, RankingSettings()), ignore_index=True)
    pd.testing.assert_frame_equal(parsed, EVENTS)
    assert EVENTS["event_id"].is_unique
    assert EVENTS["timestamp"].is_monotonic_increasing


def test_listeners_skip_and_repeat():
    assert 0.1 < (EVENTS["ms_played"] < 30_000).mean() < 0.3
    assert 0.3 < EVENTS.duplicated(["user_id", "track_id"]).mean() < 0.9


def test_each_listener_mostly_plays_their_style_for_the_local_time_of_day():
    local_times = to_local_ms(EVENTS["timestamp"].to_numpy(), EVENTS["time_zone"].tolist(), "UTC")
    events = EVENTS.assign(
        time=[TIMES_OF_DAY[slot % 4] for slot in compute_week_slots(local_times)]
    )
    preferences = SYNTHETIC.listeners().melt("user_id", list(TIMES_OF_DAY), "time", "preferred")
    events = events.merge(SYNTHETIC.catalog()).merge(preferences)
    assert (events["style"] == events["preferred"]).groupby(events["time"]).mean().min() > 0.7
    assert (preferences.groupby("user_id")["preferred"].nunique() == 4).all()


def test_catalog_metadata_is_consistent_and_survives_a_csv_file(tmp_path):
    catalog = SYNTHETIC.catalog()
    assert (catalog.groupby("album_id")[["artist_id", "release_date"]].nunique() == 1).all(
        axis=None
    )
    assert (catalog.groupby("artist_id")[["style", "artist_name"]].nunique() == 1).all(axis=None)
    assert catalog["release_date"].max() < "2024-01-01"
    plays = EVENTS[EVENTS["ms_played"] >= 30_000].merge(catalog)
    assert (plays["ms_played"] == plays["duration_ms"]).all()
    catalog.to_csv(tmp_path / "tracks.csv", index=False)
    for source in catalog, tmp_path / "tracks.csv":
        parsed = pd.concat(read_tracks(source, RankingSettings()))
        assert parsed["genres"].map(list).tolist() == catalog["genres"].tolist()
        for name in [
            "artist_id",
            "album_id",
            "explicit",
            "release_date",
            "duration_ms",
            "title",
            "artist_name",
        ]:
            assert parsed[name].tolist() == catalog[name].tolist()


def test_new_tracks_come_from_known_artists_and_follow_album_order():
    synthetic = Synthetic(users=16, tracks=12_000, days=20)
    events = synthetic.events().merge(synthetic.catalog()[["track_id", "artist_id", "album_id"]])
    is_new = ~events.duplicated(["user_id", "track_id"])
    assert events.duplicated(["user_id", "artist_id"])[is_new].mean() > 0.4  # of 1,200 artists
    steps = events["track_id"].str[1:].astype(int).groupby(events["user_id"]).diff()
    assert 0.2 < (steps[is_new] == 6).mean() < 0.6


def test_feedback_is_added_to_the_same_plays():
    events = Synthetic(users=16, days=60, feedback=True).events()
    expected_types = {"play", "like", "unlike", "dislike", "playlist_add", "impression"}
    assert set(events["type"]) == expected_types
    assert events["event_id"].is_unique
    pd.testing.assert_frame_equal(pd.concat(read_events(events, RankingSettings())), events)
    plays = events[events["type"] == "play"].reset_index(drop=True)
    assert plays.drop(columns=["type", "event_id"]).equals(EVENTS.drop(columns="event_id"))
    opinions = events[events["type"].isin(["like", "unlike"])]
    assert (opinions.drop_duplicates(["user_id", "track_id"])["type"] == "like").all()


@pytest.mark.parametrize("track_count", [6, 7, 65, 131])
def test_any_catalog_size_holds_every_played_track(track_count):
    synthetic = Synthetic(users=3, tracks=track_count, days=3, feedback=True)
    assert set(synthetic.events()["track_id"]) <= set(synthetic.catalog()["track_id"])
