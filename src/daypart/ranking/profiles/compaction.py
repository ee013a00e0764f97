"""The compaction kernels: complete a profile's records, and move its tail into the other parts."""

import numpy as np
from numpy.typing import NDArray

from daypart.ranking.arrays import Bools, Bytes, Floats, Ints, Records, compile_kernel
from daypart.ranking.profiles.body import (
    CLOCK_SKEW_MS,
    decode_body,
    encode_body,
    select_retained,
    sort_integers,
)
from daypart.ranking.profiles.head import HEADER_BYTES, add_play, find_row, split_head
from daypart.ranking.profiles.heard import compute_fingerprint
from daypart.ranking.profiles.identities import merge_identities, update_filter
from daypart.schemas.profile_format import SKIP


@compile_kernel
def compact_parts(
    head: Bytes,
    body: Bytes,
    identity_filter: Ints,
    identities: Ints,
    artists: NDArray[np.uint32],
    features: Floats,
    catalog_version: int,
    history_size: int,
    identity_ms: float,
    now_ms: int,
    revision: int,
) -> tuple[int, Bytes, Ints, Ints, bool]:
    """Compact one profile, changing `head` in place.

    `artists` and `[tracks, width]` `features` are those of the incomplete records, or empty.
    Return the head's new length, the other three parts, and whether any record gained from them.
    """
    headers, rows, links, tail = split_head(head, features.shape[1])
    header = headers[0]
    records, heard = decode_body(body, tail)
    has_gained = len(artists) > 0 and _complete_records(records, rows, links, artists, features)
    retained = select_retained(records, history_size, now_ms)
    evicted = _evict_records(header, records, retained, now_ms)
    sort_integers(evicted)
    body = encode_body(records, retained, _merge_sorted(heard, evicted))
    packed = merge_identities(header, identities, tail, identity_ms, now_ms)
    has_expired = len(packed) < len(identities) + len(tail)
    words = update_filter(
        identity_filter[:0] if has_expired else identity_filter, packed, len(tail)
    )
    header["link_count"] = _drop_unused_links(links, records, retained)
    header["catalog_version"], header["revision"] = catalog_version, revision
    head_length = HEADER_BYTES + rows.nbytes + 16 * header["link_count"]
    return head_length, body, words, packed, has_gained


@compile_kernel
def _complete_records(
    records: Records, rows: Floats, links: Floats, artists: NDArray[np.uint32], features: Floats
) -> bool:
    index, has_changed = 0, False
    for i in range(len(records)):
        record = records[i]
        if record["context"] == 0 and record["artist"] != 0:
            continue
        has_changed |= record["artist"] == 0 and artists[index] != 0
        record["artist"] = record["artist"] or artists[index]
        if record["context"] and not np.isnan(features[index, 0]):
            for link in range(len(links)):
                if links[link, 0] == record["context"]:
                    row = find_row(rows, len(rows), links[link, 1])
                    if row < len(rows):
                        add_play(rows[row], features[index])
            record["context"], has_changed = 0, True
        index += 1
    return has_changed


@compile_kernel
def _evict_records(header: np.void, records: Records, retained: Bools, now_ms: int) -> Ints:
    """Update the header's counts, and return the fingerprints of evicted plays and skips."""
    fingerprints, count = np.empty(len(records), np.int64), 0
    header["incomplete_count"] = 0
    for i in range(len(records)):
        record = records[i]
        if retained[i]:
            header["incomplete_count"] += record["context"] != 0 or record["artist"] == 0
        elif record["type"] <= SKIP:
            fingerprints[count] = compute_fingerprint(record["track"])
            count += 1
            header["featureless_count"] += record["context"] != 0
            if record["time"] <= now_ms + CLOCK_SKEW_MS:
                header["evicted_ms"] = max(header["evicted_ms"], record["time"])
    return fingerprints[:count]


@compile_kernel
def _merge_sorted(first: Ints, second: Ints) -> Ints:
    """Return the sorted union of two sorted arrays."""
    merged, i, count = np.empty(len(first) + len(second), np.int64), 0, 0
    for j in range(len(second) + 1):
        while i < len(first) and (j == len(second) or first[i] <= second[j]):
            merged[count] = first[i]
            i, count = i + 1, count + 1
        if j < len(second) and (count == 0 or merged[count - 1] != second[j]):
            merged[count] = second[j]
            count += 1
    return merged[:count]


@compile_kernel
def _drop_unused_links(links: Floats, records: Records, retained: Bools) -> int:
    """Move the used links to the front, and return their count."""
    count = 0
    for link in range(len(links)):
        for i in range(len(records)):
            if retained[i] and records[i]["context"] == links[link, 0]:
                links[count, 0], links[count, 1] = links[link, 0], links[link, 1]
                count += 1
                break
    return count
