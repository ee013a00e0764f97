"""Exports from Last.fm, ListenBrainz, Spotify and Apple Music. Every row is synthetic."""

import json

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reading import (
    DEFAULT_SETTINGS,
    build_zip,
    dump_json_lines,
    expect_error,
    load_embedded_tracks,
    load_events,
    load_tracks,
    parse_epoch_ms,
)

from daypart.batch.files import ReadOptions, describe_overlap, detect_kind
from daypart.schemas.features import SPOTIFY_RANGES

START = parse_epoch_ms("2023-11-20T06:15Z") // 1_000
SCROBBLES = [  # artist, album, title, epoch seconds, Last.fm's time
    ("Tern", "Hits", "Time", START, "20 Nov 2023, 06:15"),
    ("Wren", "Hits", "Time", START + 240, "20 Nov 2023, 06:19"),
    ("Tern", "Hits", "Rain", START + 480, "20 Nov 2023, 06:23"),
]
API_TRACKS = [
    {
        "artist": {"mbid": "", "#text": artist},
        "image": [{"size": "small", "#text": ""}],
        "mbid": "",
        "album": {"mbid": "", "#text": album},
        "name": title,
        "date": {"uts": str(seconds), "#text": text},
    }
    for artist, album, title, seconds, text in SCROBBLES
]
NOW_PLAYING = {k: v for k, v in API_TRACKS[0].items() if k != "date"} | {"@attr": {"nowplaying": 1}}
LISTENS = [
    {
        "listened_at": seconds,
        "user_name": "account",
        "track_metadata": {
            "artist_name": artist,
            "track_name": title,
            "release_name": album,
            "additional_info": {"duration_ms": 200_000},
            "mbid_mapping": {"artists": [{"artist_mbid": "m"}]} if title == "Rain" else None,
        },
    }
    for artist, album, title, seconds, _ in SCROBBLES
]
FLAT = [{"track": t, "artist": a, "album": b, "date": s * 1_000} for a, b, t, s, _ in SCROBBLES]


def format_rows(template):
    return "".join(template.format(*scrobble) + "\n" for scrobble in SCROBBLES)


EXPORTS = {
    "uts.csv": "uts,utc_time,artist,artist_mbid,album,album_mbid,track,track_mbid\n"
    + format_rows('{3},"{4}",{0},,{1},,{2},'),
    "stats.csv": "Artist;Album;AlbumId;Track;Date#account\n" + format_rows("{0};{1};;{2};{3}000"),
    "titles.csv": "title,artist,album,date\n" + format_rows("{2},{0},{1},{3}"),
    "headerless.csv": "Tern,Hits,Rain,\n" + format_rows("{0},{1},{2},{4}").replace(", ", " "),
    "headerless.tsv": format_rows("{3}\t{2}\t{0}\t{1}\t\t\t"),
    "response.json": json.dumps({"recenttracks": {"track": [NOW_PLAYING, *API_TRACKS]}}),
    "pages.json": json.dumps([{"track": API_TRACKS[:2], "@attr": {}}, {"track": API_TRACKS[2:]}]),
    "page_arrays.json": json.dumps([API_TRACKS[:1], API_TRACKS[1:]], indent=1),
    "wrapped.json": json.dumps({"username": "account", "scrobbles": FLAT}, indent=2),
    "listens.jsonl": dump_json_lines(LISTENS),
    "listens.json": json.dumps({"payload": {"count": 3, "listens": LISTENS}}),
    "listens.parquet": pd.DataFrame(LISTENS).to_parquet(),
    "listenbrainz.zip": build_zip(
        {
            "user.json": "{}",
            "feedback.jsonl": "{}",
            "listens/2023/11.jsonl": dump_json_lines(LISTENS[1:]),
            "listens/2023/9.jsonl": dump_json_lines(LISTENS[:1]),
        }
    ),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_scrobbles_need_only_a_user_and_supply_their_catalog(write_file, name):
    path = write_file(EXPORTS[name], name)
    assert detect_kind(path, ReadOptions(user="ada")) == "events"
    events = load_events(path, user="ada")
    assert events[["user_id", "track_id", "timestamp"]].to_numpy().tolist() == [
        ["ada", f"{artist} - {title}", seconds * 1_000]
        for artist, _, title, seconds, _ in SCROBBLES
    ]
    for tracks in (load_tracks(path), load_embedded_tracks(path, user="ada")):
        assert sorted(
            tracks[["track_id", "artist_id", "album_id", "title"]].to_numpy().tolist()
        ) == [
            ["Tern - Rain", "Tern", "Tern - Hits", "Rain"],
            ["Tern - Time", "Tern", "Tern - Hits", "Time"],
            ["Wren - Time", "Wren", "Wren - Hits", "Time"],
        ]


def test_scrobbles_without_a_user_name_the_option(write_file):
    with expect_error("no column for user_id.*--user ID"):
        detect_kind(write_file(EXPORTS["uts.csv"]))


def test_a_mapped_or_real_id_takes_precedence_over_artist_and_title(write_file):
    path = write_file(f"user,track,artist,ts\nu,t9,Tern,{START}\n")
    assert load_events(path).track_id[0] == "Tern - t9"
    assert load_events(path, columns={"track_id": "track"}).track_id[0] == "t9"
    path = write_file(f"user,track,song_id,artist,ts\nu,Rain,s1,Tern,{START}\n")
    assert load_events(path).track_id[0] == "s1"


@pytest.mark.parametrize("placeholder", ["0", "86400", "1970-01-01 00:00", "1900-01-01", ""])
def test_placeholder_times_are_dropped_and_counted(write_file, capsys, placeholder):
    path = write_file(f"artist,track,ts\nTern,Old,{placeholder}\nTern,New,{START}\n")
    assert load_events(path, user="ada").track_id.tolist() == ["Tern - New"]
    assert "rows with no usable time, dropped: 1" in capsys.readouterr().err


def test_relative_times_are_kept(write_file):
    assert len(load_events(write_file("user,item,ts\nu,a,1\nu,b,2\n"))) == 2
    path = write_file(f"user,item,ts\nu,a,1\nu,b,{START}\n")
    assert (len(load_events(path)), len(load_events(path, dates="epoch"))) == (1, 2)


def make_stream(track="A", **fields):
    return {
        "ts": "2023-11-20T22:00:00Z",
        "ms_played": 60_000,
        "master_metadata_track_name": f"Title {track}",
        "master_metadata_album_artist_name": "Tern",
        "spotify_track_uri": f"spotify:track:{track}",
        "offline": False,
        "offline_timestamp": START,
        "incognito_mode": False,
    } | fields


@pytest.mark.parametrize("name", ["history.json", "history.csv"])
def test_offline_plays_are_retimed_and_private_plays_dropped(write_file, capsys, name):
    streams = [
        make_stream(offline=True),
        make_stream(offline=True, offline_timestamp=(START + 60) * 1_000),
        make_stream(offline=True, offline_timestamp=1),
        make_stream("B"),
        make_stream("Private", incognito_mode=True),
    ]
    table = pd.DataFrame(streams)
    path = write_file(table.to_csv(index=False) if "csv" in name else json.dumps(streams), name)
    sync_ms = parse_epoch_ms("2023-11-20T22:00Z")
    expected = [(START + 60) * 1_000, (START + 120) * 1_000, sync_ms, sync_ms]
    assert load_events(path).timestamp.tolist() == expected
    assert "plays in a private session, dropped: 1" in capsys.readouterr().err
    assert load_embedded_tracks(path).track_id.tolist() == ["A", "B"]
    assert set(load_events(path, columns={"timestamp": "ts"}).timestamp) == {sync_ms}


def test_a_playlist_joins_the_extended_history(write_file):
    features = "0.5,0.5,0.5,0,0.1,-7,0.1,99,0.5"
    playlist = write_file(
        "Track URI,Track Name,Artist Name(s),Album Name,Release Date,Duration (ms),Explicit,"
        f"Added At,Genres,{','.join(SPOTIFY_RANGES).title()}\n"
        f'spotify:track:A,One,"Tern, The Bird;Wren",Hits,2019,1000,true,,"pop,folk",{features}\n'
        f",Local file,Tern,,,,,,,{features}\n"
    )
    events = load_events(write_file(json.dumps([make_stream()]), "history.json"))
    assert detect_kind(playlist, ReadOptions(user="ada")) == "tracks"
    tracks = load_tracks(playlist)
    assert tracks.drop(columns=list(SPOTIFY_RANGES)).to_dict("records") == [
        {
            "track_id": events.track_id[0],
            "artist_id": "Tern, The Bird",
            "album_id": "Tern, The Bird - Hits",
            "title": "One",
            "artist_name": "Tern, The Bird",
            "genres": ["pop", "folk"],
            "explicit": True,
            "release_date": "2019-01-01",
            "duration_ms": 1_000,
        }
    ]
    assert describe_overlap(events.track_id, tracks.track_id) is None


def test_a_catalog_that_barely_overlaps_is_described():
    warning = describe_overlap(list("abcdefabcdef"), {"a", "x:b"})
    assert "1 of the events' 6 tracks" in warning
    assert "'b' and the catalogue like 'x:b'" in warning
    assert describe_overlap([], ["a"]) is None


@settings(max_examples=15)
@given(st.lists(st.integers(0, 60_000), min_size=2, max_size=6, unique=True), st.data())
def test_rows_in_one_minute_have_the_same_distinct_ids_in_any_export(
    tmp_path_factory, durations, data
):
    def read_ids(part):
        play = {"endTime": "2023-11-20 06:15", "artistName": "Tern", "trackName": "Rain"}
        path = tmp_path_factory.getbasetemp() / "minute.json"
        path.write_text(json.dumps([play | {"msPlayed": duration} for duration in part]))
        return load_events(path).event_id.tolist()

    event_ids, start = read_ids(durations), data.draw(st.integers(0, len(durations) - 1))
    assert len(set(event_ids) - {""}) == len(durations)
    assert read_ids(durations[start:]) == event_ids[start:]


def test_in_any_log_a_skip_does_not_displace_a_play_with_the_same_time():
    rows = {"user": "u", "item": list("aaab"), "ts": START, "ms_played": [900, 48_000, 900, 900]}
    first, play, duplicate, other = load_events(pd.DataFrame(rows)).event_id
    assert first == duplicate != ""
    assert play == other == ""


APPLE_HEADER = (
    "Album Name,{}Event End Timestamp,Event Start Timestamp,Event Type,Event ID,"
    "Play Duration Milliseconds,Song Name,UTC Offset In Seconds,Client IP Address\n"
)
APPLE_ROWS = (
    "Hits,{0},2023-11-20T06:15:00.000Z,PLAY_START,7,,Rain,-18000,192.0.2.1\n"
    "Hits,{0}2023-11-20T06:18:00.000Z,2023-11-20T06:15:00.000Z,PLAY_END,7,180000,Rain,-18000,\n"
    "Hits,{0}2023-11-20T06:19:00.000Z,,PLAY_END,7,2000,Rain,3600,\n"
    "Hits,{0}2023-11-20T06:20:00.000Z,,PLAY_END,7,-40,Rain,3600,\n"
    ",{0}2023-11-20T06:21:00.000Z,,PLAY_END,7,5000,,3600,\n"
)


@pytest.mark.parametrize(
    ("artist", "columns", "track_id"),
    [
        ("Tern,", {}, "Tern - Rain"),
        ("", {}, "Hits - Rain"),
        ("", {"track_id": "Song Name", "ms_played": "Play Duration Milliseconds"}, "Rain"),
    ],
)
def test_apple_music_gives_one_event_for_each_play(write_file, artist, columns, track_id):
    path = write_file(APPLE_HEADER.format(artist and "Artist Name,") + APPLE_ROWS.format(artist))
    events = load_events(path, DEFAULT_SETTINGS, columns=columns)
    assert events[["track_id", "timestamp", "time_zone", "ms_played"]].to_numpy().tolist() == [
        [track_id, START * 1_000, "-05:00", 180_000],
        [track_id, (START + 240) * 1_000, "+01:00", 2_000],
    ]
    assert events.event_id.is_unique
