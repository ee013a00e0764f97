"""The hashes that identify tracks, events and conditions. Stored profiles depend on them."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_digest, xxh3_64_intdigest

from daypart.ranking.arrays import Bytes, Ints
from daypart.schemas.profile_format import SKIP

SHORT_KEY_BITS = 48  # the high bits of a key, which format 1 and attached models store

_DIGEST = np.dtype(">u8")
_NO_EVENT_ID = xxh3_64_intdigest(b"")


def _hash_strings(strings: Iterable[str]) -> NDArray[np.uint64]:
    digests = b"".join(map(xxh3_64_digest, map(str.encode, strings)))  # faster than integers
    return np.frombuffer(digests, _DIGEST).astype(np.uint64)


def hash_ids(ids: Iterable[str]) -> Ints:
    """Return a 64-bit key for each track or user ID."""
    return _hash_strings(ids).view(np.int64)


def shorten_keys(keys: Ints) -> Ints:
    """Return the `SHORT_KEY_BITS` high bits of `keys`."""
    return (keys.view(np.uint64) >> (64 - SHORT_KEY_BITS)).view(np.int64)


def hash_labels(labels: Iterable[str | None]) -> NDArray[np.uint32]:
    """Return a 32-bit key for each artist, album or genre, and 0 for a missing one."""
    keys = (xxh3_64_intdigest(label.encode()) >> 32 or 1 if label else 0 for label in labels)
    return np.fromiter(keys, np.uint32)


def compute_identities(
    event_ids: Sequence[str], tracks: Ints, times: Ints, types: Bytes | None = None
) -> Ints:
    """Return 47-bit identities from `event_ids` or, for "", from `tracks`, `times` and `types`.

    A play and a skip are one type, since `ms_played` may differ between copies of an event.
    """
    hashes = _hash_strings(event_ids) if any(event_ids) else np.uint64(_NO_EVENT_ID)
    keys = shorten_keys(tracks).view(np.uint64)
    if types is not None:
        keys |= (types * (types > SKIP)).astype(np.uint64) << SHORT_KEY_BITS
    fallback_hashes = _mix_bits(_mix_bits(keys) ^ times.view(np.uint64))
    return (np.where(hashes == _NO_EVENT_ID, fallback_hashes, hashes) >> 17).view(np.int64)


def compute_condition_code(context: str, condition: str) -> float:
    """Return a positive integer that float64 holds exactly, to key a row of sums."""
    return float((xxh3_64_intdigest(f"{context}={condition}".encode()) >> 15) + 2)


def _mix_bits(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Apply SplitMix64's finaliser: each input bit flips about half of the output bits."""
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return bits
