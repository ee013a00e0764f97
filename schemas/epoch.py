"""Unix time. Every stored or compared time is in epoch milliseconds."""

import time
from datetime import UTC, datetime, timedelta

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
DAY_MS = 86_400_000


def get_now_ms() -> int:
    """Return the wall-clock time in epoch milliseconds."""
    return time.time_ns() // 1_000_000


def to_datetime(time_ms: int) -> datetime:
    """Convert `time_ms`, in epoch milliseconds, to a UTC datetime."""
    return EPOCH + timedelta(milliseconds=time_ms)
