"""Reading a live profile. It imports little, so that `daypart profile` starts fast."""

from collections.abc import Sequence

import orjson

from daypart.schemas.epoch import get_now_ms
from daypart.schemas.messages import Profile
from daypart.schemas.profile_format import CODE, PLAYS, describe_profile, read_rows
from daypart.schemas.settings import Settings
from daypart.stream.store.keys import hash_user_id
from daypart.stream.store.store import Store


async def read_profile(settings: Settings, user_id: str) -> Profile | None:
    """Connect and read a user's profile with the stored schema. Return None if there is none."""
    async with Store.open_stored(settings) as store:
        return await find_profile(store, user_id) or await _find_format_1_profile(store, user_id)


async def find_profile(store: Store, user_id: str) -> Profile | None:
    """Return the profile of `user_id`, or None if there is none."""
    heads = await store.read_heads([hash_user_id(user_id)])
    return (await describe_heads(store, [user_id], heads))[0]


async def describe_heads(
    store: Store, user_ids: Sequence[str], heads: Sequence[bytes]
) -> list[Profile | None]:
    """Read the names of the conditions in `heads`, and return the profile of each of `user_ids`."""
    keys_by_code = {
        int(code): store.shards[store.get_shard(hash_user_id(user_id))].conditions
        for user_id, head in zip(user_ids, heads, strict=True)
        for code, plays in read_rows(head, len(store.columns))[:, [CODE, PLAYS]].tolist()
        if plays
    }
    values = await store.redis.execute_pipeline(
        ("HGET", key, code) for code, key in keys_by_code.items()
    )
    names = {
        float(code): orjson.loads(value)
        for code, value in zip(keys_by_code, values, strict=True)
        if value
    }
    return [
        describe_profile(user_id, head, names, store.columns)
        for user_id, head in zip(user_ids, heads, strict=True)
    ]


async def _find_format_1_profile(store: Store, user_id: str) -> Profile | None:
    """Read a profile that no worker has migrated yet, without changing it."""
    digest = hash_user_id(user_id)
    prefix = store.shards[store.get_shard(digest)].shard_prefix
    data, fields = await store.redis.execute_pipeline(
        [("GET", prefix + b"user:" + digest), ("HKEYS", prefix + b"global")]
    )
    if not data:
        return None
    from daypart.ranking.profiles.format_1 import convert_profile
    from daypart.ranking.spec import ProfileSpec

    head = convert_profile(ProfileSpec(store.settings), data, 0, get_now_ms()).head
    names = {code: name for code, *name in map(orjson.loads, fields)}
    return describe_profile(user_id, head, names, store.columns)
