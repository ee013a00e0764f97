"""The guarantees of the blend scorer, with the shipped weights."""

import math
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ranked import DAY, HOUR, NOW, RankingHarness, build_request, build_session, get_track_order

from daypart.ranking.signals.compute import LINEAR_NAMES, SIGNAL_NAMES, compute_signals
from daypart.ranking.signals.linear import SignalInputs
from daypart.ranking.signals.numbering import number_items
from daypart.ranking.signals.sound import compute_shrunk_centroids
from daypart.ranking.signals.timeline import EVENT, SESSION_GAP, annotate_history
from daypart.ranking.weights import Weights, load_shipped_weights
from daypart.schemas import limits

OLD, NEW = [f"old{n}" for n in range(12)], [f"new{n}" for n in range(12)]
VECTORS = dict(zip(OLD[1:] + NEW[1:], np.random.default_rng(0).random((22, 4)), strict=True))

histories = st.lists(
    st.tuples(st.sampled_from(OLD), st.integers(0, 9) | st.integers(0, 40 * DAY), st.booleans()),
    max_size=60,
).map(
    lambda rows: [build_session([t], ago, skipped={t} if skip else ())[0] for t, ago, skip in rows]
)
numbers = st.floats(allow_nan=False, allow_infinity=False)


@st.composite
def requests(draw, **fields):
    tracks = draw(st.lists(st.sampled_from(OLD + NEW), unique=True))
    size = {"min_size": len(tracks), "max_size": len(tracks)}
    return build_request(tracks, draw(st.none() | st.lists(numbers, **size)), **fields)


def get_track_ids(message):
    return [candidate["track_id"] for candidate in message["candidates"]]


def compute_named_signals(world, tracks):
    signals = compute_signals(SignalInputs(*world.build_inputs(build_request(tracks)), None))
    columns = [*signals.history.T.tolist(), *signals.linear.tolist()]
    return dict(zip([*SIGNAL_NAMES, *LINEAR_NAMES], columns, strict=True))


@given(histories, requests())
def test_never_played_tracks_keep_their_order(events, message):
    ranked = get_track_order(RankingHarness(events, VECTORS).rerank_one(message))
    assert sorted(ranked) == sorted(get_track_ids(message))
    assert [t for t in ranked if t in NEW] == [t for t in get_track_ids(message) if t in NEW]


@given(requests(user="unknown"))
def test_an_unknown_user_gets_the_upstream_order_even_with_large_sound_weights(message):
    network = load_shipped_weights().network
    sound_weights = Weights.from_network(network._replace(linear=network.linear + 5))
    response = RankingHarness(build_session(OLD), VECTORS).rerank_one(
        message, weights=sound_weights
    )
    assert (get_track_order(response), response["profile"]) == (get_track_ids(message), "none")


@given(histories, requests(explain=True), st.sampled_from([0, 0.3, 1]))
def test_contributions_sum_to_the_score(events, message, share):
    for item in RankingHarness(events, VECTORS, repeat_share=share).rerank_one(message)["items"]:
        contributions = item["explanation"]["contributions"]
        assert math.isfinite(item["score"])
        assert sum(contributions.values()) == pytest.approx(item["score"], abs=1e-12)
        if item["track_id"] in NEW:
            assert contributions.keys() <= {"upstream_rank", "upstream_score"}


def test_network_contributions_sum_to_its_scores_within_rounding():
    world = RankingHarness(build_session(OLD, DAY) + build_session(OLD[:3]), VECTORS)
    signals, network = (
        compute_signals(SignalInputs(*world.build_inputs(build_request(OLD)), None)),
        load_shipped_weights().network,
    )
    terms = network.compute_contributions(signals, 0)
    assert terms.sum(axis=1) == pytest.approx(network.compute_scores(signals), abs=1e-4)


@given(histories, requests(), st.floats(0, 1))
def test_no_top_holds_more_than_its_share_of_repeats(events, message, share):
    heard = {event["track_id"] for event in events}
    uncapped = get_track_order(RankingHarness(events).rerank_one(message))
    capped = get_track_order(RankingHarness(events, repeat_share=share).rerank_one(message))
    repeats = np.cumsum([track in heard for track in capped])
    for k in range(1, len(capped) + 1):
        assert repeats[k - 1] <= share * k + 1e-6 or heard.issuperset(capped[k - 1 :])
    for is_repeat in (True, False):
        assert [t for t in capped if (t in heard) == is_repeat] == [
            t for t in uncapped if (t in heard) == is_repeat
        ]


def test_the_cap_demotes_no_more_than_it_must():
    ranked = get_track_order(
        RankingHarness(build_session(OLD), repeat_share=0.5).rerank_one(
            build_request(OLD[:3] + NEW[:3])
        )
    )
    assert [track in OLD for track in ranked] == [False, True] * 3


@given(histories, st.lists(requests(), max_size=3))
def test_a_response_depends_on_neither_its_batch_nor_later_events(events, messages):
    later = build_session(NEW, -HOUR)
    batched = RankingHarness(events + later).rerank_batch(*messages)
    assert batched == [RankingHarness(events).rerank_one(message) for message in messages]


@given(st.lists(st.tuples(st.integers(0, 6), st.sampled_from([0, 60, 1800, 1801])), min_size=1))
def test_the_timeline_matches_its_definitions(steps):
    tracks = np.array([(track + 1) << 20 for track, _ in steps])  # keys that all collide
    times = np.cumsum([gap for _, gap in steps])
    events, candidates = np.empty(len(steps), EVENT), [3 << 20, 9, 1 << 20]
    numbering = number_items(np.array(candidates), tracks)
    hits = annotate_history(numbering, times, tracks == 0, NOW, events)
    sessions = np.cumsum(np.diff(times, prepend=times[0]) > SESSION_GAP)
    pairs = [None, *pairwise(tracks)]
    assert hits.tolist() == np.flatnonzero(np.isin(tracks, candidates)).tolist()
    for i, event in enumerate(events):
        same = np.flatnonzero(tracks == tracks[i])
        assert event["candidate"] == (candidates.index(tracks[i]) if i in hits else -1)
        assert event["previous"] == max(same[same < i], default=-1)
        assert (event["latest"], event["count"]) == (same[-1], len(same))
        assert event["sessions_ago"] == sessions[-1] - sessions[i]
        assert event["position"] == (sessions[:i] == sessions[i]).sum()
        assert event["remaining"] == (sessions[i + 1 :] == sessions[i]).sum()
        assert event["in_order"] == (pairs.count(pairs[i]) > 1 and tracks[i] != tracks[i - 1])


def test_the_next_tracks_of_an_album_rank_first():
    events = [
        *build_session(OLD, 6 * DAY),
        *build_session(OLD, 3 * DAY),
        *build_session(OLD[:5], 200),
    ]
    assert set(
        get_track_order(RankingHarness(events).rerank_one(build_request(NEW + OLD[::-1])))[:3]
    ) <= set(OLD[5:9])


def test_a_track_that_is_always_skipped_falls_below_one_that_is_played():
    mixes = [np.random.default_rng(day).permutation(OLD).tolist() for day in range(20)]
    events = [
        e for day, mix in enumerate(mixes, 1) for e in build_session(mix, day * DAY, "ann", OLD[:4])
    ]
    assert set(
        get_track_order(RankingHarness(events).rerank_one(build_request(OLD)))[:4]
    ).isdisjoint(OLD[:4])


def test_the_time_of_day_changes_the_order():
    moods = {"loud": (0, [0.9, 0.8]), "calm": (9 * HOUR, [0.1, 0.2])}
    random = np.random.default_rng(0)
    vectors = {f"{m}{n}": random.normal(v, 0.05) for m, (_, v) in moods.items() for n in range(10)}
    events = [
        event
        for day in range(1, 30)
        for mood, (ago, _) in moods.items()
        for event in build_session(
            [f"{mood}{n}" for n in random.permutation(10)[:4]], day * DAY + ago
        )
    ]
    for mood, (ago, _) in moods.items():
        top = get_track_order(
            RankingHarness(events, vectors).rerank_one(
                build_request(list(vectors), timestamp=NOW - ago)
            )
        )[:10]
        assert sum(track.startswith(mood) for track in top) >= 7


@pytest.mark.parametrize("scale", [1e-6, 1e9])
def test_the_scale_of_an_embedding_changes_nothing(scale):
    vectors = dict(zip(OLD, np.random.default_rng(0).normal(size=(12, 128)), strict=True))
    events = build_session(OLD[:6], DAY) + build_session(OLD[4:], 9 * HOUR)
    plain = compute_named_signals(RankingHarness(events, vectors), OLD)
    scaled = compute_named_signals(
        RankingHarness(events, {t: v * scale for t, v in vectors.items()}), OLD
    )
    for name in ("usual_sound", "moment_sound", "session_sound"):
        assert any(plain[name])
        assert scaled[name] == pytest.approx(plain[name], abs=1e-6)


def test_sound_signals_are_zero_without_features():
    signals = compute_named_signals(RankingHarness(build_session(OLD)), OLD)
    assert not any(signals["usual_sound"] + signals["moment_sound"] + signals["session_sound"])


@pytest.mark.parametrize("distinct", [1, 2, 16_384])
def test_the_longest_history_and_list_score_finitely(distinct):
    world = RankingHarness(build_session(f"t{n % distinct}" for n in range(16_384)), history=16_384)
    tracks = [f"t{4 * n}" for n in range(limits.CANDIDATES)]
    scores = [item["score"] for item in world.rerank_one(build_request(tracks))["items"]]
    assert len(scores) == len(tracks)
    assert np.abs(scores).max() < 50
    assert sum(compute_named_signals(world, tracks)["heard"]) == math.ceil(distinct / 4)


def test_a_condition_with_few_plays_is_shrunk_towards_the_broader_centroid():
    def compute_morning_centroid(morning_count):
        evenings = [e for day in range(100) for e in build_session("e", day * DAY + 12 * HOUR)]
        mornings = [e for day in range(morning_count) for e in build_session("m", day * DAY)]
        world = RankingHarness(evenings + mornings, {"e": [0.0], "m": [1.0]})
        return compute_shrunk_centroids(world.build_inputs(build_request("em"))[0])[0, 0]

    assert compute_morning_centroid(1) < 0.25
    assert compute_morning_centroid(100) > 0.9
