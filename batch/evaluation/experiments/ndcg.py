"""The NDCG of the served order and of the upstream order, with replay's relevance labels."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

from daypart.batch.evaluation.experiments.design import Design
from daypart.batch.evaluation.experiments.log import ExportedLog
from daypart.batch.evaluation.metrics import Bootstrap, compute_ndcg
from daypart.batch.evaluation.replay.relevance import NO_TRACK, LookaheadBuffer, Relevance
from daypart.batch.files.ordering import sort_by_time
from daypart.batch.reporting import Cell, Column, Section, Table
from daypart.ranking.keys import hash_ids
from daypart.schemas.surfaces import Surface

CUTOFF = 10

_COOLDOWN_MS = Surface().cooldown_minutes * 60_000
_PADDING = NO_TRACK - 1
_ORDERS = {"served": "served_track_ids", "upstream": "candidates"}
_COLUMNS = {
    "served_ndcg": Column("Served"),
    "upstream_ndcg": Column("Upstream"),
    "ratio": Column("To upstream", ".2f", unit="×"),
}


def build_ndcg_section(log: ExportedLog, design: Design) -> Section:
    """Tabulate both orders' NDCG by arm and scorer, over the lists that have a relevant track."""
    rows: list[dict[str, Cell]] = []
    if parts := list(_score_lists(log, design)):
        keys = ["arm", "scorer", "user"]
        totals = pd.concat(parts).groupby(keys, as_index=False).sum()
        for (arm, scorer), users in totals.groupby(keys[:2]):
            estimate_ratio = Bootstrap(users["user"]).estimate_ratio
            rows.append(
                {
                    "arm": str(arm),
                    "scorer": str(scorer),
                    "lists": int(users["lists"].sum()),
                    "served_ndcg": estimate_ratio(users["served"], users["lists"]),
                    "upstream_ndcg": estimate_ratio(users["upstream"], users["lists"]),
                    "ratio": estimate_ratio(users["served"], users["upstream"]),
                }
            )
    text = (
        "How high each order put the tracks that the user played next. Users play what they are "
        "shown, which favours the served order; only a comparison of arms is free of that."
    )
    text = text if rows else "No list is followed by a play."
    return Section(f"NDCG@{CUTOFF}", text, [Table("ndcg", rows, _COLUMNS)] if rows else [])


def _score_lists(log: ExportedLog, design: Design) -> Iterator[pd.DataFrame]:
    """Yield partial sums of both NDCGs and of the list count, by arm, scorer and user."""
    events = LookaheadBuffer(sort_by_time(log.read_events()), Relevance(), _COOLDOWN_MS)
    for lists in sort_by_time(_read_top_tracks(log, design)):
        users, times = (lists[name].to_numpy(np.int64, copy=True) for name in ("user", "timestamp"))
        relevant = events.find_relevant_tracks(
            users, times, np.full(len(lists), _COOLDOWN_MS, float)
        )
        relevant_counts = (relevant != NO_TRACK).sum(axis=1)
        scores = lists[["arm", "scorer", "user"]].assign(lists=1)
        for order in _ORDERS:
            tracks = np.frombuffer(b"".join(lists[order]), np.int64).reshape(-1, CUTOFF, 1)
            hits = (tracks == relevant[:, None]).any(axis=2)
            scores[order] = compute_ndcg(hits, relevant_counts, CUTOFF)
        yield scores[relevant_counts > 0].groupby(["arm", "scorer", "user"], as_index=False).sum()


def _read_top_tracks(log: ExportedLog, design: Design) -> Iterator[pd.DataFrame]:
    for frame in log.read_lists("user_id", "served_scorer", *_ORDERS.values()):
        lists = frame[["timestamp"]].assign(
            arm=design.label_lists(frame),
            scorer=frame["served_scorer"],
            user=hash_ids(frame["user_id"].tolist()),
            **{order: _encode_top_tracks(frame[column]) for order, column in _ORDERS.items()},
        )
        yield lists[lists["arm"] != ""]


def _encode_top_tracks(orders: Iterable[Sequence[str]]) -> list[bytes]:
    """Return the keys of each order's first `CUTOFF` distinct tracks, padded, as int64 bytes."""
    padding = np.full(CUTOFF, _PADDING, np.int64).tobytes()
    tops = (hash_ids(list(dict.fromkeys(track_ids))[:CUTOFF]).tobytes() for track_ids in orders)
    return [top + padding[len(top) :] for top in tops]
