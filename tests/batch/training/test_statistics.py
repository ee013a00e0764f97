"""Learned statistics: their definitions, their bounds, and the absence of data leakage."""

from collections import defaultdict

import numpy as np
import orjson
import pandas as pd
import pytest
from catalog_harness import CATALOG, attach_statistics, learn_statistics
from hypothesis import given, settings
from hypothesis import strategies as st
from ranked import DAY, NOW, build_request, build_session

from daypart.batch.evaluation.replay import open_log
from daypart.batch.training import statistics as learning
from daypart.batch.training.collection import Snapshots, collect_examples
from daypart.batch.training.proxy_model import train_proxy_model
from daypart.batch.training.statistics import LISTEN, compute_statistics, read_listens
from daypart.ranking.signals.collaborative import COLLABORATIVE_SIGNALS
from daypart.ranking.signals.compute import SIGNAL_NAMES
from daypart.ranking.statistics import AFTER, BEFORE, NEXT, ItemTable, find_rows
from daypart.ranking.weights import Weights
from daypart.schemas.errors import DaypartError
from daypart.schemas.settings import RankingSettings

TRACKS = [track["track_id"] for track in CATALOG]


def build_listens(sessions):
    """Build `LISTEN`s from pairs of a user and track keys."""
    rows = [
        (user, (index * DAY + position) * 1000, track, 0, True, 0)
        for index, (user, tracks) in enumerate(sorted(sessions))
        for position, track in enumerate(tracks)
    ]
    return np.array(rows, LISTEN)


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(0, 2), st.lists(st.integers(1, 6), max_size=14)), max_size=5))
def test_transitions_match_their_definition(sessions):
    maxima, listeners = defaultdict(lambda: np.zeros((3, 3))), defaultdict(set)
    for user, tracks in sessions:
        for i, track in enumerate(tracks):
            listeners[track].add(user)
            for distance, other in enumerate(tracks[i + 1 : i + 11]):
                for pair, column, weight in (
                    ((track, other), NEXT, distance == 0),
                    ((track, other), AFTER, 0.8**distance),
                    ((other, track), BEFORE, 0.8**distance),
                ):
                    maxima[pair][user, column] = max(maxima[pair][user, column], weight)
    table = compute_statistics(build_listens(sessions)).tracks
    owners = table.keys.repeat(np.diff(table.offsets))
    actual = dict(zip(zip(owners, table.neighbors, strict=True), table.weights, strict=True))
    assert actual.keys() == {(track, other) for track, other in maxima if track != other}
    for pair, codes in actual.items():
        shares = maxima[pair].sum(axis=0) / (len(listeners[pair[0]]) + 2)
        assert codes == pytest.approx(255 * np.sqrt(shares), abs=0.51)
    assert np.isfinite(table.popularity).all()


@given(*[st.sets(st.integers(0, 2**32 - 2) | st.integers(0, 9))] * 2, st.integers(0, 2**32 - 1))
def test_rows_are_found_by_the_high_bits_of_a_key(stored, others, low_bits):
    stored, queries = sorted(stored), [*stored, *others, 2**32 - 1]
    table = ItemTable.create_zeroed(np.array(stored, np.uint32), 0)
    for array in table:
        array.flags.writeable = False
    keys = np.array([key << 32 | low_bits for key in queries], np.uint64).view(np.int64)
    expected = [stored.index(key) if key in stored else len(stored) for key in queries]
    assert find_rows(table, keys).tolist() == expected


def test_the_most_frequent_items_are_kept_within_the_limits(monkeypatch):
    monkeypatch.setattr(learning, "TRACK_LIMITS", learning.TableLimits(10, 30, 64))
    rng = np.random.default_rng(0)
    sessions = [(n, rng.permutation([*range(1, 11), 100 + n]).tolist()) for n in range(50)]
    table = compute_statistics(build_listens(sessions)).tracks
    assert table.keys[:-1].tolist() == list(range(1, 11))
    assert len(table.neighbors) == 30
    assert set(table.neighbors) <= set(table.keys)


def test_statistics_at_their_limits_take_at_most_236_mib():
    tables = [
        ItemTable.create_zeroed(np.arange(limits.items, dtype=np.uint32), limits.edges)
        for limits in (learning.TRACK_LIMITS, learning.ARTIST_LIMITS)
    ]
    assert sum(array.nbytes for table in tables for array in table) <= 236 * 2**20


def test_stored_statistics_are_used_in_place_and_damage_is_reported():
    statistics = learn_statistics(build_session(TRACKS))
    data = attach_statistics(statistics).to_bytes()
    loaded = Weights.from_bytes(data).statistics
    assert loaded.to_bytes() == statistics.to_bytes()
    for array in (*loaded.tracks, *loaded.artists):
        assert array.flags.aligned
        assert np.shares_memory(array, np.frombuffer(data, np.uint8))
    offsets = statistics.tracks.offsets
    for damaged in (data[:-100], data.replace(offsets.tobytes(), (offsets + 1).tobytes())):
        with pytest.raises(DaypartError, match="statistics are damaged"):
            Weights.from_bytes(damaged)


def collect_signals(directory, events, request_times):
    lines = [orjson.dumps(build_request(TRACKS, user="u0", timestamp=t)) for t in request_times]
    (directory / "requests.jsonl").write_bytes(b"\n".join(lines))
    sources = pd.DataFrame(events), pd.DataFrame(CATALOG), directory / "requests.jsonl"
    with open_log(*sources, settings=RankingSettings(features=())) as log:
        snapshots = Snapshots(read_listens(log))
        return collect_examples(log, snapshots, train_proxy_model(None, log), 0, 100)


@pytest.mark.parametrize("day", [5, 7, 10])
def test_no_signal_embedding_or_transition_sees_its_label_or_the_future(tmp_path, day):
    rng, time = np.random.default_rng(day), NOW + day * DAY - 2_000
    events = [
        event
        for days_later in range(12)
        for user in range(4)
        for event in build_session(rng.choice(TRACKS, 8).tolist(), -days_later * DAY, f"u{user}")
    ]
    changed = [
        event | {"track_id": rng.choice(TRACKS)} if event["timestamp"] > time else event
        for event in events
    ]
    request_times = [time - DAY, time, time + DAY]
    original, altered = (collect_signals(tmp_path, log, request_times) for log in (events, changed))
    assert original["time"].tolist() == altered["time"].tolist()
    assert original["is_copy"].any()
    past = original["time"] <= time * 1000
    last = np.flatnonzero(past)[-1]
    assert (original["gains"][last] != altered["gains"][last]).any()
    for name in COLLABORATIVE_SIGNALS:
        assert original["history"][last, :, SIGNAL_NAMES.index(name)].any(), name
    for field in ("history", "gates", "linear"):
        assert (original[field][past] == altered[field][past]).all()
    assert (original["history"][~past] != altered["history"][~past]).any()
