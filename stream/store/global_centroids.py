"""The global sums. Each shard holds its own users' part, so that no key is hot."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterable

import numpy as np
import orjson

from daypart.ranking.arrays import Floats
from daypart.ranking.context import ABSENT
from daypart.schemas.messages import ConditionProfile
from daypart.schemas.profile_format import SUMS, describe_rows
from daypart.stream.store.connection import TIMEOUT_SECONDS
from daypart.stream.store.store import Store

MAX_AGE_SECONDS = 1
_MAX_TRACKED_CODES = 1_024


class GlobalCentroids:
    """A copy of the conditions in use, never older than this worker's own writes.

    Any user can add conditions, so only `base_codes` and those that requests name are read.
    """

    def __init__(self, store: Store, base_codes: Iterable[float]) -> None:
        self._store, self._base_codes = store, list(base_codes)
        self._lock = asyncio.Lock()
        self._expired: set[int] = set()
        self._time = 0.0
        self._set_codes(self._base_codes)

    def expire_shard(self, shard: int) -> None:
        self._expired.add(shard)

    def track_codes(self, codes: Floats) -> bool:
        """Add `codes` to the table from now on, and return whether any was new."""
        if new_codes := set(codes.ravel().tolist()) - {ABSENT, *self._codes}:
            is_full = len(self._codes) + len(new_codes) > _MAX_TRACKED_CODES
            kept = {*self._base_codes, *codes.ravel().tolist()} if is_full else self._codes
            self._set_codes(sorted({*kept, *new_codes} - {ABSENT}))
        return bool(new_codes)

    async def get_table(
        self, timeout_seconds: float = TIMEOUT_SECONDS, max_age_seconds: float = MAX_AGE_SECONDS
    ) -> Floats:
        """Return the `[conditions, SUMS + width]` sums over all users."""
        if self._expired or self._lock.locked() or time.monotonic() - self._time > max_age_seconds:
            async with self._lock:
                if (now := time.monotonic()) - self._time > max_age_seconds:
                    self._expired, self._time = set(range(len(self._store.shards))), now
                shards, self._expired = self._expired, set()  # first: a concurrent write must count
                try:
                    await self._refresh_shards(list(shards), timeout_seconds)
                except BaseException:
                    self._expired |= shards
                    raise
        return self._table

    def _set_codes(self, codes: list[float]) -> None:
        shard_count, row_size = len(self._store.shards), SUMS - 1 + len(self._store.columns)
        self._codes, self._time = codes, -np.inf
        self._replies: list[list[bytes | None]] = [[] for _ in range(shard_count)]
        self._sums = np.zeros((shard_count, len(codes), row_size))
        self._table: Floats = np.empty((0, 1 + row_size))

    async def _refresh_shards(self, shards: list[int], timeout_seconds: float) -> None:
        codes, sums, previous = self._codes, self._sums, self._replies
        if not shards or not self._store.columns:
            return
        fields = [b"%d" % code for code in codes]
        commands = [("HMGET", self._store.shards[shard].sums, *fields) for shard in shards]
        replies = await self._store.redis.execute_pipeline(commands, timeout_seconds)
        for shard, reply in zip(shards, replies, strict=True):
            if reply != previous[shard]:
                previous[shard], zeros = reply, [0] * sums.shape[2]
                sums[shard] = [orjson.loads(value)[1:] if value else zeros for value in reply]
        self._table = np.column_stack((codes, sums.sum(axis=0)))


async def describe_global_centroids(store: Store) -> dict[str, dict[str, ConditionProfile]]:
    """Return all users' centroids by context and condition, for about 1,000 conditions at most."""
    commands = (("HSCAN", keys.conditions, 0, "COUNT", _MAX_TRACKED_CODES) for keys in store.shards)
    pages = [page for _, page in await store.redis.execute_pipeline(commands)]
    counts = Counter(item for page in pages for item in page.items())
    names = {
        float(code): orjson.loads(name)
        for (code, name), _ in counts.most_common(_MAX_TRACKED_CODES)
    }
    table = await GlobalCentroids(store, names).get_table() if names else np.empty(0)
    return describe_rows(table.tolist(), names, store.columns)
