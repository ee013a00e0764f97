"""Apply the rules to a scored batch, and sort its lists."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from daypart.ranking.arrays import Bools, Bytes, Floats, Ints, Records, compile_kernel
from daypart.ranking.candidates import CandidateBatch
from daypart.ranking.rules.base import RuleInputs
from daypart.ranking.rules.ordering import (
    RANK_RULE_NAMES,
    align_scores,
    assign_pinned_ranks,
    fill_free_ranks,
)
from daypart.ranking.rules.registry import ADJUSTMENT_NAMES, DEMOTIONS, FILTERS
from daypart.ranking.rules.rule_set import RuleSet
from daypart.ranking.top_k import fill_top_k
from daypart.schemas import limits

_FIRST_DEMOTION, _ADJUSTMENT_COUNT = len(RANK_RULE_NAMES), len(ADJUSTMENT_NAMES)


class RankedBatch(NamedTuple):
    """List i's items, best first, are `order[bounds[i]:bounds[i + 1]]`."""

    bounds: Ints
    order: Ints  # indices of the batch's candidates
    scores: Floats  # of `order`, descending within a list
    adjustments: Floats  # [candidates, ADJUSTMENT_NAMES]: what each rule added to the score
    filters: Bytes  # [candidates]: 0, or 1 + the index in FILTER_NAMES of the rule that dropped it


class BatchRules:
    """The rules of each list of `batch`: its rule set, and its request's `exclude` and pins.

    `metadata` starts with a row for each candidate. `rule_sets` and `max_lengths` have an entry
    for each list; a `max_lengths` entry of None keeps the whole list.
    """

    def __init__(
        self,
        batch: CandidateBatch,
        metadata: Records,
        rule_sets: Sequence[RuleSet],
        max_lengths: Sequence[int | None],
    ) -> None:
        inputs = RuleInputs(batch, metadata, rule_sets)
        self._filters = np.zeros(len(batch.tracks), np.uint8)
        for code, rule in enumerate(FILTERS.values(), 1):
            if (mask := rule(inputs)) is not None:
                self._filters[mask & (self._filters == 0)] = code
        parameters = [
            (rules.artist_gap, rules.repeat_share, _limit_length(length))
            for rules, length in zip(rule_sets, max_lengths, strict=True)
        ]
        self._arguments = (
            np.array(parameters, np.float64, ndmin=2),
            batch.bounds,
            self._filters,
            compute_tiers(inputs),
            batch.pins,
            batch.heard,
            metadata,
        )

    def rank_lists(self, scores: Floats) -> RankedBatch:
        """Filter each list, and sort it by its rules and the finite `[candidates]` scores."""
        return RankedBatch(*_rank_lists(scores, *self._arguments), self._filters)


def compute_tiers(inputs: RuleInputs) -> Bytes:
    """Return a bit for each of `DEMOTIONS` that matches a candidate. Higher tiers rank later."""
    tiers = np.zeros(len(inputs.batch.tracks), np.uint8)
    for bit, rule in enumerate(DEMOTIONS.values()):
        if (mask := rule(inputs)) is not None:
            np.add(tiers, 1 << bit, out=tiers, where=mask)
    return tiers


def _limit_length(length: int | None) -> int:
    return limits.CANDIDATES if length is None else min(length, limits.CANDIDATES)


@compile_kernel
def _rank_lists(
    scores: Floats,
    parameters: Floats,
    bounds: Ints,
    filters: Bytes,
    tiers: Bytes,
    pins: Ints,
    heard: Bools,
    metadata: Records,
) -> tuple[Ints, Ints, Floats, Floats]:
    count = len(scores)
    ranked_bounds, order = np.zeros(len(bounds), np.int64), np.full(count, -1)
    adjusted, ranked_scores = np.full(count, -np.inf), np.full(count, -np.inf)
    adjustments = np.zeros((count, _ADJUSTMENT_COUNT))
    for i in range(len(bounds) - 1):
        (gap, share, limit), start, end = parameters[i], bounds[i], bounds[i + 1]
        penalty, length, has_pins = _compute_penalty(scores[start:end]), 0, False
        for index in range(start, end):
            if not filters[index]:
                for bit in range(_ADJUSTMENT_COUNT - _FIRST_DEMOTION):
                    adjustments[index, _FIRST_DEMOTION + bit] -= penalty * (tiers[index] & 1 << bit)
                adjusted[index] = scores[index] - penalty * tiers[index]
                length, has_pins = length + 1, has_pins or pins[index] > 0
        has_rank_rules = has_pins or gap > 0 or share < 1
        offset, returned_count = ranked_bounds[i], min(length, int(limit))
        ranked_bounds[i + 1] = offset + returned_count
        if returned_count:
            sorted_end = offset + (length if has_rank_rules else returned_count)
            indices, sorted_scores = order[offset:sorted_end], ranked_scores[offset:sorted_end]
            fill_top_k(adjusted[start:end], start, -np.inf, sorted_scores, indices)
            if has_rank_rules:
                _apply_rank_rules(
                    indices, sorted_scores, adjustments, pins, tiers, metadata, heard, gap, share
                )
                for index in range(offset + returned_count, sorted_end):
                    order[index], ranked_scores[index] = -1, -np.inf
    size = ranked_bounds[-1]
    return ranked_bounds, order[:size], ranked_scores[:size], adjustments


@compile_kernel
def _compute_penalty(scores: Floats) -> float:
    """Return an amount that takes the highest of `scores` below the lowest."""
    lowest, highest = np.inf, -np.inf
    for score in scores:
        lowest, highest = min(lowest, score), max(highest, score)
    return highest - lowest + 1


@compile_kernel
def _apply_rank_rules(
    indices: Ints,
    scores: Floats,
    adjustments: Floats,
    batch_pins: Ints,
    batch_tiers: Bytes,
    metadata: Records,
    batch_heard: Bools,
    gap: float,
    share: float,
) -> None:
    """Reorder one list's sorted candidate `indices` and their `scores` in place."""
    count = len(indices)
    pins, tiers = np.empty(count, np.int64), np.empty(count, np.int64)
    artists, heard = np.empty(count, np.int64), np.empty(count, np.bool_)
    ordinals, new_scores = np.empty(count, np.int64), scores.copy()
    sorted_indices = indices.copy()
    first_index = indices.min()
    for item, index in enumerate(indices):
        pins[item], tiers[item] = batch_pins[index], batch_tiers[index]
        artists[item] = metadata[index]["artist"] if gap else 0
        heard[item], ordinals[item] = batch_heard[index], index - first_index
    order = assign_pinned_ranks(pins, ordinals)
    is_capped = fill_free_ranks(order, pins, tiers, artists, heard, int(gap), share)
    causes = align_scores(new_scores, order, pins, heard, is_capped, int(gap))
    for item, index in enumerate(sorted_indices):
        adjustments[index, causes[item]] = new_scores[item] - scores[item]
    for rank, item in enumerate(order):
        indices[rank], scores[rank] = sorted_indices[item], new_scores[item]
