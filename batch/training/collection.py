"""Replay a log into training lists whose signals see neither their labels nor the future."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from daypart.batch.evaluation.replay import ReplayBatch, ReplayLog, iterate_batches
from daypart.batch.evaluation.replay.recorded import RecordedRequests
from daypart.batch.training.examples import MAX_LISTS, ReservoirSample
from daypart.batch.training.labels import mark_demoted
from daypart.batch.training.proxy_model import ProxyModel
from daypart.batch.training.reuse import REUSED_ID, iterate_with_copies
from daypart.batch.training.statistics import compute_statistics
from daypart.ranking.arrays import Bools, Ints, Records
from daypart.ranking.signals.compute import LINEAR_NAMES, Signals, compute_signals
from daypart.ranking.signals.linear import SignalInputs
from daypart.ranking.statistics import Statistics

# Of the events. Early snapshots are the cheapest, and go stale the soonest.
SNAPSHOT_SHARES = (0.1, 0.22, 0.37, 0.55, 0.75)


class Snapshots:
    """The statistics of `listens` before each of `cutoffs`, by default `SNAPSHOT_SHARES`."""

    def __init__(self, listens: Records, cutoffs: Ints | None = None) -> None:
        if cutoffs is None:
            times = listens["time"] if len(listens) else [0]
            cutoffs = np.quantile(times, SNAPSHOT_SHARES, method="lower").astype(np.int64)
        self._cutoffs = np.append(-np.inf, cutoffs)
        # Requests come in time order, so one snapshot is in memory at a time.
        self.get_statistics: Callable[[float], Statistics] = lru_cache(maxsize=1)(
            lambda cutoff: compute_statistics(listens, cutoff)
        )

    def find_cutoffs(self, times: Ints | int) -> Any:
        """Return the latest cutoff at or before each of `times`."""
        return self._cutoffs[self._cutoffs.searchsorted(times, "right") - 1]


def compute_causal_signals(
    batch: ReplayBatch, proxy: ProxyModel, statistics: Statistics, selected: Bools
) -> Signals:
    """Compute the `selected` lists' signals. `model` is zero until `proxy`'s training data end."""
    lists = batch.lists
    signals = compute_signals(SignalInputs(lists, batch.tracks, proxy.model, statistics), selected)
    leaked = np.repeat(lists.times <= proxy.trained_until, np.diff(lists.bounds))
    signals.linear[LINEAR_NAMES.index("model"), leaked] = 0
    return signals


def collect_examples(
    log: ReplayLog,
    snapshots: Snapshots,
    proxy: ProxyModel,
    seed: int,
    max_lists: int = MAX_LISTS,
    reuse: bool = True,
) -> Records:
    """Sample up to `max_lists` `EXAMPLE`s. With `reuse`, copies top up few recorded requests."""
    reuse = reuse and isinstance(log.requests, RecordedRequests) and len(log.requests) < max_lists
    if reuse:  # fewer than half of the copies have a relevant track
        requests: Any = iterate_with_copies(log, 5 * (max_lists - len(log.requests)) // 2, seed)
        log = replace(log, requests=requests)
    sample = ReservoirSample(np.random.default_rng(seed), max_lists)
    heard_when_served: dict[int, Bools] = {}
    for batch in iterate_batches(log):
        eligible = ~mark_demoted(batch)
        if reuse:
            eligible &= ~_mark_newly_heard(batch, heard_when_served)
        relevant_totals = np.append(0, (batch.relevant & eligible).cumsum())[batch.lists.bounds]
        slots = sample.assign_slots(np.diff(relevant_totals) > 0)
        cutoffs = snapshots.find_cutoffs(batch.lists.times)
        for cutoff in np.unique(cutoffs[slots >= 0]).tolist():
            selected = (slots >= 0) & (cutoffs == cutoff)
            statistics = snapshots.get_statistics(cutoff)
            signals = compute_causal_signals(batch, proxy, statistics, selected)
            sample.put_lists(batch, signals, np.where(selected, slots, -1), eligible)
    return sample.examples


def _mark_newly_heard(batch: ReplayBatch, heard_when_served: dict[int, Bools]) -> Bools:
    """Mark the candidates of copies that were first heard after the original was served.

    An upstream that lists only unheard tracks would have dropped them.
    """
    newly_heard = np.zeros_like(batch.heard)
    for i, user in enumerate(batch.users.tolist()):
        items = slice(*batch.lists.bounds[i : i + 2])
        if batch.lists.messages[i]["request_id"] == REUSED_ID:
            newly_heard[items] = batch.heard[items] & ~heard_when_served[user]
        else:
            heard_when_served[user] = batch.heard[items].copy()
    return newly_heard
