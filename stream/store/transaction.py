"""Atomic, conditional changes to one shard, through `write.lua`."""

from collections.abc import Mapping, Sequence
from itertools import batched, chain
from typing import Any

import orjson

from daypart.ranking.context import Condition
from daypart.ranking.profiles.head import subtract_rows
from daypart.schemas.epoch import DAY_MS
from daypart.schemas.profile_format import CODE, EMPTY_HEAD, PLAYS, StoredProfile, read_header
from daypart.stream.store.keys import PART_SUFFIXES
from daypart.stream.store.store import Store

_REVISION_BYTES = 8
_MAX_COMMAND_ARGUMENTS = 4_000  # Lua unpacks at most 8,000


class StaleCheckpointError(Exception):
    """A checkpoint is not the one that was read: Redis has lost writes, or another writer came."""


class Transaction:
    """Changes to `shard` that apply only if no replaced profile and no `expected` field changed."""

    def __init__(self, store: Store, shard: int, *, ignores_memory_limit: bool = False) -> None:
        self.store, self.shard, self.keys = store, shard, store.shards[shard]
        self.expected: dict[str, str] = {}  # fields of the state hash; "" means absent
        self.minimums: dict[str, int] = {}  # checkpoints that must have reached an offset
        self.state: dict[str, str] = {}
        self.sums: dict[str, list[float]] = {}  # changes to [profiles, plays, sums…], by code
        self.conditions: dict[str, str] = {}
        self.catalog_version = ""  # the catalogue that the new events were looked up in
        self._ignores_memory_limit = ignores_memory_limit
        self._head_keys: list[bytes] = []
        self._old_heads: list[bytes] = []
        self._new_heads: list[bytes] = []
        self._parts: dict[bytes, bytes] = {}
        self._commands: list[tuple[str, bytes, Sequence[Any]]] = []

    def replace_heads(self, keys: list[bytes], old_heads: list[bytes], heads: list[bytes]) -> None:
        """Replace the heads at `keys`. An empty one is deleted."""
        self._head_keys += keys
        self._old_heads += old_heads
        self._new_heads += heads

    def replace_profile(self, digest: bytes, old: StoredProfile, new: StoredProfile | None) -> None:
        """Replace every part that differs, or with None delete the profile."""
        key, parts = self.keys.profile_prefix + digest, new or (b"",) * len(old)
        self.replace_heads([key], [old.head], [parts[0]])
        for suffix, old_part, part in list(zip(PART_SUFFIXES, old, parts, strict=True))[1:]:
            if part != old_part:
                self._parts[key + suffix] = part

    def delete_keys(self, keys: Sequence[bytes]) -> None:
        self._parts |= dict.fromkeys(keys, b"")

    def schedule_maintenance(
        self, heads: Mapping[bytes, bytes], identity_ms: float, now_ms: int
    ) -> None:
        """Schedule each digest of `heads` for when its identities, or else the profile, expire."""
        idle_ms, arguments = self.store.settings.profile_idle_days * DAY_MS, []
        for digest, head in heads.items():
            written_ms = int(read_header(head)["written_ms"])
            due_ms = written_ms + min(identity_ms + 2 * DAY_MS, idle_ms)
            arguments += [int(due_ms if due_ms > now_ms else written_ms + idle_ms), digest]
        self.add_command("ZADD", self.keys.users, arguments)

    def add_command(self, name: str, key: bytes, arguments: Sequence[Any]) -> None:
        """Run a variadic command on `key`, unless it has no `arguments`."""
        for chunk in batched(arguments, _MAX_COMMAND_ARGUMENTS, strict=False):
            self._commands.append((name, key, chunk))

    def update_global_sums(self, names: Mapping[float, Condition]) -> None:
        """Change the global sums as the replaced heads do. `names` has any new condition."""
        heads = [head or EMPTY_HEAD for head in self._new_heads]
        for change in subtract_rows(self._old_heads, heads, len(self.store.columns)).tolist():
            code = str(int(change[CODE]))
            self.sums[code] = [change[-1], *change[PLAYS:-1]]
            if change[-1] > 0 and change[CODE] in names:
                self.conditions[code] = orjson.dumps(tuple(names[change[CODE]])).decode()

    async def execute(self) -> bool:
        """Apply the changes. Return False, with none applied, if a profile has changed."""
        keys, arguments = self.build_arguments()
        return _check_result(await self.store.redis.run_script("write", keys, *arguments))

    def build_arguments(self) -> tuple[list[bytes], list[Any]]:
        """Return the KEYS and ARGV of `write.lua`."""
        plan = {
            "generation": str(self.store.schema.generation),
            "expected": self.expected,
            "minimums": self.minimums,
            "state": self.state,
            "sums": self.sums,
            "conditions": self.conditions,
            "catalog_version": self.catalog_version,
            "ignores_memory_limit": self._ignores_memory_limit,
            "value_count": len(self._head_keys) + len(self._parts),
            "commands": [(name, len(arguments)) for name, _, arguments in self._commands],
        }
        revisions = b"".join([head[:_REVISION_BYTES] for head in self._old_heads])
        keys = [
            *self.keys.fixed_keys,
            *self._head_keys,
            *self._parts,
            *(key for _, key, _ in self._commands),
        ]
        arguments = chain.from_iterable(arguments for _, _, arguments in self._commands)
        return keys, [
            orjson.dumps(plan),
            revisions,
            *self._new_heads,
            *self._parts.values(),
            *arguments,
        ]


async def execute_transactions(transactions: Sequence[Transaction]) -> None:
    """Apply `transactions`, which replace no profile, in one round trip."""
    if not transactions:
        return
    calls = [transaction.build_arguments() for transaction in transactions]
    for result in await transactions[0].store.redis.run_scripts("write", calls):
        _check_result(result)


def _check_result(result: int) -> bool:
    if result < 0:
        raise StaleCheckpointError
    return bool(result)
