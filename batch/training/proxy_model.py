"""Scores of an attached model without data leakage.

A model trained on the plays that label the lists would get far too much weight. Its weight is
therefore learned from a proxy that is trained only on earlier events.
"""

from math import inf
from typing import NamedTuple

import pandas as pd

from daypart.batch.evaluation.replay import ReplayLog
from daypart.batch.models import Recommender
from daypart.batch.models.feedback import drop_skips
from daypart.ranking.factor_model.factors import ExportedFactors

MAX_EVENTS = 2_000_000


class ProxyModel(NamedTuple):
    model: ExportedFactors | None
    trained_until: float  # epoch milliseconds; it may score only later requests


def train_proxy_model(model: Recommender | None, log: ReplayLog) -> ProxyModel:
    """Retrain `model` on the first half of `log`. A rating model is its own proxy."""
    if model is None:
        return ProxyModel(None, inf)
    if model.predicts_ratings:
        return ProxyModel(model.export_factors(), -inf)
    end = (len(log.events) + 1) // 2
    parts, offset = [], 0
    for frame in log.events.iter_frames(["user_id", "track_id", "timestamp", "ms_played", "type"]):
        if offset < end < offset + len(frame) + MAX_EVENTS:
            parts.append(frame.iloc[: end - offset])
        offset += len(frame)
    plays = drop_skips(pd.concat(parts)).rename(columns={"track_id": "item_id"})
    if plays.empty:
        return ProxyModel(None, inf)
    proxy = Recommender(model.trained.method, model.seed).fit(plays)
    return ProxyModel(proxy.export_factors(), plays["timestamp"].max())
