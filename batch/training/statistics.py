"""Learn transitions, popularity and embeddings from the events before a given time."""

from collections import deque
from typing import NamedTuple

import numpy as np
from scipy import sparse

from daypart.batch.evaluation.replay import ReplayLog
from daypart.batch.training.transitions import WINDOW, compute_embeddings, count_neighbors
from daypart.ranking.arrays import Bools, Floats, Floats32, Ints, Records
from daypart.ranking.context import TIMES_OF_DAY
from daypart.ranking.keys import hash_ids
from daypart.ranking.profiles.events import EventColumns
from daypart.ranking.signals.timeline import DAY, SESSION_GAP
from daypart.ranking.statistics import (
    AFTER,
    BEFORE,
    MAX_KEY,
    ItemTable,
    Keys,
    Statistics,
    build_empty_statistics,
    build_vectors,
    freeze_arrays,
)
from daypart.schemas.profile_format import PLAY, SKIP

MAX_EVENTS = 10_000_000  # the latest plays and skips of a longer log
TREND_HALF_LIFE = 30 * DAY
_EMBEDDED_NEIGHBORS = 24  # the strongest; the cost of the SVD is proportional to them
_MAX_CENTROID_PLAYS = 100_000  # evenly spaced, for each time of day


class TableLimits(NamedTuple):
    """An item takes 72 bytes and an edge 7, so that both tables take at most 236 MiB."""

    items: int
    edges: int
    neighbors: int  # for each item, unless `edges` allows fewer


TRACK_LIMITS = TableLimits(2**20, 20 * 2**20, 64)
ARTIST_LIMITS = TableLimits(2**17, 2**21, 32)

LISTEN = np.dtype(
    [
        ("user", np.int64),
        ("time", np.int64),
        ("track", np.uint32),  # the high bits of its key
        ("artist", np.uint32),
        ("is_play", np.bool_),
        ("time_of_day", np.uint8),
    ]
)


def read_listens(log: ReplayLog) -> Records:
    """Return about the latest `MAX_EVENTS` plays and skips as `LISTEN`s, by user and then time."""
    parts = deque([np.empty(0, LISTEN)])
    for frame in log.events.iter_frames():
        events = EventColumns.from_frame(log.spec, frame)
        listens = np.empty(len(events), LISTEN)
        listens["user"], listens["time"] = hash_ids(events.users), events.times
        listens["track"], listens["is_play"] = events.tracks >> 32, events.records["type"] == PLAY
        listens["artist"] = log.catalog.get_tracks(events.tracks)[0].metadata["artist"]
        listens["time_of_day"] = events.records["time_of_day"]
        parts.append(listens[events.records["type"] <= SKIP])
        while sum(map(len, parts)) - len(parts[0]) >= MAX_EVENTS:
            parts.popleft()
    listens = np.concatenate(parts)
    return listens.take(np.argsort(listens["user"], kind="stable"))


def compute_statistics(listens: Records, until_ms: float = np.inf) -> Statistics:
    """Compute the statistics of those of `read_listens`'s `listens` that precede `until_ms`."""
    listens = listens.compress(listens["time"] < until_ms)
    if not len(listens):
        return build_empty_statistics()
    seconds, is_new_user = listens["time"] // 1000, _mark_changes(listens["user"])
    is_session_start = is_new_user | (np.diff(seconds, prepend=0) > SESSION_GAP)
    is_entry = is_session_start | _mark_changes(listens["artist"])
    timeline = _Timeline(
        is_new_user.cumsum(), is_session_start.cumsum(), seconds, listens["is_play"], is_entry
    )
    statistics = build_empty_statistics()._replace(
        tracks=_build_table(listens["track"], timeline, TRACK_LIMITS),
        artists=_build_table(listens["artist"], timeline, ARTIST_LIMITS),
    )
    return statistics._replace(centroids=_compute_centroids(statistics, listens))


class _Timeline(NamedTuple):
    """One entry for each play or skip, by user and then time."""

    users: Ints  # from 1
    sessions: Ints
    seconds: Ints
    is_play: Bools
    is_entry: Bools  # whether it starts a session, or a run of one artist


def _mark_changes(values: Ints) -> Bools:
    return np.append(True, values[1:] != values[:-1])


def _build_table(keys: Keys, timeline: _Timeline, limits: TableLimits) -> ItemTable:
    """Build the table of the `limits.items` most frequent of `keys`. Key 0 is unknown."""
    distinct_keys, items, counts = np.unique(keys, return_inverse=True, return_counts=True)
    counts[(distinct_keys == 0) | (distinct_keys == MAX_KEY)] = 0
    retained = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), limits.items)]
    if not len(retained):
        return build_empty_statistics().tracks
    retained.sort()
    rows = np.full(len(distinct_keys), len(retained))
    rows[retained] = np.arange(len(retained))
    items, counts = rows[items], counts[retained]
    order = np.argsort(items, kind="stable")[: counts.sum()]

    max_neighbors = min(limits.neighbors, limits.edges // len(retained))
    offsets, neighbors, pair_counts = count_neighbors(
        items,
        timeline.users,
        timeline.sessions,
        order,
        np.append(0, counts.cumsum()),
        np.minimum(2 * WINDOW * counts, max_neighbors),
    )
    table = ItemTable.create_zeroed(distinct_keys[retained], len(neighbors))
    table.offsets[:], table.neighbors[:] = np.append(offsets, offsets[-1]), table.keys[neighbors]
    listeners, table.popularity[:-1] = _compute_popularity(items[order], order, timeline)
    shares = pair_counts / (listeners + 2).astype(np.float32).repeat(np.diff(offsets))[:, None]
    table.weights[:] = np.rint(255 * np.sqrt(shares))
    owners = np.arange(len(retained)).repeat(np.diff(offsets))
    masses = np.square(table.weights[:, [AFTER, BEFORE]] / np.float32(255)).sum(axis=1)
    table.masses[:] = np.bincount(owners, masses, len(table.keys))
    ranks = np.arange(len(neighbors)) - offsets[owners]
    strengths = (pair_counts[:, AFTER] + pair_counts[:, BEFORE]) * (ranks < _EMBEDDED_NEIGHBORS)
    matrix = sparse.csr_array((strengths, neighbors, offsets), (len(retained),) * 2)
    matrix.eliminate_zeros()
    table.embeddings[:-1] = compute_embeddings(matrix)
    return freeze_arrays(table)


def _compute_popularity(items: Ints, order: Ints, timeline: _Timeline) -> tuple[Floats, Floats]:
    """Return each item's listener count and `POPULARITY_NAMES`, in which users weigh the same.

    `order` are event indices by item and then user, and `items` are their items.
    """
    seconds = timeline.seconds[order]
    is_new_listener = _mark_changes(items) | _mark_changes(timeline.users[order])
    is_new_day = is_new_listener | _mark_changes(seconds // DAY)
    pairs = is_new_listener.cumsum() - 1
    event_shares = 1 / np.bincount(pairs)[pairs]
    has_returned = is_new_listener & (np.bincount(pairs, is_new_day)[pairs] > 1)
    listeners = np.bincount(items, is_new_listener)
    trend = np.bincount(items, is_new_day * np.exp2((seconds - seconds.max()) / TREND_HALF_LIFE))
    columns = (
        listeners / timeline.users[-1],
        trend / trend.sum() * 1e4,
        np.bincount(items, timeline.is_play[order] * event_shares) / (listeners + 1),
        np.bincount(items, has_returned) / (listeners + 1),
        np.bincount(items, timeline.is_entry[order] * event_shares) / (listeners + 1),
    )
    return listeners.astype(np.float64), np.column_stack(columns)


def _compute_centroids(statistics: Statistics, listens: Records) -> Floats32:
    centroids = np.zeros_like(statistics.centroids)
    for time_of_day in range(len(TIMES_OF_DAY)):
        rows = np.flatnonzero(listens["is_play"] & (listens["time_of_day"] == time_of_day))
        plays = listens.take(rows[:: len(rows) // _MAX_CENTROID_PLAYS + 1])
        vectors = build_vectors(statistics, plays["track"].astype(np.int64) << 32, plays["artist"])
        vectors = vectors[~np.isnan(vectors[:, 0])]
        centroids[time_of_day] = vectors.sum(axis=0, dtype=np.float64) / max(len(vectors), 1)
    return centroids
