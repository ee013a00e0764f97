"""One generation of profiles in Redis: its connection, settings and keys."""

import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from itertools import batched

from daypart.schemas.profile_format import EMPTY_HEAD, StoredProfile
from daypart.schemas.settings import Settings
from daypart.stream.errors import OutageError, ServiceError
from daypart.stream.store.connection import Connection, load_script
from daypart.stream.store.keys import PART_SUFFIXES, ShardKeys, get_shard
from daypart.stream.store.layout import Layout, LayoutStore, StoreSchema

log = logging.getLogger(__name__)
_PAGE_SIZE = 200


class Store:
    """`settings` are the deployment's, with the values that `schema` fixes."""

    def __init__(self, redis: Connection, settings: Settings, schema: StoreSchema) -> None:
        self.redis, self.schema, self.settings = redis, schema, schema.apply_to(settings)
        self.columns = self.settings.feature_columns
        self.shards = [
            ShardKeys(settings.prefix, n, schema.generation) for n in range(schema.shards)
        ]

    @classmethod
    @asynccontextmanager
    async def open_stored(cls, settings: Settings) -> AsyncIterator[Store]:
        """Connect for reading, with whatever layout Redis holds."""
        async with Connection(settings) as redis:
            layout = await LayoutStore(redis, settings).read_layout()
            yield cls(
                redis, settings, layout or Layout.from_schema(StoreSchema.from_settings(settings))
            )

    def get_shard(self, digest: bytes) -> int:
        return get_shard(digest, len(self.shards))

    def get_head_key(self, digest: bytes) -> bytes:
        return self.shards[self.get_shard(digest)].profile_prefix + digest

    async def read_heads(self, digests: Sequence[bytes]) -> list[bytes]:
        values = await self.redis.get_values(list(map(self.get_head_key, digests)))
        return [value or EMPTY_HEAD for value in values]

    async def read_profiles(self, digests: Sequence[bytes]) -> list[StoredProfile]:
        """Read every part of the profiles of `digests`."""
        keys = [key + suffix for key in map(self.get_head_key, digests) for suffix in PART_SUFFIXES]
        return [
            StoredProfile(head or EMPTY_HEAD, *(part or b"" for part in parts))
            for head, *parts in batched(await self.redis.get_values(keys), 4, strict=True)
        ]

    async def scan_users(self, shard: int) -> AsyncIterator[list[bytes]]:
        """Yield pages of the digests in `shard`. A digest may repeat."""
        cursor, key = None, self.shards[shard].users
        while cursor != 0:
            cursor, members = await self.redis.execute_command(
                "ZSCAN", key, cursor or 0, "COUNT", _PAGE_SIZE
            )
            if members:
                yield [digest for digest, _ in members]

    async def read_states(self) -> list[dict[str, str]]:
        """Return the `state` hash of each shard."""
        states = await self.redis.execute_pipeline(("HGETALL", keys.state) for keys in self.shards)
        return [
            {field.decode(): value.decode() for field, value in state.items()} for state in states
        ]


async def install_profile_function(redis: Connection) -> None:
    """Load the function that shows profiles in redis-cli. Daypart itself doesn't need it."""
    try:
        await redis.execute_on_primaries("FUNCTION", "LOAD", "REPLACE", load_script("show")[0])
    except OutageError:
        raise
    except ServiceError as error:
        log.info("profiles can't be shown in redis-cli: %s", error)


async def find_unsafe_policy(redis: Connection) -> str | None:
    """Return a primary's eviction policy if it may evict keys that have no TTL."""
    try:
        nodes = await redis.execute_on_primaries("INFO", "memory")
    except OutageError:
        raise
    except ServiceError:  # an ACL may forbid INFO
        return None
    policies = (str(node.get("maxmemory_policy", "")) for node in nodes)
    return next((policy for policy in policies if policy.startswith("allkeys")), None)
