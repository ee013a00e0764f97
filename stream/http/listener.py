"""Accepting TCP connections in batches.

uvloop accepts one connection per iteration of the event loop. Under load an iteration includes a
chunk of re-ranking, so a probe would wait one chunk for each connection ahead of it.
"""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress

from daypart.schemas.errors import DaypartError

_BACKLOG = 1_024
_ACCEPT_BATCH_SIZE = 128


@asynccontextmanager
async def accept_connections(
    create_protocol: Callable[[], asyncio.Protocol], address: str
) -> AsyncIterator[int]:
    """Listen on `address`, as host:port, during the block, and yield the bound port."""
    loop = asyncio.get_running_loop()
    tasks: set[asyncio.Task[None]] = set()

    async def attach_protocol(connection: socket.socket) -> None:
        with suppress(OSError):  # the client has already reset the connection
            await loop.connect_accepted_socket(create_protocol, connection)

    def accept_batch(listener: socket.socket) -> None:
        with suppress(OSError):  # usually, the backlog is empty
            for _ in range(_ACCEPT_BATCH_SIZE):
                task = loop.create_task(attach_protocol(listener.accept()[0]))
                tasks.add(task)
                task.add_done_callback(tasks.discard)

    host, _, port = address.rpartition(":")
    try:
        server = await loop.create_server(
            create_protocol, host.strip("[]"), int(port), backlog=_BACKLOG
        )
    except (OSError, OverflowError) as error:
        raise DaypartError(f"can't serve HTTP on {address}: {error}") from None
    with ExitStack() as stack:
        listeners = [stack.enter_context(item.dup()) for item in server.sockets]
        server.close()  # it only resolved the address and bound the sockets
        for listener in listeners:
            listener.setblocking(False)
            loop.add_reader(listener, accept_batch, listener)
            stack.callback(loop.remove_reader, listener)
        yield listeners[0].getsockname()[1]
