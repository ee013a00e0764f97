"""The rules that drop candidates."""

import numpy as np

from daypart.ranking.arrays import Bools
from daypart.ranking.rules.base import RuleInputs
from daypart.ranking.rules.feedback import HAS_FEEDBACK, match_feedback


def match_excluded(inputs: RuleInputs) -> Bools | None:
    """Match the tracks in the request's `exclude`."""
    batch = inputs.batch
    if not any(message.get("exclude") for message in batch.messages):
        return None
    mask = np.zeros(len(batch.tracks), np.bool_)
    for i, message in enumerate(batch.messages):
        if excluded := set(message.get("exclude") or ()):
            items = slice(*batch.bounds[i : i + 2])
            mask[items] = [track_id in excluded for track_id in batch.track_ids[items]]
    return mask


def match_explicit(inputs: RuleInputs) -> Bools | None:
    """Match the explicit tracks, under `exclude_explicit`."""
    if not any(flags := [rules.exclude_explicit for rules in inputs.rule_sets]):
        return None
    mask: Bools = inputs.metadata["is_explicit"][: len(inputs.batch.tracks)]
    return mask & inputs.expand_flags(flags)


def match_unknown(inputs: RuleInputs) -> Bools | None:
    """Match the tracks that the catalogue lacks, which may be explicit."""
    if not any(flags := [rules.exclude_explicit for rules in inputs.rule_sets]):
        return None
    mask: Bools = ~inputs.metadata["is_known"][: len(inputs.batch.tracks)]
    return mask & inputs.expand_flags(flags)


def match_heard(inputs: RuleInputs) -> Bools | None:
    """Match the tracks with any event but an impression, under `only_unheard`."""
    if not any(flags := [rules.only_unheard for rules in inputs.rule_sets]):
        return None
    batch = inputs.batch
    has_feedback = match_feedback(batch.tracks, batch.bounds, *batch.feedback) & HAS_FEEDBACK > 0
    return (batch.heard | has_feedback) & inputs.expand_flags(flags)
