"""Metrics of every scorer on every request, accumulated in bounded memory."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import product

import numpy as np

from daypart.batch.evaluation.metrics import (
    LAMBDAS,
    LIST_METRICS,
    Bootstrap,
    compute_list_metrics,
    compute_ndcg,
)
from daypart.batch.evaluation.replay.batches import ReplayBatch
from daypart.batch.evaluation.replay.exposure import Exposure
from daypart.batch.evaluation.replay.log import ReplayLog
from daypart.batch.evaluation.replay.log_statistics import LogStatistics
from daypart.batch.reporting import Estimate
from daypart.ranking.arrays import Bools, Floats, Ints, factorize
from daypart.ranking.key_index import KeyIndex
from daypart.ranking.rules.apply import BatchRules
from daypart.ranking.scorers import registry
from daypart.ranking.scorers.base import ScoringInputs
from daypart.ranking.scorers.centroid import CentroidScorer
from daypart.ranking.similarity import score_by_position
from daypart.ranking.weights import Weights
from daypart.schemas.epoch import DAY_MS
from daypart.schemas.messages import ScorerName

CENTROIDS: dict[str, tuple[ScorerName, bool]] = {
    "global": ("global", False),
    "personal": ("personal", False),
    "global, opposite": ("global", True),
    "personal, opposite": ("personal", True),
}
BASELINE = "blend, baseline weights"
SCORERS = ["upstream", *CENTROIDS, BASELINE, "blend"]

type Split = tuple[str, str]
ALL = ("all", "all")
SESSION, TRACKS, CONDITION = "session", "relevant tracks", "context."
FAMILIAR, NEW = (TRACKS, "repeat"), (TRACKS, "never played")
MAX_PERIODS = 24  # in the plot over time


class Totals:
    """`[groups, scorers, metrics]` sums and `[groups]` request counts, by bootstrap group."""

    def __init__(self) -> None:
        self.sums = np.zeros((Bootstrap.MAX_GROUPS, len(SCORERS), len(LIST_METRICS)))
        self.requests = np.zeros(Bootstrap.MAX_GROUPS, np.int64)

    def add_values(self, groups: Ints, values: Floats, mask: Bools) -> None:
        np.add.at(self.sums, groups[mask], values[mask])
        np.add.at(self.requests, groups[mask], 1)


class Comparison:
    """Accumulates batches. The bootstrap unit is the user or, with a single user, the week.

    `baseline` is a second set of weights, which is compared with `weights` on the same requests.
    """

    def __init__(
        self,
        log: ReplayLog,
        weights: Weights,
        similarity_weight: float,
        k: int,
        baseline: Weights | None = None,
    ) -> None:
        self.baseline = baseline
        self.log, self.weights, self.similarity_weight, self.k = log, weights, similarity_weight, k
        self.statistics = LogStatistics(log)
        self.by_week = len(self.statistics.users) == 1
        self.splits: dict[Split, Totals] = defaultdict(Totals)
        self.grid = np.zeros((len(CENTROIDS), len(LAMBDAS)))  # NDCG sums, like the next two
        self.perfect_ndcg_sum = 0.0
        self.periods = np.zeros((MAX_PERIODS, 1 + len(SCORERS)))  # requests, then each scorer
        self.exposures = {scorer: Exposure(self.statistics) for scorer in SCORERS}
        self.surfaces: set[str | None] = set()  # those that the requests name
        self.has_known_users = False
        self.has_centroids = False
        self.first_request_ms = 0  # of the first scored request
        self._groups = KeyIndex()

    @property
    def scored_count(self) -> int:
        return int(self.splits[ALL].requests.sum())

    @cached_property
    def estimates(self) -> dict[Split, dict[str, dict[str, Estimate]]]:
        """By split, scorer and metric. `gain` is the NDCG ratio. Read it after all batches."""
        bootstrap, count = self._bootstrap, self._group_count
        omitted = {
            *(() if self.has_centroids else CENTROIDS),
            *(() if self.baseline else [BASELINE]),
        }
        scorers = [name for name in SCORERS if name not in omitted]
        estimates: dict[Split, dict[str, dict[str, Estimate]]] = defaultdict(dict)
        for (split, totals), scorer in product(self.splits.items(), scorers):
            sums, requests = totals.sums[:count, SCORERS.index(scorer)].T, totals.requests[:count]
            ndcg, *others = (bootstrap.estimate_ratio(values, requests) for values in sums)
            gain = bootstrap.estimate_ratio(sums[0], totals.sums[:count, 0, 0])
            row = {"ndcg": ndcg, "gain": Estimate(gain.value) if scorer == "upstream" else gain}
            estimates[split][scorer] = row | dict(zip([*LIST_METRICS][1:], others, strict=True))
        return estimates

    def estimate_weights_gain(self, split: Split) -> Estimate:
        """Estimate the NDCG of `weights` over that of `baseline` in `split`, paired."""
        ndcgs = self.splits[split].sums[: self._group_count, :, 0].T
        return self._bootstrap.estimate_ratio(
            ndcgs[SCORERS.index("blend")], ndcgs[SCORERS.index(BASELINE)]
        )

    @property
    def _group_count(self) -> int:
        return min(len(self._groups), Bootstrap.MAX_GROUPS)

    @cached_property
    def _bootstrap(self) -> Bootstrap:
        return Bootstrap(np.arange(self._group_count))

    @cached_property
    def period_ms(self) -> int:
        """An hour, a day, or whole weeks."""
        min_period_ms = (self.statistics.end_ms - self.first_request_ms) // MAX_PERIODS + 1
        weeks = -(-min_period_ms // (7 * DAY_MS))
        return next(ms for ms in (DAY_MS // 24, DAY_MS, weeks * 7 * DAY_MS) if ms >= min_period_ms)

    def add_batch(self, batch: ReplayBatch) -> None:
        """Rank `batch` with every scorer, under a worker's rules, and add to the totals."""
        lists, settings = batch.lists, self.log.spec.settings
        inputs = ScoringInputs(lists, batch.tracks, self.weights, settings)
        centroids = {
            "personal": CentroidScorer(inputs, ("personal", "global")),
            "global": CentroidScorer(inputs, ("global",)),
        }
        surfaces = [message.get("surface") for message in lists.messages]
        # The rules of `upstream` and of the centroid scorers are the same.
        rules, blend_rules = (self._build_rules(batch, name) for name in ("upstream", "blend"))

        def rank_by_centroid(name: ScorerName, weight: float, opposite: bool) -> Ints:
            return self._select_top_k(rules, centroids[name].compute_scores(weight, opposite))

        def rank_by_blend(weights: Weights) -> Ints:
            scorer = registry.SCORERS["blend"](inputs._replace(weights=weights))
            return self._select_top_k(blend_rules, scorer.scores)

        blend_top_k = rank_by_blend(self.weights)
        top_k = np.stack(
            [
                self._select_top_k(rules, score_by_position(lists.bounds)),
                *(rank_by_centroid(n, self.similarity_weight, o) for n, o in CENTROIDS.values()),
                rank_by_blend(self.baseline) if self.baseline else blend_top_k,
                blend_top_k,
            ]
        )
        self.statistics.record_tracks(lists.tracks)
        for exposure, top in zip(self.exposures.values(), top_k, strict=True):
            exposure.add_lists(batch, top)
        self.surfaces.update(surfaces)
        self.has_known_users |= bool((self.statistics.users.find_rows(batch.users) >= 0).any())
        self.has_centroids = self.has_centroids or bool(
            lists.global_sums[:, :, 0].any() and np.isfinite(batch.tracks.features[:, :1]).any()
        )
        if batch.relevant_counts.any():
            self._add_metrics(batch, top_k)
            self.perfect_ndcg_sum += batch.compute_ndcg(batch.relevant.astype(float), self.k).sum()
            relevant = np.append(batch.relevant, False)
            for row, (name, opposite) in enumerate(CENTROIDS.values()):
                for column, weight in enumerate(LAMBDAS):
                    hits = relevant[rank_by_centroid(name, weight, opposite)]
                    self.grid[row, column] += compute_ndcg(
                        hits, batch.relevant_counts, self.k
                    ).sum()

    def _build_rules(self, batch: ReplayBatch, scorer: ScorerName) -> BatchRules:
        messages, resolver = batch.lists.messages, self.log.spec.requests
        rule_sets = [resolver.get_rules(message.get("surface"), scorer) for message in messages]
        return BatchRules(batch.lists, batch.tracks.metadata, rule_sets, [self.k] * len(messages))

    def _select_top_k(self, rules: BatchRules, scores: Floats) -> Ints:
        """Return each list's `[lists, k]` best candidate indices, padded with -1."""
        ranked = rules.rank_lists(scores)
        lengths = np.diff(ranked.bounds)
        top_k = np.full((len(lengths), self.k), -1)
        top_k[np.arange(self.k) < lengths[:, None]] = ranked.order
        return top_k

    def _add_metrics(self, batch: ReplayBatch, top_k: Ints) -> None:
        times, counts = batch.lists.times, batch.relevant_counts
        scored = counts > 0
        if not self.splits:
            self.first_request_ms = int(times[scored][0])
        keys = times // (7 * DAY_MS) if self.by_week else batch.users
        groups = np.zeros(len(keys), np.int64)
        groups[scored] = self._groups.add_keys(keys[scored])
        groups %= Bootstrap.MAX_GROUPS

        hits, heard = (np.append(flags, False)[top_k] for flags in (batch.relevant, batch.heard))
        values = self._compute_metrics(hits, counts)
        for split, mask in self._iterate_splits(batch):
            if (mask & scored).any():
                self.splits[split].add_values(groups, values, mask & scored)
        repeats = batch.relevant_heard_counts
        kinds = {FAMILIAR: (heard, repeats), NEW: (~heard, counts - repeats)}
        for kind, (kind_mask, kind_counts) in kinds.items():
            if kind_counts.any():
                restricted = self._compute_metrics(hits & kind_mask, kind_counts)
                self.splits[kind].add_values(groups, restricted, kind_counts > 0)
        periods = np.clip((times - self.first_request_ms) // self.period_ms, 0, MAX_PERIODS - 1)
        np.add.at(self.periods, periods, np.column_stack((scored, values[:, :, 0])))

    def _compute_metrics(self, hits: Bools, counts: Ints) -> Floats:
        """Return `[lists, scorers, metrics]` values from `[scorers, lists, k]` hits."""
        metrics = compute_list_metrics(hits.reshape(-1, self.k), np.tile(counts, len(hits)), self.k)
        values = np.column_stack([metrics[name] for name in LIST_METRICS])
        return values.reshape(len(hits), len(counts), -1).transpose(1, 0, 2)

    def _iterate_splits(self, batch: ReplayBatch) -> Iterator[tuple[Split, Bools]]:
        lists = batch.lists
        yield ALL, np.ones(len(batch.users), np.bool_)

        mid_session = np.diff(lists.history.bounds) > 0
        latest = lists.history.times[lists.history.bounds[1:][mid_session] - 1]
        gaps_ms = (lists.times[mid_session] // 1000 - latest) * 1000
        mid_session[mid_session] = gaps_ms < self.log.relevance.pause_ms
        yield (SESSION, "start"), ~mid_session
        yield (SESSION, "middle"), mid_session

        for dimension in self.log.spec.contexts.dimensions:
            values, indices = factorize([context.get(dimension) for context in lists.dimensions])
            for index, value in enumerate(values):
                yield self._get_condition_split(CONDITION + dimension, value), indices == index

    def _get_condition_split(self, name: str, value: str | None) -> Split:
        """Return the split for `value`, capping how many distinct values requests can add."""
        split = name, value or "(not given)"
        if split in self.splits:
            return split
        value_count = sum(other == name for other, _ in self.splits)
        return split if value_count < self.log.spec.settings.context_values else (name, "(others)")
