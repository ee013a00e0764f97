"""Train on the start of a log, validate on its end, and then retrain on all of it."""

from collections import defaultdict
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from daypart.batch.evaluation.metrics import Bootstrap
from daypart.batch.evaluation.replay import ReplayLog, iterate_batches
from daypart.batch.models import Recommender
from daypart.batch.reporting import Report
from daypart.batch.training.collection import Snapshots, collect_examples, compute_causal_signals
from daypart.batch.training.examples import NDCG_CUTOFF
from daypart.batch.training.labels import mark_demoted
from daypart.batch.training.proxy_model import ProxyModel, train_proxy_model
from daypart.batch.training.report import FitOutcome, build_fit_report
from daypart.batch.training.statistics import compute_statistics, read_listens
from daypart.batch.training.training import train_network
from daypart.ranking.arrays import Floats, Ints
from daypart.ranking.scorers.network import Network
from daypart.ranking.signals.compute import LINEAR_NAMES, compute_signals
from daypart.ranking.signals.sound import SOUND
from daypart.ranking.statistics import Statistics
from daypart.ranking.weights import Weights, build_upstream_weights, load_shipped_weights
from daypart.schemas.errors import DaypartError

VALIDATION_SHARE = 0.2
MIN_LISTS = 10

_FEATURE_ROWS = np.isin(LINEAR_NAMES, [*SOUND, "model"])


class FitResult(NamedTuple):
    weights: Weights
    report: Report


def fit_weights(
    log: ReplayLog, model: Recommender | None = None, seed: int = 0, baseline: Weights | None = None
) -> FitResult:
    """Fit weights on `log`, with the score of `model` as a signal, and compare with `baseline`.

    Return weights that keep the upstream order if the fitted ones don't beat it in validation.
    """
    if seed < 0:
        raise DaypartError("seed can't be negative")
    attached = model.export_factors() if model else None
    proxy, listens = train_proxy_model(model, log), read_listens(log)
    snapshots = Snapshots(listens)
    examples = collect_examples(log, snapshots, proxy, seed)
    baseline_until = baseline.fitted_until if baseline else None
    request_times = examples["time"][examples["is_copy"] == 0]
    split_ms = _find_validation_start(request_times, len(log.requests), baseline_until)

    network = train_network(examples, np.flatnonzero(examples["time"] < split_ms), seed)
    networks = {
        "upstream": build_upstream_weights().network,
        "shipped": load_shipped_weights().network,
        "all": network,
        "heard": limit_features(network, "heard"),
        "none": limit_features(network, "none"),
    }
    # The latest snapshot is still in memory, but a baseline's statistics may be fresher.
    cutoff = split_ms if baseline_until else snapshots.find_cutoffs(split_ms)
    bootstrap, ndcgs, unheard_ndcgs = _validate_networks(
        log, split_ms, networks, proxy, snapshots.get_statistics(cutoff), baseline
    )
    # Features, contexts and an attached model get a weight only where validation shows a gain.
    unheard_gain = bootstrap.estimate_mean(unheard_ndcgs["all"] - unheard_ndcgs["heard"])
    scope = "all" if unheard_gain.low > 0 else "heard"
    scope = scope if ndcgs[scope].mean() > ndcgs["none"].mean() else "none"
    ndcgs["fitted"] = ndcgs[scope]
    beats_upstream = bool(ndcgs["fitted"].mean() > ndcgs["upstream"].mean())

    weights = build_upstream_weights()
    if beats_upstream:
        network = limit_features(train_network(examples, np.arange(len(examples)), seed), scope)
        frames = log.events.iter_frames(["timestamp"])
        until = max(int(frame["timestamp"].iloc[-1]) for frame in frames)
        weights = Weights.from_network(
            network,
            attached,
            until,
            statistics=compute_statistics(listens),
            validation_ndcg=float(ndcgs["fitted"].mean()),
            feature_width=log.spec.features.width,
        )
    reported = ("upstream", "shipped", "baseline", "fitted")
    outcome = FitOutcome(
        weights,
        beats_upstream,
        scope != "none",
        scope == "all",
        len(examples),
        split_ms,
        bootstrap,
        {name: ndcgs[name] for name in reported if name in ndcgs},
        unheard_gain,
        baseline_until,
    )
    return FitResult(weights, build_fit_report(log, outcome))


def _validate_networks(
    log: ReplayLog,
    since: int,
    networks: dict[str, Network],
    proxy: ProxyModel,
    statistics: Statistics,
    baseline: Weights | None,
) -> tuple[Bootstrap, dict[str, Floats], dict[str, Floats]]:
    """Return each network's NDCG per request from `since` on, with and without heard tracks."""
    requests: Any = (request for request in log.requests if request[0] >= since)
    users, parts = [], defaultdict(list)
    for batch in iterate_batches(replace(log, requests=requests)):
        scored, demoted = batch.relevant_counts > 0, mark_demoted(batch)
        users.append(batch.users[scored])
        signals = compute_causal_signals(batch, proxy, statistics, scored)
        scores = {name: network.compute_scores(signals) for name, network in networks.items()}
        if baseline:  # with its own statistics and model, as it is served
            inputs = baseline.build_signal_inputs(batch.lists, batch.tracks)
            scores["baseline"] = baseline.network.compute_scores(compute_signals(inputs, scored))
        unheard = ~signals.heard
        for name, values in scores.items():
            values[demoted] = -1e9
            overall = batch.compute_ndcg(values, NDCG_CUTOFF)
            filtered = batch.compute_ndcg(np.where(unheard, values, -np.inf), NDCG_CUTOFF, unheard)
            parts[name].append(np.stack((overall, filtered))[:, scored])
    ndcgs = {name: np.hstack(arrays) for name, arrays in parts.items()}
    all_tracks, never_played = ({name: ndcgs[name][i] for name in ndcgs} for i in range(2))
    return Bootstrap(np.concatenate(users)), all_tracks, never_played


def _find_validation_start(times: Ints, request_count: int, baseline_until: int | None) -> int:
    """Return the timestamp at which the last `VALIDATION_SHARE` of `times` starts.

    A baseline's statistics hold the labels up to `baseline_until`. Given enough later lists,
    validation takes at most their second half, and the first is what the fit can gain from.
    """
    if len(times) < MIN_LISTS:
        raise DaypartError(
            f"too little to fit on: of {request_count:,} requests, {len(times)} list a "
            f"relevant track, and at least {MIN_LISTS} must"
        )
    later = np.sort(times[times > times.min()])
    if not len(later):
        raise DaypartError("all requests have the same time, so none can be used for validation")
    index = int(len(later) * (1 - VALIDATION_SHARE))
    unseen_count = 0 if baseline_until is None else np.count_nonzero(later > baseline_until)
    if unseen_count >= 2 * MIN_LISTS:
        index = max(index, len(later) - int(unseen_count) // 2)
    return int(later[index])


def limit_features(network: Network, scope: str) -> Network:
    """Copy `network`, with weights for sound and `model` on "all" tracks, the "heard" or "none"."""
    linear = network.linear.copy()
    linear[_FEATURE_ROWS] *= (scope == "all", scope != "none")
    return network._replace(linear=linear)
