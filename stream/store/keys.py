"""Key names. A shard is one hash tag, so that a script can change all of it atomically."""

from hashlib import sha1

# The suffixes of a profile's keys, in the order of `StoredProfile`.
PART_SUFFIXES = HEAD, BODY, FILTER, IDENTITIES = b"", b":body", b":filter", b":identities"


def hash_user_id(user_id: str) -> bytes:
    """Return the digest that names a user in keys. It is SHA-1, the only hash in Redis's Lua."""
    return sha1(user_id.encode(), usedforsecurity=False).hexdigest()[:32].encode()


def get_shard(digest: bytes, shard_count: int) -> int:
    return int(digest[:4], 16) % shard_count


def get_shard_prefix(prefix: str, shard: int) -> bytes:
    return f"{prefix}:{{{shard}}}:".encode()


class ShardKeys:
    """The keys of one shard of one generation."""

    def __init__(self, prefix: str, shard: int, generation: int) -> None:
        self.shard_prefix = get_shard_prefix(prefix, shard)
        self.generations = self.shard_prefix + b"generations"  # set: those that hold keys here
        base = b"%sg%d:" % (self.shard_prefix, generation)
        self.profile_prefix = base + b"user:"
        self.state = base + b"state"  # hash: checkpoints, holdings, losses, the last completion
        self.revision = base + b"revision"  # counts writes, so that a rollback shows at once
        self.sums = base + b"global"  # hash: [profiles, plays, sums…] by condition code
        self.conditions = base + b"conditions"  # hash: [context, value] by condition code
        self.users = base + b"users"  # sorted set: digests, by when maintenance is due
        self.erasures = base + b"erasures"  # hash: erasure records by digest
        self.tracks = base + b"tracks"  # hash: catalogue entries by track key
        self.refused = base + b"refused"  # set: the invalid messages that a rebuild has read
        self.catalog_version = base + b"catalog"  # the same in every shard, so no key is hot

    @property
    def fixed_keys(self) -> list[bytes]:
        """The first keys of `write.lua`."""
        keys = self.state, self.revision, self.sums, self.conditions, self.users, self.generations
        return [*keys, self.catalog_version]
