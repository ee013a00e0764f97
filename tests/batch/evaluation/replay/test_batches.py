"""Batched replay against a reference that applies one event and one request at a time."""

from datetime import UTC, datetime, timedelta
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from daypart.batch.evaluation.replay import Relevance, iterate_batches, open_log
from daypart.batch.files import ordering, read_events
from daypart.ranking.candidates import build_candidate_batch
from daypart.ranking.profiles.events import EventColumns
from daypart.ranking.profiles.memory import MemoryProfiles
from daypart.schemas.messages import EVENT
from daypart.schemas.settings import RankingSettings

SURFACES = {"radio": {"cooldown_minutes": 120}, "library": {"cooldown_minutes": 0}}
SETTINGS = RankingSettings(features="energy,valence", history=16, surfaces=SURFACES)
TRACKS = pd.DataFrame({"track_id": list("abc"), "energy": [0.1, 0.5, 0.9], "valence": 0.3})
START = datetime(2024, 3, 5, 5, tzinfo=UTC)


def build_event(user, track, minute, ms_played=60_000, event_id=""):
    return {
        "user_id": user,
        "track_id": track,
        "timestamp": (START + timedelta(minutes=minute)).isoformat(),
        "ms_played": ms_played,
        "event_id": event_id,
    }


def build_request(user, minute, tracks="abcd"):
    return {
        "request_id": f"{user}{minute}",
        "user_id": user,
        "timestamp": (START + timedelta(minutes=minute)).isoformat(),
        "candidates": [{"track_id": track} for track in tracks],
    }


def collect_batches(events, requests, **options):
    frames = pd.DataFrame(events), TRACKS, pd.DataFrame(requests)
    with open_log(*frames, settings=SETTINGS, **options) as log:
        return log, list(iterate_batches(log))


def get_relevant(events, minute=0, **options):
    _, [batch] = collect_batches(events, [build_request("u", minute)], **options)
    actual = "".join(np.array(batch.lists.track_ids)[batch.relevant])
    return actual, batch.relevant_counts[0]


users, minutes = st.sampled_from("uv"), st.integers(0, 20).map(lambda step: 5 * step)
logs = st.lists(
    st.builds(
        build_event, users, st.sampled_from("abcd"), minutes, st.sampled_from([5_000, 60_000])
    ),
    min_size=1,
    max_size=70,
)


@settings(max_examples=40, phases=[Phase.generate])  # shrinking takes minutes
@given(
    logs, st.lists(st.builds(build_request, users, minutes), min_size=1, max_size=9), st.booleans()
)
def test_a_request_sees_only_events_up_to_its_timestamp(events, requests, small_batches):
    with pytest.MonkeyPatch.context() as patch:
        if small_batches:
            patch.setattr(ordering, "CHUNK_ROWS", 9)
            patch.setattr(import_module(iterate_batches.__module__), "BATCH_LISTS", 2)
        log, actual = collect_batches(events, requests)
    assert sum(len(batch.users) for batch in actual) == len(requests)

    memory = MemoryProfiles(log.spec)
    memory.catalog = log.catalog
    # The reader gives an ID to rows that differ only in `ms_played`.
    event_ids = pd.concat(read_events(pd.DataFrame(events), SETTINGS))["event_id"]
    events = [e | {"event_id": event_id} for e, event_id in zip(events, event_ids, strict=True)]
    pending = sorted(map(EVENT.validate_python, events), key=lambda item: item["timestamp"])
    heard = set()
    for batch in actual:
        lists = batch.lists
        for i, message in enumerate(lists.messages):
            while pending and pending[0]["timestamp"] <= message["timestamp"]:
                heard.add((pending[0]["user_id"], pending[0]["track_id"]))
                memory.apply(EventColumns.from_messages(log.spec, [pending.pop(0)]))
            user = message["user_id"]
            expected = build_candidate_batch(
                log.spec, [message], [memory.get_profile(user)], [memory.global_sums], log.now
            )
            history = slice(*lists.history.bounds[i : i + 2])
            assert lists.history.tracks[history].tolist() == expected.history.tracks.tolist()
            assert lists.history.times[history].tolist() == expected.history.times.tolist()
            assert lists.personal[i].tolist() == expected.personal[0].tolist()
            assert lists.global_sums[i].tolist() == expected.global_sums[0].tolist()
            assert batch.heard[4 * i : 4 * i + 4].tolist() == [(user, t) in heard for t in "abcd"]


def test_relevant_tracks_are_the_distinct_plays_that_follow():
    events = [
        build_event("u", "a", 0),
        build_event("u", "b", 1, ms_played=29_999),
        build_event("v", "a", 2),
        build_event("u", "c", 3, ms_played=30_000),
        build_event("u", "c", 4),
        build_event("u", "not a candidate", 5),
    ]
    assert get_relevant(events) == ("c", 2)
    assert get_relevant(events, relevance=Relevance(play_seconds=10)) == ("bc", 3)
    assert get_relevant(events, relevance=Relevance(next_events=1)) == ("", 0)


def test_a_long_pause_ends_the_relevant_tracks():
    events = [build_event("u", "a", 30), build_event("u", "b", 60), build_event("u", "c", 91)]
    assert get_relevant(events) == ("ab", 2)
    assert get_relevant(events, relevance=Relevance(pause_minutes=31)) == ("abc", 3)
    assert get_relevant(events, minute=-1) == ("", 0)


@pytest.mark.parametrize("ms_played", [1_000, 60_000])
def test_a_repeat_within_the_cooldown_is_not_relevant(ms_played):
    events = [
        build_event("u", "a", -31),
        build_event("u", "b", -30, ms_played),
        build_event("v", "c", -1),
        *(build_event("u", track, minute) for minute, track in enumerate("abc", 1)),
    ]
    assert get_relevant(events) == ("ac", 2)
    assert get_relevant(events, relevance=Relevance(count_recent=True)) == ("abc", 3)
    assert get_relevant(events, surface="radio") == ("c", 1)
    assert get_relevant(events, surface="library") == ("abc", 3)
    assert get_relevant([build_event("u", "c", -900), *events], surface="discover") == ("", 0)


def test_duplicates_count_once():
    past, retried = build_event("u", "a", 0, event_id="1"), build_event("u", "a", 1, event_id="1")
    events = [
        past,
        retried,
        build_event("u", "b", 2),
        build_event("u", "b", 2),
        build_event("u", "c", 3),
    ]
    assert get_relevant(events, relevance=Relevance(next_events=2)) == ("bc", 2)
    _, [batch] = collect_batches(events, [build_request("u", 9)])
    assert len(batch.lists.history.tracks) == batch.lists.global_sums[0, 0, 0] == 3


def test_until_hides_later_events_from_the_labels_and_drops_later_requests():
    events = [build_event("u", "a", 1), build_event("u", "b", 2), build_event("u", "c", 3)]
    until = int((START + timedelta(minutes=2)).timestamp() * 1000)
    assert get_relevant(events, until=until) == ("a", 1)
    log, _ = collect_batches(
        events, [build_request("u", minute) for minute in range(4)], until=until
    )
    assert len(log.requests) == 2


def test_a_track_has_no_metadata_before_its_first_event():
    events = pd.DataFrame([build_event("v", "a", 0), build_event("u", "b", 9)]).assign(
        artist_id="x"
    )
    requests = pd.DataFrame([build_request("u", minute, "abc") for minute in (5, 9)])
    with open_log(events, None, requests, settings=SETTINGS) as log:
        [batch] = iterate_batches(log)
    assert (batch.tracks.metadata["artist"][:6] > 0).tolist() == [1, 0, 0, 1, 1, 0]


def test_a_track_evicted_from_the_profile_is_still_a_repeat():
    events = [
        build_event("u", "a", -60),
        *(build_event("u", "b", minute) for minute in range(1, 20)),
    ]
    _, [batch] = collect_batches(
        [*events, build_event("u", "a", 21), build_event("u", "c", 22)], [build_request("u", 20)]
    )
    assert batch.heard.tolist() == [True, True, False, False]
    assert (batch.relevant_counts[0], batch.relevant_heard_counts[0]) == (2, 1)
