"""Top-k items of each row of a score matrix."""

from typing import NamedTuple

import numpy as np

from daypart.ranking.arrays import Floats, Floats32, Ints


class TopK(NamedTuple):
    """Each row's items by descending score. Short rows are padded with -1 and NaN."""

    items: Ints  # (rows, k), indices into the model's `items`
    scores: Floats  # (rows, k)


def select_top_items(scores: Floats32, k: int) -> TopK:
    """Select each row's top `k` of `(rows, items)` scores. Ties are stable; -inf is excluded."""
    row_count, item_count = scores.shape
    # Any k group maxima are k distinct scores, so the k-th largest is a lower bound for the top k.
    group_size = min(max(item_count // max(4 * k, 128), 1), 64)
    group_count = item_count // group_size
    groups = scores[:, : group_size * group_count].reshape(row_count, group_size, group_count)
    floors = np.nextafter(np.partition(groups.max(axis=1), -k, axis=1)[:, -k], -np.inf)
    positions, starts = np.flatnonzero(scores > floors[:, None]), np.arange(row_count) * item_count
    ends = np.searchsorted(positions, starts + item_count)
    counts = np.diff(ends, prepend=0)
    # One SIMD sort of (row, descending score, item) keys is faster than a heap for each row.
    bits, shift = (0 - scores.take(positions)).view(np.int32), item_count.bit_length()
    keys = (bits ^ (bits >> 31 & 0x7FFFFFFF)).astype(np.int64) << shift  # ordered as the floats
    keys += positions + np.repeat((np.arange(row_count) << (32 + shift)) - starts, counts)
    indices = (ends - counts)[:, None] + np.arange(k)
    items = np.append(np.sort(keys), 0).take(indices, mode="clip") & (2**shift - 1)
    top = TopK(items, scores.take(items + starts[:, None]).astype(np.float64))
    is_padding = np.arange(k) >= counts[:, None]
    top.items[is_padding], top.scores[is_padding] = -1, np.nan
    return top
