"""Discovering which Redis server holds each key: standalone, behind Sentinel, or in a Cluster."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from hiredis import pack_command
from redis import exceptions
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from daypart.stream.store.node import REDIS_ERRORS, Node
from daypart.stream.store.url import Address, RedisUrl

_DISCOVERY_TIMEOUT_SECONDS = 4
_STAGGER_SECONDS = 0.03  # the delay before the next server is queried too


class Topology:
    """The primaries. After a failure the caller sets `is_stale`, and then awaits `refresh`."""

    def __init__(self, url: RedisUrl) -> None:
        self._url = url
        self.is_stale = True
        self.primaries: list[Node] = []
        self._slot_owners: list[Node | None] = []  # empty unless Redis is a Cluster
        self._nodes: dict[Address, Node] = {}
        self._discovery: asyncio.Task[Exception | None] | None = None
        credentials = {"username": url.sentinel_username, "password": url.sentinel_password}
        # The configured addresses are never forgotten, and are resolved for each connection.
        self._seeds = [
            self._create_node(host=host, port=port, db=0, **credentials)
            for host, port in url.sentinels
        ] or [self._create_node()]

    @property
    def is_cluster(self) -> bool:
        return bool(self._slot_owners)

    def get_owner(self, key: bytes) -> Node:
        """Return the Cluster primary of `key`, or any primary if its slot is unassigned."""
        return self._slot_owners[key_slot(key)] or self.primaries[0]

    def get_node(self, host: str, port: int) -> Node:
        """Return the node at an address that Redis or Sentinel reported."""
        if (host, port) not in self._nodes:
            self._nodes[host, port] = self._create_node(host=host, port=port)
        return self._nodes[host, port]

    async def refresh(self) -> None:
        """Wait for a discovery. Callers share it, and their timeouts do not cancel it."""
        if self._discovery is None or self._discovery.done():
            self._discovery = asyncio.create_task(self._discover_primaries())
        if error := await asyncio.shield(self._discovery):
            raise error

    async def close(self) -> None:
        """Stop the discovery, and close all connections."""
        if self._discovery:
            self._discovery.cancel()
        for node in (*self._seeds, *self._nodes.values()):
            await node.close_connections()

    async def _discover_primaries(self) -> Exception | None:
        try:
            async with asyncio.timeout(_DISCOVERY_TIMEOUT_SECONDS):
                if self._url.sentinels:
                    address = await _query_any(self._seeds, self._query_sentinel)
                    self.primaries = [self.get_node(*address)]
                    await self._retain_nodes({address})
                elif self.is_cluster or await self._query_cluster_mode():
                    await self._discover_slots()
                else:
                    self.primaries = self._seeds
        except REDIS_ERRORS as error:
            return error
        self.is_stale = False
        return None

    async def _query_cluster_mode(self) -> bool:
        # HELLO needs no permission, unlike INFO and CLUSTER.
        protocol = self._url.client.connection_pool.connection_kwargs.get("protocol") or 3
        return b"cluster" in await _query_node(self._seeds[0], "HELLO", protocol)

    async def _query_sentinel(self, node: Node) -> Address:
        service = self._url.service
        address = await _query_node(node, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", service)
        if not address:
            raise exceptions.ResponseError(f"Sentinel monitors no service named {service!r}")
        return address[0].decode(), int(address[1])

    async def _discover_slots(self) -> None:
        ranges = await _query_any([*self._seeds, *self._nodes.values()], _query_slots)
        owners: list[Node | None] = [None] * REDIS_CLUSTER_HASH_SLOTS
        for first_slot, last_slot, addresses in ranges:
            primary, *_ = [self.get_node(*address) for address in addresses]
            owners[first_slot : last_slot + 1] = [primary] * (last_slot + 1 - first_slot)
        self._slot_owners = owners
        self.primaries = [self._nodes[item] for item in sorted({row[2][0] for row in ranges})]
        await self._retain_nodes({address for *_, addresses in ranges for address in addresses})

    async def _retain_nodes(self, addresses: set[Address]) -> None:
        for address in self._nodes.keys() - addresses:
            await self._nodes.pop(address).close_connections()

    def _create_node(self, **overrides: Any) -> Node:
        pool = self._url.client.connection_pool
        options = pool.connection_kwargs | overrides
        return Node(partial(pool.connection_class, **options), options.get("host", ""))


async def _query_node(node: Node, *command: Any) -> Any:
    (reply,) = await node.execute_packed([pack_command(command)])
    if isinstance(reply, Exception):
        raise reply
    return reply


async def _query_slots(node: Node) -> list[tuple[int, int, list[Address]]]:
    """Return each slot range with its addresses, the primary's first."""
    ranges = await _query_node(node, "CLUSTER", "SLOTS")
    if not ranges:
        raise exceptions.ConnectionError("the cluster has no assigned slots")
    return [
        # An empty host means the host of the node that replied.
        (first, last, [(host.decode() if host else node.host, port) for host, port, *_ in servers])
        for first, last, *servers in ranges
    ]


async def _query_any[T](nodes: Sequence[Node], query: Callable[[Node], Awaitable[T]]) -> T:
    """Return the first successful `query`, or raise the last error.

    The order is random, so that a node with an outdated view is not believed every time.
    """

    async def query_after_delay(index: int, node: Node) -> T | Exception:
        await asyncio.sleep(index * _STAGGER_SECONDS)
        try:
            return await query(node)
        except REDIS_ERRORS as error:
            return error

    shuffled = enumerate(random.sample(nodes, len(nodes)))
    tasks = [asyncio.create_task(query_after_delay(*item)) for item in shuffled]
    try:
        errors = []
        for task in asyncio.as_completed(tasks):
            if not isinstance(result := await task, Exception):
                return result
            errors.append(result)
        raise errors[-1]
    finally:
        for pending_task in tasks:
            pending_task.cancel()
