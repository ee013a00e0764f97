"""#NowPlaying-RS and Spotify's exports. Every row here is synthetic."""

import json
from zoneinfo import available_timezones

import pytest
from reading import (
    DEFAULT_SETTINGS,
    build_zip,
    expect_error,
    load_events,
    load_tracks,
    parse_epoch_ms,
)

from daypart.batch.files import detect_kind, nowplaying, read_events, read_ratings, serialize_events

HEADER = (
    "coordinates,instrumentalness,liveness,speechiness,danceability,valence,loudness,tempo,"
    "acousticness,energy,mode,key,artist_id,place,geo,tweet_lang,track_id,created_at,lang,"
    "time_zone,user_id,id\n"
)
LOCATION = "{'name': 'Graz', 'country': 'AT'}"


def make_tweet(
    time="2014-01-01 12:00:00", zone="London", user=1, track="t1", valence=0.4, location=""
):
    features = f"0.0,0.1,0.03,0.6,{valence},-8.0,125.0,0.2,0.7,1.0,6.0"
    return f",{features},a1,{location},,en,{track},{time},en,{zone},{user},418000000000000000\n"


@pytest.mark.parametrize(
    ("created_at", "zone", "utc", "condition"),
    [
        # New York moves its clocks on 9 March, three weeks before the file's own clock does.
        ("2014-03-08 11:30:00", "Eastern Time (US & Canada)", "2014-03-08T10:30Z", "night"),
        ("2014-03-09 11:30:00", "Eastern Time (US & Canada)", "2014-03-09T10:30Z", "morning"),
        ("2014-03-29 11:30:00", "Eastern Time (US & Canada)", "2014-03-29T10:30Z", "morning"),
        ("2014-03-30 11:30:00", "Eastern Time (US & Canada)", "2014-03-30T09:30Z", "night"),
        ("2014-10-25 10:30:00", "Tokyo", "2014-10-25T08:30Z", "afternoon"),
        ("2014-10-26 10:30:00", "Tokyo", "2014-10-26T09:30Z", "evening"),
        ("2014-10-26 02:30:00", "Berlin", "2014-10-26T00:30Z", "night"),
        ("2014-07-01 15:30:00", "PST", "2014-07-01T13:30Z", "morning"),
        ("2014-07-01 15:30:00", "", "2014-07-01T13:30Z", "unknown"),
    ],
)
def test_conditions_across_dst_transitions(write_file, created_at, zone, utc, condition):
    path = write_file(HEADER + make_tweet(created_at, zone))
    assert load_events(path).timestamp[0] == parse_epoch_ms(utc)
    assert read_ratings(path, ["time_of_day"]).time_of_day[0] == condition


def test_known_defects_are_counted_without_an_error(write_file, capsys):
    rows = [
        make_tweet(),
        make_tweet(zone=""),
        make_tweet(zone="Atlantis", track="t2"),
        make_tweet(track="t3", valence=""),
        make_tweet(user="", location=f'"{LOCATION}"'),
        make_tweet(user="", location=LOCATION),
    ]
    members = {"n/context_content_features.csv": HEADER + "".join(rows), "n/other.csv": "a\n"}
    path = write_file(build_zip(members), "nowplayingrs.zip")
    frame = load_events(path)
    assert frame.time_zone.tolist() == ["Europe/London", "", "", "Europe/London"]
    assert frame["context.time_of_day"].tolist() == ["", "unknown", "unknown", ""]
    assert set(frame.event_id) == {""}
    notes = capsys.readouterr().err.splitlines()
    for quirk in ("ragged", "no user", "no time zone", "unrecognised time zone", "lack a feature"):
        assert [note[-3:] for note in notes if quirk in note] == [": 1"]
    assert load_tracks(path).track_id.tolist() == ["t1", "t2", "t3"]
    assert detect_kind(path) == "events"


def test_an_unknown_defect_raises(write_file):
    with expect_error("line 3: created_at 'soon'"):
        load_events(write_file(HEADER + make_tweet() + make_tweet("soon")))
    with expect_error("line 3: valence 'high' is not a number"):
        load_events(write_file(HEADER + make_tweet() + make_tweet(valence="high")))


def test_every_listed_name_is_a_real_zone():
    assert set(nowplaying.TWITTER_ZONES.values()) <= available_timezones()


def test_every_zone_name_seen_in_the_real_file_resolves(shared):
    names = (shared / "data/nowplaying-raw/time-zones.txt").read_text().splitlines()
    assert len(names) == 155
    assert [name for name in names if not nowplaying.resolve_twitter_zone(name)] == []


def test_real_nowplaying_rows_are_parsed(shared):
    frame = load_events(shared / "data/nowplaying-raw/context_content_features.csv")
    assert (len(frame), frame.timestamp[0]) == (71, parse_epoch_ms("2014-01-01T04:54:21Z"))


def make_play(time, uri):
    return {
        "ts": time,
        "ms_played": 41_000,
        "ip_addr": "192.0.2.1",
        "master_metadata_track_name": uri and "SOS",
        "spotify_track_uri": uri,
        "episode_name": None if uri else "News",
        "offline_timestamp": 0,
    }


def test_an_extended_spotify_export_is_read_in_order_without_podcasts_or_addresses(
    write_file, capsys
):
    parts = {
        "Streaming_History_Audio_2024_10.json": [
            make_play("2024-06-01T10:00:00Z", "spotify:track:B")
        ],
        "Streaming_History_Audio_2024_9.json": [
            make_play("2024-03-05T07:41:00Z", "spotify:track:A"),
            make_play("2024-03-05T08:41:00Z", None),
        ],
        "Streaming_History_Video_2024.json": [make_play("2024-01-01T00:00:00Z", "spotify:track:V")],
    }
    path = write_file(
        build_zip({f"x/{name}": json.dumps(part) for name, part in parts.items()}), "my.zip"
    )
    frames = read_events(path, DEFAULT_SETTINGS)
    first, second = (
        json.loads(m) for frame in frames for m in serialize_events(frame, DEFAULT_SETTINGS)
    )
    assert first.pop("event_id") != second["event_id"]
    assert first == {
        "user_id": "me",
        "track_id": "A",
        "timestamp": "2024-03-05T07:41:00.000Z",
        "ms_played": 41_000,
    }
    assert second["track_id"] == "B"
    assert "plays of no track, dropped: 1" in capsys.readouterr().err


def test_a_basic_spotify_export_in_a_directory(write_file, tmp_path):
    play = {"endTime": "2024-03-05 07:41", "artistName": "Abba", "trackName": "SOS", "msPlayed": 9}
    write_file(json.dumps([play]), "StreamingHistory_music_0.json")
    write_file(json.dumps([{"endTime": "2024-03-05 07:41"}]), "StreamingHistory_podcast_0.json")
    row = load_events(tmp_path, user="ada").drop(columns="event_id").iloc[0].tolist()
    assert row == ["ada", "Abba - SOS", parse_epoch_ms("2024-03-05T07:41Z"), "", 9]
