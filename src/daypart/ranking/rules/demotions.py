"""The rules that rank candidates last."""

import numpy as np

from daypart.ranking.arrays import Bools, Floats, Ints, compile_kernel
from daypart.ranking.key_index import find_slot, index_keys
from daypart.ranking.rules.base import RuleInputs
from daypart.ranking.rules.feedback import IS_DISLIKED, match_feedback


def match_cooldown(inputs: RuleInputs) -> Bools | None:
    """Match the tracks with a play or skip within the cooldown, its ends included."""
    if not any(seconds := [rules.cooldown_seconds for rules in inputs.rule_sets]):
        return None
    batch, history = inputs.batch, inputs.batch.history
    lists = batch.tracks, batch.bounds, batch.times, np.array(seconds, np.float64)
    return _match_recent(*lists, history.bounds, history.tracks, history.times)


def match_disliked(inputs: RuleInputs) -> Bools | None:
    """Match the tracks whose latest dislike has not been undone."""
    batch, flags = inputs.batch, [rules.demote_dislikes for rules in inputs.rule_sets]
    if not (len(batch.feedback.records) and any(flags)):
        return None
    is_disliked = match_feedback(batch.tracks, batch.bounds, *batch.feedback) & IS_DISLIKED > 0
    return is_disliked & inputs.expand_flags(flags)


@compile_kernel
def _match_recent(
    tracks: Ints,
    bounds: Ints,
    times_ms: Ints,
    cooldowns: Floats,
    history_bounds: Ints,
    history_tracks: Ints,
    history_times: Ints,
) -> Bools:
    mask = np.zeros(len(tracks), np.bool_)
    for i in range(len(bounds) - 1):
        slots, keys = index_keys(tracks[bounds[i] : bounds[i + 1]])
        for event in range(history_bounds[i + 1] - 1, history_bounds[i] - 1, -1):
            if cooldowns[i] == 0 or times_ms[i] // 1000 - history_times[event] > cooldowns[i]:
                break
            number = slots[find_slot(slots, keys, history_tracks[event])]
            if number:
                mask[bounds[i] + number - 1] = True
    return mask
