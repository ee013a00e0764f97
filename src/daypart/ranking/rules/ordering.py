"""The rules on ranks: pins, the artist gap and the repeat share, which constrain each other.

The kernels take one list's remaining candidates, sorted by score. An *item* indexes that order.
"""

from heapq import heappop, heappush

import numpy as np

from daypart.ranking.arrays import Bools, Floats, Ints, compile_kernel
from daypart.ranking.key_index import factorize_keys

RANK_RULE_NAMES = ("artist_gap", "repeat_cap", "pin")
ARTIST_GAP, REPEAT_CAP, PIN = range(len(RANK_RULE_NAMES))

_NONE = 1 << 62  # no item; it sorts after every item
_SCORE_STEP = 1e-9


@compile_kernel
def assign_pinned_ranks(pins: Ints, tie_breakers: Ints) -> Ints:
    """Return the pinned item at each rank, or `_NONE`. `pins` count from 1, and 0 means none.

    Of equal pins, the lowest of `tie_breakers` gets the rank, and the others the next free ones.
    Pins beyond the end of the list get the last free ranks.
    """
    order, free_count = np.full(len(pins), _NONE), len(pins)
    requested, displaced = _create_heap(), _create_heap()
    for item in range(len(pins)):
        if pins[item]:
            heappush(requested, pins[item] << 40 | tie_breakers[item] << 20 | item)
    while requested:
        key = heappop(requested)
        if key >> 40 <= len(pins) and order[(key >> 40) - 1] == _NONE:
            order[(key >> 40) - 1] = key & 0xFFFFF
            free_count -= 1
        else:
            heappush(displaced, key)
    for rank in range(len(pins)):
        if displaced and order[rank] == _NONE:
            if displaced[0] >> 40 <= rank or len(displaced) == free_count:
                order[rank] = heappop(displaced) & 0xFFFFF
            free_count -= 1
    return order


@compile_kernel
def fill_free_ranks(
    order: Ints, pins: Ints, tiers: Ints, artists: Ints, heard: Bools, gap: int, share: float
) -> Bools:
    """Give each free rank of `order` the best unpinned item of the first tier that has any left.

    Prefer an item whose artist is not within `gap` ranks, and then one that keeps repeats within
    `share`. Artist 0 is unknown. Return the mask of the ranks at which `share` barred repeats.
    """
    next_in_group, is_first = _link_groups(pins, tiers, artists, heard)
    # The heaps hold only the best remaining item of each artist, so a rank costs O(gap · log n).
    unheard_heap, repeat_heap, skipped = _create_heap(), _create_heap(), _create_heap()
    is_ranked, is_capped = np.zeros(len(order), np.bool_), np.zeros(len(order), np.bool_)
    rank_artists = np.empty(len(order), np.int64)
    for rank, item in enumerate(order):
        rank_artists[rank] = 0 if item == _NONE else artists[item]
    repeat_count = tier_end = 0
    for rank in range(len(order)):
        if order[rank] == _NONE:
            window = rank_artists[max(rank - gap, 0) : rank + gap + 1]
            allows_repeat = repeat_count + 1 <= share * (rank + 1) + 1e-9
            while True:
                unheard = _find_best_item(unheard_heap, skipped, is_ranked, artists, window)
                repeat = _find_best_item(repeat_heap, skipped, is_ranked, artists, window)
                if min(unheard, repeat) != _NONE:
                    break
                if len(window) and (unheard_heap or repeat_heap):
                    window = window[:0]  # no remaining artist keeps the gap
                    continue
                tier = tiers[tier_end]
                while tier_end < len(order) and tiers[tier_end] == tier:
                    if is_first[tier_end]:
                        heappush(repeat_heap if heard[tier_end] else unheard_heap, tier_end)
                    tier_end += 1
            is_capped[rank] = not allows_repeat and unheard != _NONE
            item = unheard if is_capped[rank] else min(unheard, repeat)
            order[rank], rank_artists[rank], is_ranked[item] = item, artists[item], True
            if next_in_group[item] != _NONE:
                heappush(repeat_heap if heard[item] else unheard_heap, next_in_group[item])
        repeat_count += heard[order[rank]]
    return is_capped


@compile_kernel
def align_scores(
    scores: Floats, order: Ints, pins: Ints, heard: Bools, is_capped: Bools, gap: int
) -> Ints:
    """Change `scores` as little as makes them descend in `order`. Return each item's cause."""
    for rank in range(len(order) - 2, -1, -1):
        item, next_score = order[rank], scores[order[rank + 1]]
        if pins[item] and scores[item] < next_score:
            scores[item] = next_score + _SCORE_STEP * max(1.0, abs(next_score))
    causes = np.full(len(order), PIN)
    ceiling_rank = 0  # of the latest item that kept its score
    for rank in range(1, len(order)):
        item, previous = order[rank], order[rank - 1]
        if scores[item] <= scores[previous]:
            ceiling_rank = rank
            continue
        scores[item] = scores[previous] - _SCORE_STEP * max(1.0, abs(scores[previous]))
        if pins[item]:
            continue
        if heard[item] and is_capped[ceiling_rank]:
            causes[item] = REPEAT_CAP
        elif gap and order[ceiling_rank] > item:
            causes[item] = ARTIST_GAP
        else:  # it was tied with an item that a rule lowered
            causes[item] = causes[previous]
    return causes


@compile_kernel
def _create_heap() -> list[int]:
    return [np.int64(index) for index in range(0)]  # type: ignore[misc]  # numba infers the type


@compile_kernel
def _link_groups(pins: Ints, tiers: Ints, artists: Ints, heard: Bools) -> tuple[Ints, Bools]:
    """Link the unpinned items of equal tier, artist and `heard`, and mark each group's first."""
    keys = np.empty(len(pins), np.int64)
    for item in range(len(pins)):
        keys[item] = (2 * tiers[item] + heard[item]) << 32 | artists[item]
    groups, group_count = factorize_keys(keys)
    next_in_group, is_first = np.full(len(pins), _NONE), np.zeros(len(pins), np.bool_)
    last_items = np.full(group_count, _NONE)
    for item in range(len(pins)):
        if not pins[item]:
            previous, last_items[groups[item]] = last_items[groups[item]], item
            if previous == _NONE:
                is_first[item] = True
            else:
                next_in_group[previous] = item
    return next_in_group, is_first


@compile_kernel
def _find_best_item(
    heap: list[int], skipped: list[int], is_ranked: Bools, artists: Ints, window: Ints
) -> int:
    """Return the best unranked item of `heap` whose artist is not in `window`, or `_NONE`."""
    best = _NONE
    while heap and best == _NONE:
        item, is_too_close = heap[0], False
        for artist in window:
            is_too_close |= artist == artists[item]
        if is_ranked[item]:
            heappop(heap)
        elif is_too_close and artists[item]:
            skipped.append(heappop(heap))
        else:
            best = item
    while skipped:
        heappush(heap, skipped.pop())
    return best
