"""Migrating a Redis of format 1 in place. Each step is atomic, so a killed migration resumes."""

import logging
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from itertools import batched

import orjson

from daypart.ranking.profiles.format_1 import convert_profile
from daypart.ranking.spec import ProfileSpec
from daypart.schemas.epoch import DAY_MS, get_now_ms
from daypart.schemas.profile_format import EMPTY_HEAD, EMPTY_PROFILE, NEVER, read_header
from daypart.stream.kafka.protocols import Broker, Topic
from daypart.stream.recovery.erasures import Erasure
from daypart.stream.recovery.watermarks import Watermarks, parse_holdings, record_origin
from daypart.stream.store.checkpoints import Checkpoints, Position
from daypart.stream.store.store import Store
from daypart.stream.store.transaction import Transaction
from daypart.stream.weights import WeightsRegistry

log = logging.getLogger(__name__)
GENERATION = 1
_PAGE_SIZE = 64


async def migrate_format_1(store: Store, broker: Broker) -> AsyncIterator[None]:
    """Move whatever format 1 has left in Redis into `store`, yielding after each page."""
    await _migrate_weights(store, broker)
    state_keys = [keys.shard_prefix + b"state" for keys in store.shards]
    exists = await store.redis.execute_pipeline(("EXISTS", key) for key in state_keys)
    shards = [shard for shard, count in enumerate(exists) if count]
    if not shards or store.schema.generation != GENERATION:
        return
    log.warning("migrating the profiles in %d shards from format 1", len(shards))
    # A worker of the earlier release writes only while the status is its own.
    await store.redis.execute_pipeline(
        ("HSET", state_keys[n], "status", "migrated") for n in shards
    )
    await _migrate_shard_state(store, broker, shards)
    spec, prefix = ProfileSpec(store.settings), store.settings.prefix.encode()
    async for keys in store.redis.scan_keys(prefix + b":{*}:user:*"):
        by_shard = defaultdict(list)
        for digest in {key.rpartition(b":")[2] for key in keys}:
            by_shard[store.get_shard(digest)].append(digest)
        for shard, digests in by_shard.items():
            for page in batched(digests, _PAGE_SIZE, strict=False):
                while not await _migrate_profiles(Transaction(store, shard), spec, list(page)):
                    pass
                yield
    await _record_unreplayable_events(store, broker)
    keys = [b"%s:values:%s" % (prefix, context.encode()) for context in store.schema.contexts]
    keys += [
        store.shards[n].shard_prefix + name
        for name in (b"catalog", b"global", b"state")
        for n in shards
    ]
    await store.redis.execute_pipeline(("UNLINK", key) for key in keys)
    log.warning("the migration is complete")


async def _migrate_weights(store: Store, broker: Broker) -> None:
    key, registry = f"{store.settings.prefix}:weights".encode(), WeightsRegistry(broker)
    if not (versions := await store.redis.execute_command("LRANGE", key, 0, -1)):
        return
    blob_keys = [key + b":" + version for version in versions]
    if not await registry.read_stack():
        entries = []
        for version, blob_key in zip(versions, blob_keys, strict=True):
            if blob := await store.redis.execute_command("GET", blob_key, timeout_seconds=120):
                entries.append(await registry.upload_weights(version.decode(), blob))
        if entries:
            await registry.write_stack(entries)
    await store.redis.execute_pipeline(("UNLINK", name) for name in (key, *blob_keys))


async def _migrate_shard_state(store: Store, broker: Broker, shards: list[int]) -> None:
    """Copy the global sums, and turn the last applied offsets into checkpoints."""
    topic_id, starts, _ = await broker.describe_log(Topic.EVENTS)
    commits = await broker.get_commits(Topic.EVENTS, store.settings.get_group_name("profiles"))
    replies = await store.redis.execute_pipeline(
        ("HGETALL", store.shards[n].shard_prefix + name)
        for n in shards
        for name in (b"state", b"global")
    )
    offsets = [
        {
            p: int(state.get(f"offsets:{topic_id}:{p}".encode(), b"-1").split()[-1]) + 1
            for p in starts
        }
        for state in replies[::2]
    ]
    floors = {}
    for p, start in starts.items():
        # A shard's offset moved only with its own events. A commit that some shard reached is
        # true of all, and one that none reached may be later than this backup of Redis.
        latest, commit = max(shard_offsets[p] for shard_offsets in offsets), commits.get(p)
        is_reached = commit is not None and commit.topic_id == topic_id and commit.offset <= latest
        floors[p] = (
            commit.offset if commit and is_reached else min(start, latest) if latest else start
        )
    checkpoints, states = (
        Checkpoints(store, Topic.EVENTS, topic_id, starts),
        await store.read_states(),
    )
    transactions = []
    for shard, shard_offsets, sums in zip(shards, offsets, replies[1::2], strict=True):
        if "migrated" not in states[shard]:
            transactions.append(transaction := Transaction(store, shard))
            transaction.expected["migrated"], transaction.state["migrated"] = "", "1"
            positions = {p: Position(max(offset, floors[p])) for p, offset in shard_offsets.items()}
            checkpoints.stage_positions(transaction, positions)
            for field, value in sums.items():
                code, *name = orjson.loads(field)
                transaction.sums[str(code)] = [0, *orjson.loads(value)]
                transaction.conditions |= {str(code): orjson.dumps(name).decode()} if name else {}
    await checkpoints.execute_staged(transactions)


async def _record_unreplayable_events(store: Store, broker: Broker) -> None:
    """Record the events that came from an archive or a deleted topic: those beyond the offsets."""
    states, offsets = await store.read_states(), Counter[str]()
    for state in states:
        offsets |= parse_holdings(state)
    log_prefix = f"log:{store.settings.get_topic_name(Topic.EVENTS)}:"
    offset_count = sum(n for origin, n in offsets.items() if origin.startswith(log_prefix))
    event_count = sum(int(state.get("migrated_events", 0)) for state in states)
    await record_origin(store, "migration:1", event_count - offset_count)
    watermarks = Watermarks(broker, store.settings)  # a command may migrate before any worker runs
    watermarks.observe_states(await store.read_states())
    await watermarks.sync_topic()


async def _migrate_profiles(
    transaction: Transaction, spec: ProfileSpec, digests: list[bytes]
) -> bool:
    store, now_ms = transaction.store, get_now_ms()
    keys = [transaction.keys.shard_prefix + b"user:" + digest for digest in digests]
    replies = await store.redis.execute_pipeline(
        (name, key) for key in keys for name in ("GET", "PTTL")
    )
    idle_ms, heads, erasures = int(store.settings.profile_idle_days * DAY_MS), {}, []
    rows = zip(digests, await store.read_heads(digests), replies[::2], replies[1::2], strict=True)
    for digest, head, data, ttl_ms in rows:
        if data and head == EMPTY_HEAD:
            written_ms = now_ms - max(idle_ms - ttl_ms, 0) if ttl_ms >= 0 else now_ms
            profile = convert_profile(spec, data, written_ms, now_ms)
            transaction.replace_profile(digest, EMPTY_PROFILE, profile)
            heads[digest] = profile.head
            if (erased_ms := int(read_header(profile.head)["erased_ms"])) > NEVER:
                erasures += [digest, Erasure(cutoff_ms=erased_ms).model_dump_json()]
    transaction.update_global_sums({})
    # The plays are in the copied sums already, so only the profile counts change.
    transaction.sums = {code: change[:1] for code, change in transaction.sums.items()}
    transaction.schedule_maintenance(heads, store.settings.retention_days * DAY_MS, now_ms)
    transaction.add_command("HSET", transaction.keys.erasures, erasures)
    event_count = sum(int(read_header(head)["event_count"]) for head in heads.values())
    transaction.add_command("HINCRBY", transaction.keys.state, ["migrated_events", event_count])
    transaction.delete_keys(keys)
    return await transaction.execute()
