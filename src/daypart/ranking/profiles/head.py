"""Kernels that split, join and compare profile heads. `profile_format` gives the layout."""

from collections.abc import Sequence

import numpy as np

from daypart.ranking.arrays import Bytes, Floats, Ints, Records, compile_kernel, compute_bounds
from daypart.schemas.profile_format import CODE, HEADER, PLAYS, RECORD, SUMS

HEADER_BYTES = HEADER.itemsize
RECORD_BYTES = RECORD.itemsize


def concatenate_parts(parts: Sequence[bytes]) -> tuple[Bytes, Ints]:
    """Return `parts` as one writable array, and their bounds in it."""
    return np.frombuffer(bytearray().join(parts), np.uint8), compute_bounds(map(len, parts))


@compile_kernel
def split_head(head: Bytes, width: int) -> tuple[Records, Floats, Floats, Records]:
    """Return views of the `[1]` header, `[n, SUMS + width]` rows, `[n, 2]` links and tail."""
    header = np.frombuffer(head[:HEADER_BYTES], HEADER)
    row_count, link_count = header[0]["row_count"], header[0]["link_count"]
    links_start = HEADER_BYTES + 8 * row_count * (SUMS + width)
    tail_start = links_start + 16 * link_count
    rows = np.frombuffer(head[HEADER_BYTES:links_start], np.float64)
    links = np.frombuffer(head[links_start:tail_start], np.float64)
    tail = np.frombuffer(head[tail_start:], RECORD)
    return header, rows.reshape(row_count, SUMS + width), links.reshape(link_count, 2), tail


@compile_kernel
def find_row(rows: Floats, row_count: int, code: float) -> int:
    """Return the index of `code` in the first column of `rows[:row_count]`, or `row_count`."""
    row = 0
    while row < row_count and rows[row, CODE] != code:
        row += 1
    return row


@compile_kernel
def add_play(row: Floats, features: Floats) -> None:
    """Add a play with `[width]` `features` to a `row` of sums."""
    row[PLAYS] += 1
    for column in range(len(features)):
        row[SUMS + column] += features[column]


def subtract_rows(old_heads: Sequence[bytes], new_heads: Sequence[bytes], width: int) -> Floats:
    """Return the change in the global sums when `new_heads` replace `old_heads`.

    The result is `[conditions, SUMS + width + 1]`. Its last column is the change in the number of
    profiles that have the condition.
    """
    changes = _subtract_rows(*concatenate_parts([*old_heads, *new_heads]), len(old_heads), width)
    changed: Floats = changes[changes[:, PLAYS:].any(axis=1)]
    return changed


@compile_kernel
def _subtract_rows(heads: Bytes, bounds: Ints, old_count: int, width: int) -> Floats:
    changes = np.empty((len(heads) // (8 * (SUMS + width)), SUMS + width + 1))
    change_count = 0
    for i in range(len(bounds) - 1):
        sign = -1.0 if i < old_count else 1.0
        rows = split_head(heads[bounds[i] : bounds[i + 1]], width)[1]
        for row in range(len(rows)):
            change = find_row(changes, change_count, rows[row, CODE])
            if change == change_count:
                changes[change] = 0.0
                changes[change, CODE] = rows[row, CODE]
                change_count += 1
            for column in range(PLAYS, SUMS + width):
                changes[change, column] += sign * rows[row, column]
            changes[change, -1] += sign
    return changes[:change_count]


@compile_kernel
def select_sums(rows: Floats, codes: Floats, out: Floats) -> None:
    """Copy `[plays, sums…]` of each of `codes` from `rows` into `out`, which starts as zeros."""
    for i in range(len(codes)):
        row = find_row(rows, len(rows), codes[i])
        for column in range(out.shape[1] if row < len(rows) else 0):
            out[i, column] = rows[row, PLAYS + column]
