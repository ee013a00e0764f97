"""Array types, and the decorators for compiled kernels."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import cache
from itertools import accumulate, count
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from daypart.schemas import profile_format

Bools = NDArray[np.bool_]
Bytes = NDArray[np.uint8]
Floats = NDArray[np.float64]
Floats32 = NDArray[np.float32]
Ints = NDArray[np.int64]
Records = NDArray[np.void]

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
_FAST_MATH = {"reassoc", "contract", "nsz", "arcp", "afn"}


def compile_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile with numba, cached on disk, keeping the signature for type checkers."""
    return cast(Function, _compile_cached(function))


def compile_fast_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile like `compile_kernel`, but allow reordered sums, and release the GIL."""
    return cast(Function, _compile_cached(function, fastmath=_FAST_MATH, nogil=True))


def compile_helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a part of a fast kernel, which is cached only within its callers."""
    return cast(Function, numba.njit(fastmath=_FAST_MATH, **_OPTIONS)(function))


def compile_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Inline into each calling kernel, which spares the reference counting of array arguments."""
    return cast(Function, numba.njit(inline="always")(function))


def _compile_cached(function: Callable[..., Any], **options: Any) -> Any:
    kernel = numba.njit(cache=True, **_OPTIONS, **options)(function)
    # numba checks only the kernel's own file, but the cached code embeds callees and constants from
    # others. After an update, a stale kernel would give wrong scores or read out of bounds.
    index = kernel._cache._cache_file
    index._source_stamp = index._source_stamp, _hash_shared_sources()
    return kernel


@cache
def _hash_shared_sources() -> int:
    paths = [*sorted(Path(__file__).parent.rglob("*.py")), Path(profile_format.__file__)]
    return xxh3_64_intdigest(b"".join(path.read_bytes() for path in paths))


def compute_bounds(lengths: Iterable[int]) -> Ints:
    """Return the offsets of segments of `lengths`: segment i is `bounds[i]:bounds[i + 1]`."""
    return np.array([0, *accumulate(lengths)], np.int64)


def factorize[Value: Hashable](values: Iterable[Value]) -> tuple[list[Value], Ints]:
    """Return the distinct `values` in order of appearance, and each value's index among them."""
    indices: dict[Value, int] = defaultdict(count().__next__)
    codes = np.fromiter(map(indices.__getitem__, values), np.int64)
    return list(indices), codes
