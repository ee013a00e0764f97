"""An HTTP load generator that sends pre-encoded requests on plain sockets.

It shares two cores with what it measures, and `select` keeps time to the microsecond, where an
event loop's timers would add up to a millisecond to every latency.
"""

import re
import select
import socket
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import cycle
from time import perf_counter

import numpy as np

from benchmarks.results import require

CONNECTION_COUNT = 32
_CONTENT_LENGTH = re.compile(rb"(?i)\r\ncontent-length: (\d+)")


def encode_request(address: str, method: str, path: str, body: str = "") -> bytes:
    return (
        f"{method} {path} HTTP/1.1\r\nHost: {address}\r\nContent-Type: application/json\r\n"
        f"Content-Length: {len(body)}\r\n\r\n{body}"
    ).encode()


def _receive_response(connection: socket.socket, expected: bytes) -> None:
    # The server writes a response in one call, so the remaining bytes do not block.
    response = connection.recv(1 << 17)
    require(response.startswith(b"HTTP/1.1 20"), f"unexpected status: {response[:500]!r}")
    size = response.index(b"\r\n\r\n") + 4 + int(_CONTENT_LENGTH.search(response)[1])
    while len(response) < size:
        chunk = connection.recv(size - len(response))
        require(chunk, "the server closed the connection")
        response += chunk
    require(expected in response, f"{expected!r} is not in {response[:500]!r}")


def generate_load(
    address: str,
    requests: Sequence[bytes],
    expected: bytes,
    seconds: float,
    rate: float | None,
    connection_count: int = CONNECTION_COUNT,
) -> tuple[float, np.ndarray]:
    """Send `requests` for `seconds`. Return the throughput, and each latency in milliseconds.

    With a `rate` the loop is open: requests are due at even intervals, and latency counts from the
    due time. Without one it is closed. Each response must contain `expected`.
    """
    host, port = address.split(":")
    request_cycle = cycle(requests)
    due_times: dict[socket.socket, float] = {}
    latencies = []
    with ExitStack() as stack:
        connect = socket.create_connection
        idle = [
            stack.enter_context(connect((host, int(port)), 30)) for _ in range(connection_count)
        ]
        start = due = perf_counter()
        end = start + seconds
        while due < end or due_times:
            while idle and due < end and due <= perf_counter():
                connection = idle.pop()
                due_times[connection] = due if rate else perf_counter()
                connection.sendall(next(request_cycle))
                due = due + 1 / rate if rate else perf_counter()
            sending = idle and due < end
            timeout = max(0, due - perf_counter()) if sending else 30
            ready = select.select(due_times, [], [], timeout)[0]
            require(ready or sending, "no response in 30 seconds")
            for connection in ready:
                _receive_response(connection, expected)
                latencies.append(perf_counter() - due_times.pop(connection))
                idle.append(connection)
        return len(latencies) / (perf_counter() - start), np.array(latencies) * 1e3
