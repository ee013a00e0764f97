import random
import time
from pathlib import Path

import numpy as np
import plays
import pytest
from hypothesis import given, settings

from daypart.ranking.candidates import build_candidate_batch
from daypart.ranking.catalog import TrackData
from daypart.ranking.keys import hash_ids
from daypart.ranking.profiles import memory as memory_module
from daypart.ranking.profiles.body import MAX_FEEDBACK
from daypart.ranking.profiles.events import EventColumns
from daypart.ranking.profiles.format_1 import convert_profile
from daypart.ranking.profiles.memory import MemoryProfiles
from daypart.ranking.spec import ProfileSpec
from daypart.schemas import profile_format
from daypart.schemas.messages import CATALOG_TRACK, EVENT, RECOMMENDATION
from daypart.schemas.profile_format import describe_profile, describe_rows, read_header
from daypart.schemas.settings import RankingSettings

START, DAY = 1_700_000_000, 86_400


def apply_events(memory, events):
    messages = list(map(EVENT.validate_python, events))
    return memory.apply(EventColumns.from_messages(memory.spec, messages))


def build_profiles(*batches, **options):
    memory = MemoryProfiles(ProfileSpec(RankingSettings(**options)))
    for batch in batches:
        apply_events(memory, batch)
    return memory


def build_events(indices, start=START, **fields):
    return [{"user_id": "u", "track_id": i, "timestamp": start + 200 * i} | fields for i in indices]


def load_tracks(memory, tracks):
    messages = list(map(CATALOG_TRACK.validate_python, tracks))
    keys = hash_ids(message["track_id"] for message in messages)
    memory.catalog.put_tracks(keys, TrackData.from_messages(memory.spec.features, messages))
    memory.complete_profiles()


def describe_user(memory, user="u"):
    head, columns = memory.get_profile(user).head, memory.spec.features.columns
    return describe_profile(user, head, memory.conditions, columns)


def build_batch(memory, user="u", timestamp=None, tracks=(), profile=None):
    candidates = [{"track_id": track} for track in tracks]
    request = {"request_id": "r", "user_id": user, "timestamp": timestamp, "candidates": candidates}
    return build_candidate_batch(
        memory.spec,
        [RECOMMENDATION.validate_python(request)],
        [profile or memory.get_profile(user)],
        [memory.global_sums],
        time.time_ns() // 1_000_000,
    )


@settings(max_examples=25)
@given(plays.logs, plays.cuts)
def test_profiles_follow_the_rules_however_the_log_is_batched(log, cuts):
    memory = build_profiles(*plays.split_batches(log, cuts), **plays.SETTINGS)
    accepted, until = plays.deduplicate_events(log), log[0]["timestamp"]
    for user, events in accepted.items():
        assert describe_user(memory, user)["events"] == len(events)
        plays.assert_centroids(describe_user(memory, user)["conditions"], events)

        latest = sorted(events, key=lambda event: event["timestamp"])[-plays.WINDOW :]
        expected = [event for event in latest if event["timestamp"] <= until]
        history = build_batch(memory, user, until).history
        assert history.times.tolist() == [event["timestamp"] for event in expected]
        assert history.tracks.tolist() == hash_ids(e["track_id"] for e in expected).tolist()
        assert history.skipped.tolist() == [e.get("ms_played", 1e9) < 30_000 for e in expected]
    all_events = [event for events in accepted.values() for event in events]
    plays.assert_centroids(describe_rows(memory.global_sums, memory.conditions, "ab"), all_events)


@pytest.mark.parametrize("seed", range(5))
def test_order_and_duplication_change_nothing(seed):
    rng = random.Random(seed)
    types = ["play"] * 8 + ["skip", "like", "unlike", "dislike", "undislike", "impression"]
    log = [
        {
            "user_id": "u",
            "track_id": rng.randrange(150),
            "timestamp": 1000 * START + 700_001 * i,
            "type": rng.choice(types),
            "context": {"mood": rng.randrange(40)},
            "features": {"a": rng.randrange(8) / 8},
        }
        for i in range(900)
    ]
    shuffled = log + rng.choices(log, k=400)
    rng.shuffle(shuffled)
    options = {"features": "a", "history": 32, "contexts": "time_of_day,mood", "context_values": 8}
    expected = build_profiles(log, **options)
    actual = build_profiles(*plays.split_batches(shuffled, rng.sample(range(1300), 60)), **options)
    assert describe_user(actual) == describe_user(expected)
    assert len(describe_user(actual)["conditions"]["time_of_day"]) == 4
    assert len(describe_user(actual)["conditions"]["mood"]) < 20
    first, second = (build_batch(memory, tracks=range(200)) for memory in (actual, expected))
    np.testing.assert_equal(first.history, second.history)
    fields = ["track", "time", "type"]
    assert first.feedback.records[fields].tolist() == second.feedback.records[fields].tolist()
    played = {event["track_id"] for event in log if event["type"] in {"play", "skip"}}
    assert first.heard.tolist() == second.heard.tolist() == [i in played for i in range(200)]


@pytest.mark.parametrize("start", [START - 365 * DAY, time.time() + 3600, 32_503_680_000_000])
def test_neither_a_backfill_nor_future_events_evict_recent_plays(start):
    memory = build_profiles(build_events(range(60)), build_events(range(100, 1_200), start))
    assert (
        build_batch(memory).history.tracks[-60:].tolist() == hash_ids(map(str, range(60))).tolist()
    )


def test_a_future_event_does_not_pin_the_zone():
    now = int(time.time()) + 1
    event = {"user_id": "u", "track_id": "t", "timestamp": "2999-01-01", "time_zone": "Asia/Tokyo"}
    memory = build_profiles([event], [event | {"timestamp": now, "time_zone": "America/Lima"}])
    batch = build_batch(memory, timestamp=now)
    assert batch.history.times.tolist() == [now]
    assert (batch.local_times - batch.times).tolist() == [-5 * 3_600_000]


def test_every_heard_track_is_heard_and_few_others_are():
    memory = build_profiles(build_events(range(4_000)), history=16)
    assert build_batch(memory, tracks=range(4_000)).heard.all()
    assert build_batch(memory, tracks=range(4_000, 9_000)).heard.mean() < 0.005
    assert len(memory.get_profile("u").body) < 6_000


def test_feedback_outlasts_the_history_and_impressions_evict_no_play():
    memory = build_profiles(
        build_events([0], type="dislike"),
        build_events(range(1, MAX_FEEDBACK + 100), type="like"),
        build_events(range(40)),
        build_events(range(40, 2_000), type="impression"),
        history=16,
    )
    batch = build_batch(memory)
    counts = np.bincount(batch.feedback.records["type"])
    assert (counts[profile_format.DISLIKE], counts[profile_format.LIKE]) == (1, MAX_FEEDBACK)
    assert batch.history.tracks.tolist() == hash_ids(map(str, range(24, 40))).tolist()


def test_a_late_catalog_completes_the_plays_in_the_history():
    log = build_events(range(100), context={"mood": "calm"})
    tracks = [{"track_id": i, "artist_id": i % 3, "a": i / 128} for i in range(100)]
    options = {"features": "a", "contexts": "time_of_day,mood"}
    early, late = build_profiles(**options), build_profiles(log, **options)
    load_tracks(early, tracks)
    apply_events(early, log)
    load_tracks(late, tracks[:50])
    load_tracks(late, tracks)
    assert describe_user(late) == describe_user(early)
    np.testing.assert_equal(build_batch(late).history, build_batch(early).history)
    np.testing.assert_equal(late.global_sums, early.global_sums)

    short = build_profiles(log, history=16, **options)
    load_tracks(short, tracks)
    assert describe_user(short)["conditions"]["mood"]["calm"]["plays"] == 16
    assert read_header(short.get_profile("u").head)["featureless_count"] == 84


def test_catalog_features_override_event_features():
    memory = build_profiles(features="tempo,loudness")
    load_tracks(memory, [{"track_id": 0, "tempo": 440, "loudness": -10}])
    features = {"tempo": 110, "loudness": -50, "key": "C"}
    apply_events(memory, build_events(range(2), start=0, features=features))
    night = describe_user(memory)["conditions"]["time_of_day"]["night"]
    assert night == {"plays": 2, "centroid": {"tempo": 0.75, "loudness": 0.375}}


def test_after_the_retention_a_duplicate_is_rejected_and_a_new_event_counts(monkeypatch):
    memory = build_profiles(build_events(range(0, 200, 2)), history=16)
    now = int(time.time()) + 40 * DAY
    monkeypatch.setattr(memory_module, "get_now_ms", lambda: 1000 * now)
    apply_events(memory, build_events(range(65), now - DAY, type="impression"))
    assert len(memory.get_profile("u").identities) == 8 * 65
    assert not apply_events(memory, build_events(range(0, 200, 2))).any()
    assert apply_events(memory, build_events([-1, 197, 201])).all()


def test_a_repeat_from_a_fast_clock_does_not_restore_an_erased_user():
    log = build_events(range(3), int(time.time()) + 3600)
    memory = build_profiles(log)
    memory.erase_user("u")
    time.sleep(0.002)
    assert not apply_events(memory, log).any()
    assert apply_events(memory, build_events([5], int(time.time()))).all()


def test_keys_that_collided_in_format_1_are_distinct():
    memory = build_profiles(build_events([357473]))
    assert build_batch(memory, tracks=[357473, 33491749]).heard.tolist() == [True, False]


def test_a_format_1_profile_is_converted():
    """The fixture represents profiles that users have stored. Never regenerate it."""
    data = bytes.fromhex(Path(__file__).with_name("profile-format-1.hex").read_text())
    memory = build_profiles(**plays.SETTINGS)
    memory._profiles["u"] = convert_profile(memory.spec, data, 0, time.time_ns() // 1_000_000)
    batch = build_batch(memory, timestamp=START + 400, tracks=["t2", "t1", "t3"])
    assert batch.history.tracks.tolist() == hash_ids(["t1", "t2"]).tolist()
    assert batch.history.skipped.tolist() == [False, True]
    assert batch.personal.tolist() == [[[1, 1, 0.25], [1, 1, 0.25]]]
    copies = [
        {"user_id": "u", "track_id": "t1", "timestamp": START, "event_id": "e1"},
        {"user_id": "u", "track_id": "t2", "timestamp": START + 300},
    ]
    assert not apply_events(memory, copies).any()
