"""An agent's health: making progress, retrying a service, or stalled."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from daypart.stream.errors import OutageError, ServiceError
from daypart.stream.observability.metrics import Metrics

log = logging.getLogger(__name__)


class Progress:
    def __init__(self, agent: str, metrics: Metrics, stall_seconds: float) -> None:
        self.agent = agent
        self.lag = 0
        self.last_error: ServiceError | None = None
        self._stall_seconds = stall_seconds
        self._last_progress_time = time.monotonic()
        metrics.dead_letters.labels(agent)  # export the series before its first increment
        peers = metrics.progress_by_agent.setdefault(agent, [])  # one for each of its topics
        peers.append(self)
        metrics.lag.labels(agent).set_function(lambda: sum(peer.lag for peer in peers))
        metrics.waiting.labels(agent).set_function(lambda: any(peer.last_error for peer in peers))
        metrics.stalled.labels(agent).set_function(lambda: any(peer.is_stalled for peer in peers))

    @property
    def is_stalled(self) -> bool:
        """Whether there is lag but no progress, although the services are up."""
        is_overdue = time.monotonic() - self._last_progress_time > self._stall_seconds
        return is_overdue and self.lag > 0 and not isinstance(self.last_error, OutageError)

    def record_progress(self) -> None:
        self._last_progress_time = time.monotonic()

    def record_lag(self, lag: int) -> None:
        if not (self.lag and lag):
            self.record_progress()
        self.lag = lag

    async def retry_with_backoff[T](self, operation: Callable[[], Awaitable[T]]) -> T:
        """Retry the idempotent `operation` with exponential backoff on `ServiceError`."""
        delay = 0.05
        while True:
            try:
                result = await operation()
            except ServiceError as error:
                if str(error) != str(self.last_error):
                    log.warning("the %s agent is waiting: %s", self.agent, error)
                self.last_error = error
                if isinstance(error, OutageError):
                    self.record_progress()
                await asyncio.sleep(delay)
                delay = min(2 * delay, 1.0)
            else:
                self.last_error = None
                return result
