"""Each rule, and rules in conflict, through `rerank`."""

from itertools import pairwise

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from ranked import NOW, RankingHarness, build_request, get_track_order

from daypart.ranking.catalog import TrackData
from daypart.ranking.keys import hash_ids

CATALOG = {
    f"t{n}": {"track_id": f"t{n}", "artist_id": "aaabbc"[n % 6] * (n < 9), "explicit": n % 4 == 3}
    for n in range(11)
}
TRACKS = [*CATALOG, "unknown"]
TYPES = ["play", "skip", "like", "unlike", "dislike", "undislike", "playlist_add", "impression"]
tracks = st.sampled_from(TRACKS)
logs = st.dictionaries(
    st.sampled_from([-60, 0, 1, 900, 1799, 1800, 1801, 5000, 7200, 7201, 10**5, 10**6]),
    st.tuples(tracks, st.sampled_from(TYPES)),
).map(lambda log: {age: e for age, e in log.items() if age >= 0 or e[1] in {"play", "skip"}})
surfaces = st.fixed_dictionaries(
    {},
    optional={
        "cooldown_minutes": st.sampled_from([0, 120]),
        "artist_gap": st.integers(1, 3),
        "exclude_explicit": st.booleans(),
        "repeat_share": st.sampled_from([0, 0.3, 0.5]),
        "only_unheard": st.booleans(),
    },
)


def build_harness(log, **options):
    """Build a harness from `log`, which maps an age in seconds to a track and an event type."""
    events = [
        {"user_id": "ann", "track_id": track, "type": event_type, "timestamp": NOW - age}
        for age, (track, event_type) in log.items()
    ]
    harness = RankingHarness(events, **options)
    data = TrackData.from_messages(harness.spec.features, list(CATALOG.values()))
    harness.memory.catalog.put_tracks(hash_ids(CATALOG), data)
    return harness


def build_pinned_request(track_ids, pins, **fields):
    candidates = [{"track_id": track, "pin": pins.get(track)} for track in track_ids]
    return build_request([], candidates=candidates, **fields)


def select_tracks(log, types, max_age=10**9):
    return {t for age, (t, kind) in log.items() if kind in types and 0 <= age <= max_age}


def find_disliked(log):
    events = [log[age] for age in sorted(log, reverse=True)]
    latest = {t: kind for t, kind in events if kind in {"like", "dislike", "undislike"}}
    return {track for track, kind in latest.items() if kind == "dislike"}


def find_filter(track, log, surface, exclude):
    matches = {
        "exclude": track in exclude,
        "explicit": surface.get("exclude_explicit") and CATALOG.get(track, {}).get("explicit"),
        "explicit_unknown": surface.get("exclude_explicit") and track not in CATALOG,
        "only_unheard": surface.get("only_unheard") and track in select_tracks(log, TYPES[:-1]),
    }
    return next(filter(matches.get, matches), None)


def rank_by_reference(remaining, log, surface, pins):
    """Order `remaining`, which is sorted by score, one rank at a time. `pins` are distinct."""
    heard, disliked = select_tracks(log, TYPES[:2]), find_disliked(log)
    cooldown, gap = 60 * surface.get("cooldown_minutes", 30), surface.get("artist_gap", 0)
    recent = select_tracks(log, TYPES[:2], cooldown or -1)
    artists = {track: CATALOG.get(track, {}).get("artist_id") for track in TRACKS}
    order = [None] * len(remaining)
    for track, pin in pins.items():
        order[pin - 1] = track
    for rank in range(len(order)):
        window = {artists[t] for t in order[max(rank - gap, 0) : rank + gap + 1] if t} - {"", None}
        repeats = 1 + len(heard.intersection(order[:rank]))
        is_capped = repeats > surface.get("repeat_share", 1) * (rank + 1) + 1e-9
        costs = {
            t: (t in disliked, t in recent, artists[t] in window, is_capped and t in heard)
            for t in remaining
            if t not in order
        }
        order[rank] = order[rank] or min(costs, key=costs.get)
    return order


@settings(max_examples=300, phases=[Phase.generate])
@given(logs, surfaces, st.permutations(TRACKS), st.lists(tracks, max_size=2), st.data())
def test_rules_in_any_combination_match_the_reference(log, surface, track_ids, exclude, data):
    filters = {track: find_filter(track, log, surface, exclude) for track in track_ids}
    remaining = [track for track in track_ids if not filters[track]]
    ranks = data.draw(st.permutations(range(1, len(remaining) + 1)))
    pins = dict(zip(data.draw(st.permutations(remaining))[: len(log) % 3], ranks, strict=False))
    dropped_pins = dict.fromkeys(set(track_ids) - set(remaining), 1)
    scorer, limit = data.draw(st.sampled_from(["blend", "upstream"])), data.draw(st.integers(0, 20))
    off = {"cooldown_minutes": 0}
    harness = build_harness(log, surfaces={"radio": surface, "off": off})
    fields = {"scorer": scorer, "explain": True}
    message = build_pinned_request(
        track_ids, pins | dropped_pins, surface="radio", exclude=exclude, limit=limit, **fields
    )
    unruled, _, response = harness.rerank_batch(
        build_request(track_ids, surface="off", **fields), message | {"limit": 1}, message
    )
    by_score = [track for track in get_track_order(unruled) if track in remaining]
    assert get_track_order(response) == rank_by_reference(by_score, log, surface, pins)[:limit]
    assert {item["track_id"]: item["rule"] for item in response["dropped"]} == {
        track: name for track, name in filters.items() if name
    }
    assert all(a["score"] >= b["score"] for a, b in pairwise(response["items"]))
    for item in response["items"]:
        terms = item["explanation"]["contributions"]
        assert sum(terms.values()) == pytest.approx(item["score"], abs=1e-9)
        assert ("dislike" in terms) == (item["track_id"] in find_disliked(log))
        assert "artist_gap" not in terms or "artist_gap" in surface
        assert "repeat_cap" not in terms or "repeat_share" in surface


@pytest.mark.parametrize("scorer", ["blend", "personal", "global", "upstream"])
def test_without_a_surface_only_blend_demotes_but_every_scorer_excludes_and_pins(scorer):
    harness = build_harness({5: ("t0", "dislike"), 1: ("t1", "skip")})
    message = build_pinned_request(TRACKS[:5], {"t4": 1}, exclude=["t2"], scorer=scorer)
    expected = ["t4", "t3", "t1", "t0"] if scorer == "blend" else ["t4", "t0", "t1", "t3"]
    assert get_track_order(harness.rerank_one(message)) == expected


def test_conflicting_pins_get_the_next_free_ranks():
    pins = {"t2": 1, "t3": 1, "t4": 2, "t0": 60, "t1": 50}
    response = build_harness({}).rerank_one(build_pinned_request(TRACKS[:6], pins))
    assert get_track_order(response) == ["t2", "t4", "t3", "t5", "t1", "t0"]


@pytest.mark.parametrize(("holdout", "degraded"), [(1, False), (0, True)])
def test_a_surface_holds_for_held_out_users_and_degraded_responses(holdout, degraded):
    radio = {"artist_gap": 1, "exclude_explicit": True}
    harness = build_harness({}, holdout=holdout, surfaces={"radio": radio})
    message = build_request(["unknown", "t0", "t1", "t3", "t4"], surface="radio")
    assert get_track_order(harness.rerank_one(message, degraded=degraded)) == ["t0", "t4", "t1"]
