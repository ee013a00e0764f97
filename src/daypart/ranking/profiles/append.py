"""The ingest kernels: apply events to profile heads, without reading the other parts."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from daypart.ranking.arrays import Bytes, Floats, Ints, Records, compile_kernel
from daypart.ranking.context import ABSENT
from daypart.ranking.key_index import factorize_keys
from daypart.ranking.profiles.head import (
    HEADER_BYTES,
    RECORD_BYTES,
    add_play,
    concatenate_parts,
    find_row,
    split_head,
)
from daypart.ranking.profiles.identities import is_in_filter
from daypart.schemas.profile_format import (
    CODE,
    IDENTITY_ONLY,
    PLAY,
    RECORD,
    SKIP,
    SUMS,
    ZONE_BYTES,
)

Outcomes = NDArray[np.uint8]
# UNVERIFIED: the head alone cannot tell. AMBIGUOUS: neither can the whole profile.
APPLIED, DUPLICATE, ERASED, UNVERIFIED, AMBIGUOUS = range(5)


def screen_events(
    heads: tuple[Bytes, Ints], filters: Sequence[bytes], records: Records, bounds: Ints, width: int
) -> tuple[Outcomes, Ints]:
    """Classify `records[bounds[i]:bounds[i + 1]]` against head i and `filters[i]`.

    `heads` comes from `concatenate_parts`. Return each event's provisional outcome, and the length
    of each head's tail.
    """
    filter_bytes, filter_bounds = concatenate_parts(filters)
    return _screen_events(
        *heads,
        filter_bytes.view(np.int64),
        filter_bounds // 8,
        records,
        bounds,
        width,
    )


@compile_kernel
def _screen_events(
    heads: Bytes,
    head_bounds: Ints,
    filters: Ints,
    filter_bounds: Ints,
    records: Records,
    bounds: Ints,
    width: int,
) -> tuple[Outcomes, Ints]:
    outcomes, tail_lengths = np.zeros(len(records), np.uint8), np.empty(len(bounds) - 1, np.int64)
    for user in range(len(bounds) - 1):
        headers, _, _, tail = split_head(heads[head_bounds[user] : head_bounds[user + 1]], width)
        header, words = headers[0], filters[filter_bounds[user] : filter_bounds[user + 1]]
        first = bounds[user] - len(tail)
        identities = np.empty(bounds[user + 1] - first, np.int64)
        for i in range(len(identities)):
            identities[i] = tail[i]["identity"] if i < len(tail) else records[first + i]["identity"]
        rows, next_row = factorize_keys(identities)[0], 0
        for i in range(len(identities)):
            is_new = rows[i] == next_row
            next_row += is_new
            if i >= len(tail):
                time = records[first + i]["time"]
                has_expired = header["expired_from_ms"] <= time <= header["expired_until_ms"]
                if not is_new:
                    outcomes[first + i] = DUPLICATE
                elif has_expired or is_in_filter(words, identities[i]):
                    outcomes[first + i] = UNVERIFIED
        tail_lengths[user] = len(tail)
    return outcomes, tail_lengths


@compile_kernel
def append_events(
    heads: Bytes,
    head_bounds: Ints,
    records: Records,
    bounds: Ints,
    outcomes: Outcomes,
    received: Ints,
    zones: Bytes,
    codes: Floats,
    features: Floats,
    exempt_codes: Floats,
    max_rows: int,
    revision: int,
    now_ms: int,
) -> tuple[Bytes, Ints]:
    """Apply the events whose `outcomes` are APPLIED, and return the new heads and their bounds.

    `received` is `[events]`, `zones` `[events, ZONE_BYTES]`, `codes` `[events, 1 + contexts]` and
    `features` `[events, width]`. An event that an erasure covers gets the outcome ERASED.
    """
    width, code_count = features.shape[1], codes.shape[1]
    event_bytes = RECORD_BYTES + code_count * (8 * (SUMS + width) + 16)
    out = np.empty(len(heads) + len(records) * event_bytes, np.uint8)
    out_bounds = np.zeros(len(bounds), np.int64)
    for user in range(len(bounds) - 1):
        head = heads[head_bounds[user] : head_bounds[user + 1]]
        headers, old_rows, old_links, old_tail = split_head(head, width)
        header, count = headers[0], bounds[user + 1] - bounds[user]
        rows = np.empty((len(old_rows) + count * code_count, SUMS + width))
        links = np.empty((len(old_links) + count * code_count, 2))
        tail = np.empty(len(old_tail) + count, RECORD)
        _copy_bytes(np.frombuffer(old_rows, np.uint8), np.frombuffer(rows, np.uint8), 0)
        _copy_bytes(np.frombuffer(old_links, np.uint8), np.frombuffer(links, np.uint8), 0)
        _copy_bytes(np.frombuffer(old_tail, np.uint8), np.frombuffer(tail, np.uint8), 0)
        tail_length = len(old_tail)
        for event in range(bounds[user], bounds[user + 1]):
            if outcomes[event] != APPLIED:
                continue
            tail[tail_length] = records[event]
            record = tail[tail_length]
            # An event cannot be later than its arrival, whatever its timestamp claims.
            time = min(record["time"], received[event])
            if time <= header["erased_ms"]:
                outcomes[event] = ERASED
                record["track"], record["artist"], record["type"] = 0, 0, IDENTITY_ONLY
                tail_length += record["time"] > header["erased_ms"]
                continue
            tail_length += 1
            _count_event(header, time, zones[event], now_ms)
            record["time"] = record["time"] if record["type"] <= SKIP else time
            is_summed = record["type"] == PLAY and width > 0
            record["context"] *= is_summed and np.isnan(features[event, 0])
            header["incomplete_count"] += record["context"] != 0 or record["artist"] == 0
            if record["context"]:
                _link_context(header, links, record["context"], codes[event])
            for code in codes[event] if is_summed else codes[event, :0]:
                row = _admit_condition(header, rows, code, exempt_codes, max_rows)
                if row >= 0 and not record["context"]:
                    add_play(rows[row], features[event])
        if tail_length > len(old_tail):
            header["revision"] = revision
        offset = _copy_bytes(head[:HEADER_BYTES], out, out_bounds[user])
        offset = _copy_bytes(np.frombuffer(rows[: header["row_count"]], np.uint8), out, offset)
        offset = _copy_bytes(np.frombuffer(links[: header["link_count"]], np.uint8), out, offset)
        out_bounds[user + 1] = _copy_bytes(np.frombuffer(tail[:tail_length], np.uint8), out, offset)
    return out[: out_bounds[-1]], out_bounds


@compile_kernel
def _copy_bytes(source: Bytes, out: Bytes, offset: int) -> int:
    target = out[offset:]
    for i in range(len(source)):  # slice assignment is slower, and far slower to compile
        target[i] = source[i]
    return offset + len(source)


@compile_kernel
def _count_event(header: np.void, time: int, zone: Bytes, now_ms: int) -> None:
    header["event_count"] += 1
    header["written_ms"] = now_ms
    header["earliest_ms"] = min(header["earliest_ms"], time)
    if time >= header["latest_ms"]:
        header["latest_ms"] = time
        for i in range(ZONE_BYTES):
            header["zone"][i] = zone[i]


@compile_kernel
def _link_context(header: np.void, links: Floats, context: int, codes: Floats) -> None:
    if find_row(links, header["link_count"], float(context)) == header["link_count"]:
        for code in codes:
            links[header["link_count"], 0], links[header["link_count"], 1] = context, code
            header["link_count"] += code != ABSENT


@compile_kernel
def _admit_condition(
    header: np.void, rows: Floats, code: float, exempt_codes: Floats, max_rows: int
) -> int:
    """Return the row of `code`, adding it if there is space, or -1.

    A full profile keeps `exempt_codes` and the lowest other codes. That set does not depend on the
    order of arrival, and a condition in it was never evicted, so its sums are complete.
    """
    if code == ABSENT:
        return -1
    row_count = header["row_count"]
    row = find_row(rows, row_count, code)
    if row < row_count:
        return row
    if row_count < max_rows:
        header["row_count"] += 1
    else:
        row, highest = -1, 0.0 if _is_exempt(code, exempt_codes) else code
        for other in range(row_count):
            if rows[other, CODE] > highest and not _is_exempt(rows[other, CODE], exempt_codes):
                row, highest = other, rows[other, CODE]
        if row < 0:
            return row
    rows[row] = 0.0
    rows[row, CODE] = code
    return row


@compile_kernel
def _is_exempt(code: float, exempt_codes: Floats) -> bool:
    return find_row(exempt_codes.reshape(-1, 1), len(exempt_codes), code) < len(exempt_codes)
