"""One client interface for standalone Redis, Redis Sentinel and Redis Cluster."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Sequence
from functools import cache
from hashlib import sha1
from importlib.resources import files
from itertools import chain
from typing import Any, Self

from hiredis import pack_command
from redis import exceptions
from redis.asyncio import Redis

from daypart.schemas.settings import Settings
from daypart.stream.errors import OutageError, ServiceError
from daypart.stream.store.node import REDIS_ERRORS, Node, is_outage
from daypart.stream.store.topology import Topology
from daypart.stream.store.url import RedisUrl

type Command = Sequence[Any]  # a name, then bytes, str, int, float or memoryview arguments

TIMEOUT_SECONDS = 10.0
_SCAN_COUNT = 5_000
_MAX_REDIRECTS = 5
_ASKING = pack_command(("ASKING",))
_SCRIPT_COMMANDS = {"EVAL", "EVAL_RO", "EVALSHA", "EVALSHA_RO", "FCALL", "FCALL_RO"}


@cache
def load_script(name: str) -> tuple[bytes, str]:
    """Return the source and the SHA-1 digest of the Lua script `name`."""
    source = files("daypart.stream.store").joinpath(f"{name}.lua").read_bytes()
    return source, sha1(source, usedforsecurity=False).hexdigest()


class Connection:
    """Connects on first use. Every failure is a `ServiceError` whose message has no password.

    A command that may have run is never sent again. After an outage, the next call reconnects and
    rediscovers the primaries. Replies have redis-py's types.
    """

    def __init__(self, settings: Settings, client: Redis | None = None) -> None:
        url = RedisUrl.parse(settings.redis.get_secret_value(), client)
        self.address = url.address
        self._topology = Topology(url)
        self._reply_parsers: dict[Any, Any] = dict(url.client.response_callbacks)

    async def execute_command(self, *command: Any, timeout_seconds: float = TIMEOUT_SECONDS) -> Any:
        """Run `command` on the primary of its first key, and return the reply."""
        return (await self._execute_commands([command], timeout_seconds))[0]

    async def execute_pipeline(
        self, commands: Iterable[Command], timeout_seconds: float = TIMEOUT_SECONDS
    ) -> list[Any]:
        """Run `commands` in one round trip per node, not atomically, and return the replies."""
        return await self._execute_commands(list(commands), timeout_seconds)

    async def get_values(
        self, keys: Sequence[bytes], timeout_seconds: float = TIMEOUT_SECONDS
    ) -> list[bytes | None]:
        """Return the value of each key, by one MGET or, on a Cluster, one for each hash tag."""
        if not keys:
            return []
        if not self._topology.primaries:
            await self._execute_commands([], timeout_seconds)
        if not self._topology.is_cluster:
            values: list[bytes | None] = (
                await self._execute_commands([("MGET", *keys)], timeout_seconds)
            )[0]
            return values
        groups = defaultdict[bytes, list[bytes]](list)
        for key in keys:
            tag, closing_brace, _ = key.partition(b"{")[2].partition(b"}")
            groups[tag if tag and closing_brace else key].append(key)
        commands = [("MGET", *group) for group in groups.values()]
        replies = await self._execute_commands(commands, timeout_seconds)
        value_by_key = dict(zip(chain(*groups.values()), chain(*replies), strict=True))
        return [value_by_key[key] for key in keys]

    async def run_script(self, name: str, keys: Sequence[bytes], *arguments: Any) -> Any:
        """Run the Lua script `name` by its digest, or by its source if Redis has not cached it."""
        source, digest = load_script(name)
        try:
            return await self.execute_command("EVALSHA", digest, len(keys), *keys, *arguments)
        except _UnknownScriptError:
            return await self.execute_command("EVAL", source, len(keys), *keys, *arguments)

    async def execute_on_primaries(self, *command: Any) -> list[Any]:
        """Run a keyless `command` on every primary, and return the replies."""
        return [
            (await self._execute_commands([command], TIMEOUT_SECONDS, node))[0]
            for node in await self._list_primaries()
        ]

    async def scan_keys(self, pattern: bytes) -> AsyncIterator[list[bytes]]:
        """Yield non-empty lists of the keys that match the glob `pattern`. A key may repeat."""
        for node in await self._list_primaries():
            cursor = None
            while cursor != 0:
                command = ("SCAN", cursor or 0, "MATCH", pattern, "COUNT", _SCAN_COUNT)
                ((cursor, keys),) = await self._execute_commands([command], TIMEOUT_SECONDS, node)
                if keys:
                    yield keys

    async def run_scripts(
        self, name: str, calls: Sequence[tuple[Sequence[bytes], Sequence[Any]]]
    ) -> list[Any]:
        """Run the script `name` for each (keys, arguments) of `calls`, in one round trip.

        If a primary has not cached it, all are run again, so they must be conditional.
        """
        source, digest = load_script(name)
        tails = [(len(keys), *keys, *arguments) for keys, arguments in calls]
        try:
            return await self.execute_pipeline(("EVALSHA", digest, *tail) for tail in tails)
        except _UnknownScriptError:
            return await self.execute_pipeline(("EVAL", source, *tail) for tail in tails)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._topology.close()

    async def _list_primaries(self) -> list[Node]:
        self._topology.is_stale |= self._topology.is_cluster  # a new primary causes no error
        await self._execute_commands([], TIMEOUT_SECONDS)
        return self._topology.primaries

    async def _execute_commands(
        self, commands: Sequence[Command], timeout_seconds: float, node: Node | None = None
    ) -> list[Any]:
        """Run `commands` on `node`, by default on the primaries of their keys."""
        topology = self._topology
        packed = [pack_command((*command[0].split(), *command[1:])) for command in commands]
        try:
            async with asyncio.timeout(timeout_seconds):
                if topology.is_stale:
                    await topology.refresh()
                if not commands:
                    return []
                if node or not topology.is_cluster:
                    replies = await (node or topology.primaries[0]).execute_packed(packed)
                else:
                    owners = [topology.get_owner(_get_first_key(item)) for item in commands]
                    replies = await self._execute_on_cluster(packed, owners)
        except REDIS_ERRORS as error:
            raise self._handle_error(error) from None
        for index, reply in enumerate(replies):
            if isinstance(reply, Exception):
                raise self._handle_error(reply)
            if parse_reply := self._reply_parsers.get(commands[index][0]):
                replies[index] = parse_reply(reply)
        return replies

    async def _execute_on_cluster(self, packed: list[bytes], owners: list[Node]) -> list[Any]:
        """Send each packed command to its owner, and follow MOVED and ASK redirects."""
        replies: list[Any] = [None] * len(packed)
        pending = defaultdict[Node, list[tuple[int | None, bytes]]](list)
        for index, owner in enumerate(owners):
            pending[owner].append((index, packed[index]))
        for _ in range(_MAX_REDIRECTS):
            requests, pending = pending, defaultdict(list)
            calls = [
                node.execute_packed([row[1] for row in rows]) for node, rows in requests.items()
            ]
            results = await asyncio.gather(*calls, return_exceptions=True)
            for (node, rows), result in zip(requests.items(), results, strict=True):
                if isinstance(result, BaseException):
                    raise result
                for (reply_index, command), reply in zip(rows, result, strict=True):
                    if reply_index is None:
                        continue
                    replies[reply_index] = reply
                    if isinstance(reply, exceptions.AskError):
                        target = self._topology.get_node(reply.host or node.host, reply.port)
                        if isinstance(reply, exceptions.MovedError):
                            self._topology.is_stale = True
                        else:
                            pending[target].append((None, _ASKING))
                        pending[target].append((reply_index, command))
            if not pending:
                break
        return replies

    def _handle_error(self, cause: Exception) -> ServiceError:
        """Translate `cause`. After an outage, mark the topology as stale."""
        if isinstance(cause, exceptions.NoScriptError):
            return _UnknownScriptError()
        service = f"Redis at {self.address}"
        if isinstance(cause, exceptions.AuthenticationError):
            return ServiceError(f"{service} rejected the user or password in DAYPART_REDIS")
        if is_outage(cause):
            self._topology.is_stale = True
            return OutageError(f"{service} is unavailable: {str(cause) or 'timed out'}")
        return ServiceError(f"{service}: {cause}")


def _get_first_key(command: Command) -> bytes:
    """Return the argument that is usually the key. A redirect corrects any other case."""
    index = 3 if command[0] in _SCRIPT_COMMANDS else 1
    key = command[index] if index < len(command) else b""
    return key if isinstance(key, bytes) else str(key).encode()


class _UnknownScriptError(ServiceError):
    pass
