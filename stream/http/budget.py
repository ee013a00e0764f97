"""Bounding the memory of the requests in progress."""

from aiohttp import web

from daypart.schemas import limits
from daypart.stream.errors import OverloadError

SMALL_BODY_BYTES = 64 << 10
_BYTES_PER_REQUEST = 64 << 10
_SMALL_BODY_EXPANSION = 16
_SMALL_REQUEST_BYTES = _BYTES_PER_REQUEST + _SMALL_BODY_EXPANSION * SMALL_BODY_BYTES
BODY_COPY_COUNT = 3  # the body, its parsed strings, and the messages that are built from them
_BYTES_PER_VALUE = 64
_BYTES_PER_CONTAINER = 320


class MemoryBudget:
    """The bytes that one server's requests have reserved."""

    def __init__(self) -> None:
        self.reserved_bytes = 0


class Reservation:
    """One request's share of `budget`. Call `release` when the request ends."""

    __slots__ = ("_budget", "_byte_count")

    def __init__(self, budget: MemoryBudget) -> None:
        self._budget, self._byte_count = budget, 0
        self.resize(0)

    def resize(self, body_memory_bytes: int) -> None:
        """Reserve `body_memory_bytes` and a fixed overhead, or raise `OverloadError`."""
        byte_count = _BYTES_PER_REQUEST + body_memory_bytes
        is_small = byte_count <= _SMALL_REQUEST_BYTES
        limit = limits.REQUEST_MEMORY_BYTES if is_small else limits.LARGE_REQUEST_MEMORY_BYTES
        if byte_count > limit:
            raise web.HTTPRequestEntityTooLarge(limit, 0, reason="too many JSON values in the body")
        total_bytes = self._budget.reserved_bytes - self._byte_count + byte_count
        if total_bytes > limit:
            raise OverloadError("the worker is overloaded: too many requests are in progress")
        self._budget.reserved_bytes, self._byte_count = total_bytes, byte_count

    def release(self) -> None:
        self._budget.reserved_bytes -= self._byte_count
        self._byte_count = 0


RESERVATION = web.RequestKey("reservation", Reservation)


def estimate_parsed_bytes(body: bytes) -> int:
    """Estimate the memory of the JSON `body` once parsed, which is 160 times its size at worst."""
    if len(body) <= SMALL_BODY_BYTES:  # counting would cost more than parsing
        return _SMALL_BODY_EXPANSION * len(body)
    return (
        BODY_COPY_COUNT * len(body)
        + _BYTES_PER_VALUE * body.count(b",")
        + _BYTES_PER_CONTAINER * (body.count(b"[") + body.count(b"{"))
    )
