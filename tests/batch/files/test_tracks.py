"""Catalogues, and the tracks that an events file describes."""

import json

import pandas as pd
import pytest
from reading import DEFAULT_SETTINGS, expect_error, load_embedded_tracks, load_events, load_tracks

from daypart.batch.files import detect_kind, read_embedded_tracks, serialize_tracks
from daypart.schemas.settings import RankingSettings

ENERGY = RankingSettings(features="energy")


def test_features_are_optional_only_all_together_and_if_none_may_be_misspelt(write_file):
    path = write_file("track_id,artist_id\nt,007\n")
    tracks = load_tracks(path)
    assert tracks[DEFAULT_SETTINGS.feature_columns].isna().all(axis=None)
    (message,) = serialize_tracks(tracks, DEFAULT_SETTINGS)
    assert json.loads(message) == {"track_id": "t", "artist_id": "007"}
    assert load_tracks(path, ENERGY)["energy"].isna().all()
    with expect_error("no column for energy"):
        load_tracks(write_file("track_id,artist_id,enrgy\nt,007,0.5\n"), ENERGY)
    with expect_error("no column for acousticness"):
        load_tracks(write_file("track_id,energy\nt,0.5\n"))


def test_invalid_metadata_is_counted_and_does_not_lose_the_track(write_file, capsys):
    path = write_file(
        "id,release_date,explicit,duration_ms\n"
        "a,43549,YES,1000\nb,01/02/2019,maybe,3:20\nc,0000,,\nd,2019-07,0,\n"
    )
    tracks = load_tracks(path)
    assert tracks.release_date.tolist() == ["2019-03-25", "", "", "2019-07-01"]
    assert tracks.explicit.tolist() == [True, False, False, False]
    assert [note[-1] for note in capsys.readouterr().err.splitlines()] == ["1", "2", "1"]
    assert load_tracks(path, dates="day-first").release_date[1] == "2019-02-01"


def test_a_catalog_saved_by_a_spreadsheet_is_unchanged(write_file, capsys):
    tracks = load_tracks(
        write_file(
            "id;artist;release_date;duration_ms\n"
            "a;Bjo\u0308rk;25.03.2019;305.000\nb;Björk;01.02.2019;1\xa0200\xa0000\nTotal;;;1.505.000\n"
        )
    )
    assert tracks[["artist_id", "release_date", "duration_ms"]].to_numpy().tolist() == [
        ["Björk", "2019-03-25", 305_000],
        ["Björk", "2019-02-01", 1_200_000],
    ]
    assert "totals rows, dropped: 1" in capsys.readouterr().err


def test_events_give_each_track_once_with_its_features_if_any_row_has_them():
    energies = [None, 0.5, 0.7, None, None]
    events = pd.DataFrame({"user": "u", "item": list("aaabb"), "ts": 1, "energy": energies})
    assert load_tracks(events, ENERGY).fillna(-1).to_numpy().tolist() == [["a", 0.5], ["b", -1]]
    assert load_embedded_tracks(events, ENERGY).to_numpy().tolist() == [["a", 0.5]]


@pytest.mark.parametrize(
    ("text", "track"),
    [
        ("id,user,track,ts,artist_id,name\n9,u,t,1700000000,a,Ada\n", ["t", "a", "t"]),
        ("id,user,item,ts,artist_id,name\n9,u,t,1700000000,a,Ada\n", ["t", "a"]),
        (
            "id,artist,name,ts,type\n9,a,Rain,1700000000,audio_features\n",
            ["a - Rain", "a", "Rain", "a"],
        ),
    ],
)
def test_a_logs_tracks_have_the_ids_of_its_events(write_file, text, track):
    path, no_features = write_file(text), RankingSettings(features="none")
    assert load_events(path, user="u").track_id[0] == track[0]
    for load in (load_tracks, load_embedded_tracks):
        assert load(path, no_features, user="u").to_numpy().tolist() == [track]


def test_a_catalog_with_a_date_is_not_a_log(write_file):
    path = write_file("id,name,artist,created_at\n9,Rain,Tern,2023-11-20\n")
    assert (detect_kind(path), load_tracks(path).track_id[0]) == ("tracks", "9")


def test_events_that_describe_no_track_embed_no_catalog():
    events = pd.DataFrame({"user": ["u"], "item": "a", "ts": 1, "title": "Rain"})
    assert list(read_embedded_tracks(events, DEFAULT_SETTINGS)) == []
    assert list(read_embedded_tracks(events.assign(artist=""), DEFAULT_SETTINGS)) == []


def test_the_real_nowplaying_rows_give_every_track(shared):
    tracks = load_tracks(shared / "data/nowplaying-raw/context_content_features.csv")
    assert (len(tracks), tracks.track_id.nunique(), tracks.energy.isna().sum()) == (61, 61, 1)
