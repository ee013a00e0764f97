"""The set of tracks that have left a history: sorted 21-bit fingerprints, Elias-Fano coded.

It has no false negatives. With n tracks, the false-positive rate is n / 2²¹, and the size is
1.125 n + 1,024 bytes: each fingerprint's low byte, then its high bits in unary.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from daypart.ranking.arrays import Bytes, Ints, compile_kernel

FINGERPRINT_BITS = 21
_BUCKET_COUNT = 1 << (FINGERPRINT_BITS - 8)


@compile_kernel
def compute_fingerprint(track: int) -> int:
    """Return the top bits of a `track` key, which format 1's shorter keys share."""
    return track >> (64 - FINGERPRINT_BITS) & ((1 << FINGERPRINT_BITS) - 1)


@compile_kernel
def count_heard_bytes(count: int) -> int:
    """Return the encoded size of `count` fingerprints."""
    return count + 8 * ((count + _BUCKET_COUNT + 63) // 64) if count else 0


@compile_kernel
def encode_heard(fingerprints: Ints, out: Bytes) -> None:
    """Encode sorted, distinct `fingerprints` into `out`, which starts as zeros."""
    count = len(fingerprints)
    for i in range(count):
        out[i] = fingerprints[i] & 0xFF
        bit = (fingerprints[i] >> 8) + i
        out[count + (bit >> 3)] |= 1 << (bit & 7)


@compile_kernel
def decode_heard(data: Bytes, count: int) -> Ints:
    """Return the `count` sorted fingerprints in `data`."""
    fingerprints, words = np.empty(count, np.int64), np.frombuffer(data[count:], np.int64)
    i = 0
    for index in range(len(words)):
        word = words[index]
        while word:
            fingerprints[i] = (64 * index + trailing_zeros(word) - i) << 8 | data[i]
            word &= word - 1
            i += 1
    return fingerprints
