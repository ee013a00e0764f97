"""Erasing a user, so that no backlog, redelivery, restore or rebuild brings the profile back."""

import asyncio
from contextlib import suppress

from daypart.ranking.profiles.profile import list_future_identities
from daypart.schemas.epoch import get_now_ms
from daypart.schemas.settings import Settings
from daypart.stream.admin.connect import open_generation
from daypart.stream.errors import OutageError, ServiceError
from daypart.stream.generation import Generation
from daypart.stream.kafka.protocols import Topic
from daypart.stream.recovery.erasures import MAX_IDENTITIES, Erasure, stage_erasures
from daypart.stream.recovery.maintenance import delete_unused_generations
from daypart.stream.store.keys import hash_user_id
from daypart.stream.store.transaction import Transaction


async def erase_user(generation: Generation, user_id: str) -> None:
    """Record the erasure in Kafka, and then apply it without waiting for a follower."""
    store, digest, identities = generation.store, hash_user_id(user_id), []
    with suppress(ServiceError, TimeoutError):  # without Redis, the erasure is still recorded
        async with asyncio.timeout(2):
            (profile,) = await store.read_profiles([digest])
        identities = list_future_identities(profile, len(store.columns), get_now_ms())
    erasure = Erasure(cutoff_ms=get_now_ms(), identities=identities[-MAX_IDENTITIES:])
    await generation.broker.send_messages(
        Topic.ERASURES, [(digest, erasure.model_dump_json().encode())]
    )
    if not store.schema.generation:
        raise OutageError("the erasure is recorded, but Redis has not responded yet")
    while True:
        transaction = Transaction(store, store.get_shard(digest), ignores_memory_limit=True)
        await stage_erasures(transaction, {digest: erasure})
        if await transaction.execute():
            return generation.global_centroids.expire_shard(transaction.shard)


async def connect_and_erase(settings: Settings, user_id: str) -> None:
    """Erase a user from the deployment that `settings` names."""
    async with open_generation(settings) as generation:
        await erase_user(generation, user_id)
        await delete_unused_generations(generation.store)  # no worker may be running to do it
