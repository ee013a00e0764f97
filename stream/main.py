"""The worker process: logging, runtime tuning and signal handling."""

import asyncio
import gc
import os
import signal
import threading

import scipy.linalg  # noqa: F401, loads the BLAS that numba calls, for `threadpool_limits` to find
import uvloop
from threadpoolctl import threadpool_limits

from daypart.schemas.settings import Settings
from daypart.stream.http.server import create_application, serve_application
from daypart.stream.kafka.broker import KafkaBroker
from daypart.stream.observability.logs import configure_json_logging
from daypart.stream.store.connection import Connection
from daypart.stream.worker import DRAIN_TIMEOUT_SECONDS, Worker


def run_worker(settings: Settings) -> None:
    """Run the agents and the HTTP server until SIGINT or SIGTERM."""
    configure_json_logging(settings.log_level)
    if settings.role == "profiles":
        os.nice(10)  # give re-rank workers on the same machine CPU priority
    gc.set_threshold(50_000)  # batches allocate many objects, and almost no cycles
    threadpool_limits(1)  # on a long list, BLAS threads would spin for longer than they work
    uvloop.run(_serve_until_signal(settings))


async def _serve_until_signal(settings: Settings) -> None:
    stop_requested = asyncio.Event()

    def request_stop() -> None:
        stop_requested.set()
        # Leaving the group can hang while Kafka is down. Uncommitted messages are redelivered.
        timer = threading.Timer(DRAIN_TIMEOUT_SECONDS + 4, os._exit, [0])
        timer.daemon = True
        timer.start()

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(signal_number, request_stop)
    redis = Connection(settings)
    worker = Worker(settings, redis, KafkaBroker(settings))
    app = create_application(worker)
    async with redis, worker.run_in_background(), serve_application(app, settings.http):
        await stop_requested.wait()
