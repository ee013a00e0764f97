"""Bounding the count of HTTP connections, and the bytes that they buffer.

At a limit an existing connection is closed, and never the new one, so probes always get through.
"""

import asyncio
import resource
from collections import OrderedDict
from contextlib import suppress
from operator import attrgetter

from aiohttp import StreamReader, hdrs, web

from daypart.schemas import limits

_READ_BUFFER_BYTES = 64 << 10
_MAX_PIPELINED_REQUEST_BYTES = 512 << 10  # aiohttp stops reading when a body's buffer is full
_HEADER_EXPANSION = 4  # the parser keeps each header as bytes and as text
_OPEN_FILES_PER_CONNECTION = 4  # leaves room for Redis, Kafka and a burst of accepted sockets


class ConnectionLimiter:
    """A protocol factory for `server` that keeps its connections within the limits."""

    def __init__(self, server: web.Server) -> None:
        self._server = server
        self._max_count = _raise_open_file_limit() // _OPEN_FILES_PER_CONNECTION
        self._buffered_bytes = 0
        # Each connection's buffered bytes, the least recently active first.
        self._connections = OrderedDict[_Connection, int]()

    def __call__(self) -> asyncio.Protocol:
        return _Connection(self._server, self)

    def add_connection(self, connection: _Connection) -> None:
        """Track `connection`, and close the least recently active one if there are too many."""
        if len(self._connections) >= self._max_count:
            waiting = (item for item in self._connections if not item.is_being_served)
            self._abort_connection(next(waiting, None) or next(iter(self._connections)))
        self._connections[connection] = 0

    def remove_connection(self, connection: _Connection) -> None:
        self._buffered_bytes -= self._connections.pop(connection, 0)

    def record_buffered_bytes(self, connection: _Connection) -> None:
        """Update the total from `connection`, and close the largest ones while it is too high."""
        if connection not in self._connections:
            return
        self._buffered_bytes += connection.buffered_bytes - self._connections[connection]
        self._connections[connection] = connection.buffered_bytes
        self._connections.move_to_end(connection)
        while self._buffered_bytes > limits.SOCKET_BUFFER_BYTES:
            # Requests that are being served have their own budget, and are about to finish.
            waiting = [item for item in self._connections if not item.is_being_served]
            holders = [item for item in waiting if item.buffered_bytes] or self._connections
            self._abort_connection(max(holders, key=attrgetter("buffered_bytes")))

    def _abort_connection(self, connection: _Connection) -> None:
        self.remove_connection(connection)
        if connection.transport is not None:
            connection.transport.abort()


class _Connection(web.RequestHandler):
    __slots__ = ("_discarded_body", "_limiter", "buffered_bytes")

    def __init__(self, server: web.Server, limiter: ConnectionLimiter) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]
            read_bufsize=_READ_BUFFER_BYTES,
        )
        self._limiter = limiter
        self._discarded_body: StreamReader | None = None
        self.buffered_bytes = 0

    @property
    def is_being_served(self) -> bool:
        """Whether the client is waiting for the worker, and not the reverse."""
        return self._current_request is not None and self._current_request.content.is_eof()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._limiter.add_connection(self)

    def connection_lost(self, exc: BaseException | None) -> None:
        self._limiter.remove_connection(self)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        is_discarded = self._discarded_body is not None and not self._discarded_body.is_eof()
        super().data_received(data)
        if not is_discarded:
            is_head = self._current_request is None and not self._messages
            self.buffered_bytes += len(data) * (_HEADER_EXPANSION if is_head else 1)
            self._limiter.record_buffered_bytes(self)

    async def finish_response(
        self, request: web.BaseRequest, resp: web.StreamResponse, start_time: float | None
    ) -> tuple[web.StreamResponse, bool]:
        has_unread_body = not request.content.is_eof()
        self._discarded_body = request.content if has_unread_body else None
        pipelined_bytes = len(self._messages) * _MAX_PIPELINED_REQUEST_BYTES
        request_bytes = min(self.buffered_bytes, pipelined_bytes)
        self.buffered_bytes = request_bytes + (resp.content_length or 0)
        self._limiter.record_buffered_bytes(self)
        # aiohttp reads and discards an unread body, so that the client gets to read the response.
        # That would decompress it too, without bound.
        must_close = has_unread_body and (
            hdrs.CONTENT_ENCODING in request.headers or resp.status == 408
        )
        if must_close:
            resp.force_close()
        response_bytes = self.buffered_bytes - request_bytes
        result = await super().finish_response(request, resp, start_time)
        self.buffered_bytes -= response_bytes
        self._limiter.record_buffered_bytes(self)
        if must_close:
            self.force_close()
        return result


def _raise_open_file_limit() -> int:
    """Raise the soft limit to what `limits.CONNECTIONS` needs, and return the usable part."""
    required = limits.CONNECTIONS * _OPEN_FILES_PER_CONNECTION
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= required:
        return required
    with suppress(ValueError, OSError):
        target = required if hard == resource.RLIM_INFINITY else min(required, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (target, hard))
        return target
    return soft
