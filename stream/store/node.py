"""Pipelined round trips to one Redis server.

redis-py's connections do the handshake, TLS and parsing. Its client and pool are bypassed, because
their locks, retry wrappers and telemetry cost more than the round trip itself.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

from redis import exceptions
from redis.asyncio.connection import AbstractConnection

REDIS_ERRORS = (exceptions.RedisError, OSError)
_OUTAGE_ERRORS = (
    OSError,
    exceptions.AskError,  # also MOVED: the redirects did not converge
    exceptions.ConnectionError,
    exceptions.InvalidResponse,
    exceptions.TimeoutError,
)
# Redis 6 reports the error of a command in a script as "ERR ... -CODE ...".
_OUTAGE_REPLY = re.compile(
    r"(^| -)(BUSY|CLUSTERDOWN|LOADING|MASTERDOWN|MISCONF|NOREPLICAS|OOM|READONLY|TRYAGAIN)\b"
    r"|while the cluster is down"
)
_MAX_IDLE_CONNECTIONS = 64


def is_outage(error: Exception) -> bool:
    """Return whether `error` reports the server's state, and not a fault in the command."""
    if isinstance(error, _OUTAGE_ERRORS):
        return True
    return bool(_OUTAGE_REPLY.search(f"{getattr(error, 'status_code', '') or ''} {error}".strip()))


class Node:
    """One server address and its idle connections."""

    def __init__(self, create_connection: Callable[[], AbstractConnection], host: str) -> None:
        self.host = host
        self._create_connection = create_connection
        self._idle_connections: list[AbstractConnection] = []

    async def execute_packed(self, commands: Sequence[bytes]) -> list[Any]:
        """Send the RESP-encoded `commands`, and return the raw replies. Error replies are values.

        A failure or an outage closes every connection, since the address may now lead to another
        server while open sockets still lead to the previous one.
        """
        idle_connections = self._idle_connections
        connection = idle_connections.pop() if idle_connections else self._create_connection()
        replies: list[Any] = []
        has_outage = False
        try:
            try:
                if connection.is_connected and await connection.can_read():
                    await connection.disconnect(nowait=True)
            except REDIS_ERRORS:  # the server closed the idle connection
                await connection.disconnect(nowait=True)
            await connection.send_packed_command(commands, check_health=False)
            for _ in commands:
                try:
                    replies.append(await connection.read_response())
                except exceptions.ResponseError as error:
                    # The traceback would keep `commands` alive in a reference cycle.
                    replies.append(error.with_traceback(None))
                    has_outage |= is_outage(error) and not isinstance(error, exceptions.AskError)
        except BaseException:
            has_outage = True
            raise
        finally:
            if has_outage:
                await self.close_connections()
            is_current = idle_connections is self._idle_connections
            if is_current and len(idle_connections) < _MAX_IDLE_CONNECTIONS:
                idle_connections.append(connection)
            else:
                await connection.disconnect(nowait=True)
        return replies

    async def close_connections(self) -> None:
        """Close the idle connections now, and those in use when their replies have arrived."""
        connections, self._idle_connections = self._idle_connections, []
        for connection in connections:
            await connection.disconnect(nowait=True)
