"""Artist, album, genre, feedback and collaborative signals."""

import time
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from catalog_harness import CATALOG, CatalogHarness, attach_statistics, learn_statistics
from hypothesis import given, settings
from hypothesis import strategies as st
from ranked import DAY, HOUR, NOW, build_request, build_session, get_track_order

from daypart.batch import models
from daypart.ranking.profiles.events import EventColumns
from daypart.ranking.signals.collaborative import COLLABORATIVE_SIGNALS
from daypart.ranking.signals.compute import SIGNAL_NAMES
from daypart.ranking.signals.numbering import number_items
from daypart.ranking.weights import Weights, load_shipped_weights
from daypart.schemas.messages import EVENT
from daypart.schemas.profile_format import has_events

TRACKS = [track["track_id"] for track in CATALOG]
OTHER_ARTISTS = ["c0", "d0", "e0", "f0", "g0"]
HISTORY = build_session(["h0", "h1", "h2"], 3 * DAY)


def list_tracks(artist, count=10):
    return [f"{artist}{n}" for n in range(count)]


def build_feedback(event_type, track, ago=HOUR):
    return {"user_id": "ann", "track_id": track, "timestamp": NOW - ago, "type": event_type}


def get_rank(events, track, catalog=CATALOG):
    message = build_request([*OTHER_ARTISTS[:3], track, *OTHER_ARTISTS[3:]])
    return get_track_order(CatalogHarness(events, catalog).rerank_one(message)).index(track)


@pytest.fixture(scope="module")
def weights():
    """Others play a's tracks in order and then b's, or c's and then d's."""
    sessions = [
        build_session(list_tracks(first, 6) + list_tracks(second, 6), 9 * DAY, f"{first}{user}")
        for first, second in ("ab", "cd")
        for user in range(6)
    ]
    return attach_statistics(learn_statistics([event for part in sessions for event in part]))


@given(*[st.lists(st.builds(lambda high, low: high << 32 | low, *[st.integers(0, 3)] * 2))] * 2)
def test_items_are_numbered_in_order_of_appearance(candidates, history):
    numbering = number_items(np.array(candidates, np.int64), np.array(history, np.int64))
    assert numbering.keys.tolist() == list(dict.fromkeys([0, *candidates, *history]))
    assert numbering.keys[numbering.candidates].tolist() == candidates
    assert numbering.keys[numbering.history].tolist() == history
    assert numbering.listed_count == len({0, *candidates})
    latest = {key: index for index, key in enumerate(history) if key}
    assert numbering.latest.tolist() == [latest.get(key, -1) for key in numbering.keys.tolist()]


def test_artist_signals_count_the_artists_other_tracks():
    events = build_session(["b0", "a0", "a1", "a2"], skipped={"a1"})
    signals = CatalogHarness(events).compute_signals(build_request(["a8", "b8", "a9", "c0", "?"]))
    assert signals["artist_plays"] == [2, 1, 2, 0, 0]
    assert signals["artist_skips"] == [0.25, 0, 0.25, 0, 0]
    assert signals["artist_last"] == [1, 0, 1, 0, 0]
    assert signals["artist_list_count"] == [2, 1, 2, 1, 0]
    assert signals["artist_list_rank"] == [1, 1, 0.5, 1, 0]
    assert not any(signals[name][-1] for name in SIGNAL_NAMES)


def test_shipped_weights_lift_an_unheard_track_by_the_current_artist():
    assert get_rank(HISTORY + build_session(list_tracks("a", 3)), "a9") == 0
    assert get_rank(HISTORY, "a9") > 0


@pytest.mark.parametrize("metadata", [{"album_id": "live"}, {"genres": ["folk", "jazz"]}])
def test_shipped_weights_lift_the_current_album_and_genre(metadata):
    catalog = [track | metadata if track["artist_id"] in "ab" else track for track in CATALOG]
    events = build_session(list_tracks("a", 3))
    assert get_rank(events, "b0", catalog) < get_rank(events, "b0")


@pytest.mark.parametrize("history", [HISTORY, []], ids=["history", "no history"])
@pytest.mark.parametrize("event_type", ["like", "playlist_add"])
@pytest.mark.parametrize("track", ["a0", "a1"], ids=["track", "artist"])
def test_positive_feedback_lifts_a_track_and_its_artist(history, event_type, track):
    assert get_rank([*history, build_feedback(event_type, track)], "a0") < get_rank(history, "a0")


def test_an_unlike_cancels_a_like():
    events = [*HISTORY, build_feedback("like", "a0"), build_feedback("unlike", "a0", 60)]
    signals = CatalogHarness(events).compute_signals(build_request(["a0", "a1"]))
    assert signals["liked"] == signals["liked_artist"] == [0, 0]


def test_only_impressions_since_the_last_play_count_against_a_track():
    events = [build_feedback("impression", t, n * HOUR) for t in ("a0", "b0") for n in (2, 3, 4)]
    world = CatalogHarness(events + build_session(["b0"], HOUR))
    ignored, played = world.compute_signals(build_request(["a0", "b0"]))["impressions"]
    assert -1 < ignored < played == 0
    assert get_rank(HISTORY + events, "a0") > get_rank(HISTORY, "a0")


def test_transitions_and_centroids_follow_other_listeners(weights):
    world = CatalogHarness(build_session(["a0", "a1"]))
    signals = world.compute_signals(build_request(["a2", "a4", "c2", "a9", "?"]), weights)
    assert signals["transition_next"] == pytest.approx([6 / 8, 0, 0, 0, 0], abs=0.01)
    assert signals["track_popularity_listeners"] == [0.5, 0.5, 0.5, 0, 0]
    for name in ("transition_after", "transition_walk", "track_neighbors_preceding"):
        assert signals[name][0] >= signals[name][1] > signals[name][2] == 0
    # a9 is not in the statistics, but its artist is.
    assert signals["artist_centroid_session"] == pytest.approx([1, 1, 0, 1, 0], abs=0.02)
    assert not any(signals[name][-1] for name in COLLABORATIVE_SIGNALS)


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.sampled_from(TRACKS[:40]), st.integers(0, 9 * DAY)), max_size=40),
    st.lists(st.sampled_from([*TRACKS[:50], "?"]), unique=True),
)
def test_signals_are_non_negative_and_explanations_sum_to_the_score(weights, plays, tracks):
    network = load_shipped_weights().network
    hidden = np.random.default_rng(0).standard_normal(network.hidden.shape, np.float32)
    weights = Weights.from_network(network._replace(hidden=hidden), statistics=weights.statistics)
    world = CatalogHarness([build_session([track], ago)[0] for track, ago in plays] + HISTORY)
    message = build_request(tracks, explain=True)
    signals = world.compute_signals(message, weights)
    assert all(0 <= value < np.inf for name in SIGNAL_NAMES for value in signals[name])
    for item in world.rerank_one(message, weights=weights)["items"]:
        assert sum(item["explanation"]["contributions"].values()) == pytest.approx(item["score"])


@pytest.mark.parametrize(
    ("scorer", "user", "expected_profile", "expected_first"),
    [
        ("personal", "ann", "personal", "c"),
        ("personal", "new", "global", "a"),
        ("global", "ann", "global", "a"),
    ],
)
def test_without_features_centroid_scorers_use_the_embeddings_of_this_time_of_day(
    scorer, user, expected_profile, expected_first
):
    def build_days(user, morning, evening):
        mornings = build_session(list_tracks(morning, 6), DAY, user)
        return mornings + build_session(list_tracks(evening, 6), DAY + 12 * HOUR, user)

    others = [event for n in range(6) for event in build_days(f"u{n}", "a", "c")]
    weights = attach_statistics(learn_statistics(others))
    world = CatalogHarness(build_days("ann", "c", "a"))
    for tracks in (["a0", "c0"], ["c0", "a0"]):
        message = build_request(tracks, user=user, scorer=scorer, explain=True, **{"lambda": 0.9})
        response = world.rerank_one(message, weights=weights)
        assert response["profile"] == expected_profile
        assert get_track_order(response)[0][0] == expected_first
        assert world.rerank_one(message)["profile"] == "none"


def test_an_erased_user_who_listens_again_is_unknown_to_an_attached_model():
    users = {"ann": "a", "bob": "a", "cy": "b"}
    plays = [(user, f"{artist}{n}") for user, artist in users.items() for n in range(4)]
    model = models.create("als").fit(pd.DataFrame(plays, columns=["user_id", "item_id"]))
    network = load_shipped_weights().network
    network = network._replace(linear=np.ones_like(network.linear))
    weights, world = Weights.from_network(network, model.export_factors()), CatalogHarness([])

    def compute_model_signal(user):
        event = {"user_id": user, "track_id": "c0", "timestamp": time.time() + 5}
        with mock.patch("time.time_ns", return_value=time.time_ns() + 10**10):
            world.memory.apply(
                EventColumns.from_messages(world.spec, [EVENT.validate_python(event)])
            )
        request = build_request(["a0", "a1", "b0", "b1"], user=user, timestamp=time.time() + 60)
        return world.compute_signals(request, weights)["model"]

    assert compute_model_signal("cy") != compute_model_signal("new")
    world.memory.erase_user("cy")
    assert compute_model_signal("cy") == compute_model_signal("new")
    assert has_events(world.memory.get_profile("cy").head)
