"""Comparing each user's number of events in two generations, while both are being written."""

from collections.abc import Awaitable, Callable

from daypart.schemas.profile_format import read_header
from daypart.stream.store.store import Store


async def list_surpluses(
    store: Store, other: Store, catch_up: Callable[[], Awaitable[None]], max_users: float
) -> list[int] | None:
    """Return the extra events of each user who has more in `store` than in `other`.

    `store` may only have been ahead, so those users are compared again after `catch_up`.
    Return None if there are more than `max_users` of them.
    """
    counts: dict[bytes, int] = {}
    for shard in range(len(store.shards)):
        async for digests in store.scan_users(shard):
            rows = await _read_event_counts(store, other, digests)
            counts |= {digest: count for digest, count, other_count in rows if count > other_count}
            if len(counts) > max_users:
                return None
    await catch_up()
    return [
        surplus
        for digest, count, other_count in await _read_event_counts(store, other, list(counts))
        if (surplus := min(count, counts[digest]) - other_count) > 0
    ]


async def _read_event_counts(
    store: Store, other: Store, digests: list[bytes]
) -> list[tuple[bytes, int, int]]:
    counts, other_counts = [
        [int(read_header(head)["event_count"]) for head in await source.read_heads(digests)]
        for source in (store, other)
    ]
    return list(zip(digests, counts, other_counts, strict=True))
