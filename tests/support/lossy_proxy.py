"""A TCP proxy in front of a test's own Redis, which can lose the reply to a write."""

import socket
import threading
from contextlib import suppress

from services import HOST, find_free_port

from daypart.stream.store.connection import load_script


class LossyProxy:
    """While `replies_to_drop` is positive, forwards each write and then drops the connection."""

    def __init__(self, redis):
        self.redis = redis  # a fail-over behind one address replaces it
        self._listener = socket.create_server((HOST, find_free_port()))
        self.url = f"redis://{HOST}:{self._listener.getsockname()[1]}/0"
        self.replies_to_drop = 0
        self._lock = threading.Lock()

    def __enter__(self):
        _start_thread(self._accept_connections)
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                _start_thread(self._serve_client, self._listener.accept()[0])

    def _serve_client(self, client):
        writing, write = threading.Event(), load_script("write")[1].encode()

        def detect_write(request):
            if write in request:
                writing.set()
            return True

        def should_forward_reply(reply):
            wrote = writing.is_set() and not reply.startswith(b"-")
            writing.clear()
            with self._lock:
                lost = wrote and self.replies_to_drop > 0
                self.replies_to_drop -= lost
            return not lost

        with client, suppress(OSError), socket.create_connection((HOST, self.redis.port)) as server:
            requests = _start_thread(_forward_bytes, client, server, detect_write)
            _forward_bytes(server, client, should_forward_reply)
            requests.join()


def _forward_bytes(source, sink, should_forward):
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while (data := source.recv(1 << 18)) and should_forward(data):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


def _start_thread(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread
