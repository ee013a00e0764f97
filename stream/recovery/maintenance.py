"""Background work on profiles: completion from the catalogue, expiry, and dropped generations.

Nothing has a TTL, because `volatile-*` eviction policies would then be free to drop it.
"""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator

from daypart.ranking.profiles.profile import build_tombstone
from daypart.ranking.profiles.update import Compaction
from daypart.schemas.epoch import DAY_MS, get_now_ms
from daypart.schemas.profile_format import NEVER, read_header
from daypart.stream.generation import Generation
from daypart.stream.store.keys import PART_SUFFIXES, ShardKeys
from daypart.stream.store.layout import LayoutStore
from daypart.stream.store.store import Store
from daypart.stream.store.transaction import StaleCheckpointError, Transaction

_PAGE_SIZE = 100
_DELETION_GRACE_MS = 10_000  # every worker has left a replaced generation by then
_SWEEP_TIMEOUT_MS = 10_000  # after which another process takes over a shard's sweep
_SWEEP_IDLE_RATIO = 4  # a worker sweeps for at most a fifth of its time


async def complete_profiles(generation: Generation, *, in_background: bool) -> int:
    """Add the catalogue's new tracks to the events that wait for them in the histories.

    Return how many older plays lack features. In the background it skips the shards that are
    complete or being swept, and so counts only the others.
    """
    store, featureless_count = generation.store, 0
    version = await generation.catalog.read_version()
    for shard, state in enumerate(await store.read_states()):
        mark = state.get("completed", "")
        is_running = (
            mark.startswith("running") and get_now_ms() - int(mark.split()[1]) < _SWEEP_TIMEOUT_MS
        )
        if in_background and (is_running or mark == version.decode()):
            continue
        while True:
            try:
                shard_count, start_time = 0, time.monotonic()
                async for count in _sweep_shard(generation, shard, version):
                    shard_count += count
                    await asyncio.sleep(
                        in_background * _SWEEP_IDLE_RATIO * (time.monotonic() - start_time)
                    )
                    start_time = time.monotonic()
                featureless_count += shard_count
                break
            except StaleCheckpointError:
                if in_background:
                    break
    return featureless_count


async def _sweep_shard(generation: Generation, shard: int, version: bytes) -> AsyncIterator[int]:
    """Yield each page's count of featureless plays. The mark changes with each write."""
    store, mark = generation.store, None

    async def execute_with_mark(transaction: Transaction, new_mark: str = "") -> bool:
        nonlocal mark
        transaction.expected |= {} if mark is None else {"completed": mark}
        transaction.state["completed"] = (
            new_mark or f"running {get_now_ms()} {secrets.token_hex(4)}"
        )
        if is_applied := await transaction.execute():
            mark = transaction.state["completed"]
        return is_applied

    await execute_with_mark(Transaction(store, shard))
    async for page in store.scan_users(shard):
        while True:
            heads = dict(zip(page, await store.read_heads(page), strict=True))
            digests = [
                digest for digest, head in heads.items() if read_header(head)["incomplete_count"]
            ]
            profiles, transaction = await store.read_profiles(digests), Transaction(store, shard)
            compaction = Compaction(dict(enumerate(profiles)), len(store.columns))
            compacted = await generation.compact_profiles(
                compaction, version, get_now_ms(), recheck=True
            )
            for i in compaction.completed:
                transaction.replace_profile(digests[i], profiles[i], compacted[i])
                heads[digests[i]] = compacted[i].head
            transaction.update_global_sums({})
            if await execute_with_mark(transaction):
                break
        generation.global_centroids.expire_shard(shard)
        yield sum(int(read_header(head)["featureless_count"]) for head in heads.values())
    await execute_with_mark(Transaction(store, shard), version.decode())


async def expire_profiles(generation: Generation) -> None:
    """Delete idle profiles, and drop the identities of events that Kafka no longer holds."""
    store, shards = generation.store, list(range(len(generation.store.shards)))
    while shards:
        pages = await store.redis.execute_pipeline(
            ("ZRANGEBYSCORE", store.shards[n].users, "-inf", get_now_ms(), "LIMIT", 0, _PAGE_SIZE)
            for n in shards
        )
        due = {shard: page for shard, page in zip(shards, pages, strict=True) if page}
        if due:
            await generation.refresh_policy()
        for shard, digests in due.items():
            await _expire_page(generation, shard, digests)
        shards = list(due)


async def _expire_page(generation: Generation, shard: int, digests: list[bytes]) -> None:
    store, now_ms = generation.store, get_now_ms()
    transaction = Transaction(store, shard, ignores_memory_limit=True)
    profiles, active, idle = await store.read_profiles(digests), {}, []
    for i, (digest, profile) in enumerate(zip(digests, profiles, strict=True)):
        header = read_header(profile.head)
        if now_ms - header["written_ms"] < store.settings.profile_idle_days * DAY_MS:
            active[i] = profile
        else:
            idle.append(digest)
            tombstone = (
                build_tombstone(header["erased_ms"], []) if header["erased_ms"] > NEVER else None
            )
            transaction.replace_profile(digest, profile, tombstone)
    compaction, version = (
        Compaction(active, len(store.columns)),
        await generation.catalog.read_version(),
    )
    compacted = await generation.compact_profiles(compaction, version, now_ms)
    for i, profile in compacted.items():
        transaction.replace_profile(digests[i], profiles[i], profile)
    heads = {digests[i]: profile.head for i, profile in compacted.items()}
    transaction.schedule_maintenance(heads, generation.policy.identity_ms, now_ms)
    transaction.add_command("ZREM", transaction.keys.users, idle)
    transaction.update_global_sums({})
    await transaction.execute()  # after a conflict, the page is still due


async def delete_unused_generations(store: Store, grace_ms: int = _DELETION_GRACE_MS) -> None:
    """Delete the generations that are neither live nor being rebuilt, `grace_ms` after a switch."""
    layouts, prefix = LayoutStore(store.redis, store.settings), store.settings.prefix
    previous = getattr(store.schema, "previous", None)
    shard_count = max(len(store.shards), previous.shards if previous else 0)
    commands = (("SMEMBERS", ShardKeys(prefix, n, 0).generations) for n in range(shard_count))
    members = await store.redis.execute_pipeline(commands)
    # In this order: a generation gets its lease before its keys, and is live before the lease ends.
    lease, layout = await layouts.read_lease(), await layouts.read_layout()
    if layout is None or get_now_ms() - layout.revision < grace_ms:
        return
    in_use = {layout.generation, lease and lease.generation}
    for shard, generations in enumerate(members):
        for number in set(map(int, generations)) - in_use:
            await _delete_shard(store, ShardKeys(prefix, shard, number), number)


async def _delete_shard(store: Store, keys: ShardKeys, generation: int) -> None:
    redis = store.redis
    await redis.execute_command("UNLINK", keys.state, keys.revision)  # which stops every writer
    while digests := await redis.execute_command("ZRANGE", keys.users, 0, 499):
        await redis.execute_command("UNLINK", *_list_profile_keys(keys, digests))
        await redis.execute_command("ZREM", keys.users, *digests)
    erased = await redis.execute_command("HKEYS", keys.erasures)
    others = keys.sums, keys.conditions, keys.erasures, keys.tracks, keys.catalog_version
    await redis.execute_command("UNLINK", *_list_profile_keys(keys, erased), *others, keys.refused)
    await redis.execute_command("SREM", keys.generations, generation)
    if await redis.execute_command("EXISTS", keys.revision):  # a late writer: delete it again
        await redis.execute_command("SADD", keys.generations, generation)


def _list_profile_keys(keys: ShardKeys, digests: list[bytes]) -> list[bytes]:
    return [keys.profile_prefix + digest + suffix for digest in digests for suffix in PART_SUFFIXES]
