"""The identities of a user's events, kept for as long as Kafka may deliver a duplicate."""

import numpy as np

from daypart.ranking.arrays import Ints, Records, compile_kernel
from daypart.schemas.epoch import DAY_MS
from daypart.schemas.profile_format import DAY_BITS

DAY_MASK = (1 << DAY_BITS) - 1
MAX_IDENTITIES = 1 << 20

_FILTER_BITS_PER_IDENTITY = 12  # about 1% false positives


@compile_kernel
def merge_identities(
    header: np.void, identities: Ints, tail: Records, identity_ms: float, now_ms: int
) -> Ints:
    """Return the unexpired ones of packed `identities` and of `tail`, and update `header`.

    Each is tagged with the day from which its retention counts.
    """
    total = len(identities) + len(tail)
    packed, count, first_day = np.empty(total, np.int64), 0, (now_ms - identity_ms) / DAY_MS - 1
    for i in range(total):
        if i < len(identities):
            value = identities[i]
        else:
            record = tail[i - len(identities)]
            value = record["identity"] << DAY_BITS | max(record["time"], now_ms) // DAY_MS
        if value & DAY_MASK >= first_day and i >= total - MAX_IDENTITIES:
            packed[count] = value
            count += 1
        else:
            until_ms = ((value & DAY_MASK) + 1) * DAY_MS
            header["expired_from_ms"] = min(header["expired_from_ms"], header["earliest_ms"])
            header["expired_until_ms"] = max(header["expired_until_ms"], until_ms)
    return packed[:count]


@compile_kernel
def update_filter(words: Ints, packed: Ints, new_count: int) -> Ints:
    """Return a Bloom filter of `packed`. `words` is empty, or has all but the last `new_count`."""
    word_count, step = (len(packed) * _FILTER_BITS_PER_IDENTITY + 63) // 64, 1
    while 8 * step <= word_count:  # few distinct sizes, so that most updates only add bits
        step *= 2
    word_count = (word_count + step - 1) // step * step
    if len(words) != word_count:
        words, new_count = np.zeros(word_count, np.int64), len(packed)
    for i in range(len(packed) - new_count, len(packed)):
        word, mask = _locate_bits(packed[i] >> DAY_BITS & ((1 << 47) - 1), word_count)
        words[word] |= mask
    return words


def build_filter(packed: Ints) -> bytes:
    """Return a new Bloom filter of the `packed` identities."""
    return update_filter(np.empty(0, np.int64), packed, 0).tobytes()


@compile_kernel
def _locate_bits(identity: int, word_count: int) -> tuple[int, int]:
    mask = 0
    for shift in range(0, 30, 6):
        mask |= 1 << (identity >> shift & 63)
    return (identity >> 23) * word_count >> 24, mask


@compile_kernel
def is_in_filter(words: Ints, identity: int) -> bool:
    """Return whether the Bloom filter `words` may hold `identity`."""
    word, mask = _locate_bits(identity, len(words))
    return len(words) > 0 and bool(words[word] & mask == mask)
