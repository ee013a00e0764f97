"""Batching concurrent HTTP requests, and shedding load."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence

from daypart.ranking.rerank import EncodedResponse
from daypart.schemas import limits
from daypart.schemas.messages import Recommendation
from daypart.stream.errors import OverloadError

MAX_CHUNK_REQUESTS = 32  # larger chunks exceed the CPU cache, and are slower
_MAX_CHUNK_CANDIDATES = 4_096


class RequestQueue:
    """A bounded queue in front of `rerank_requests`, which returns one response per request."""

    def __init__(
        self,
        rerank_requests: Callable[[Sequence[Recommendation]], Awaitable[list[EncodedResponse]]],
    ) -> None:
        self._rerank_requests = rerank_requests
        self._queue = deque[tuple[Recommendation, asyncio.Future[EncodedResponse]]]()
        self._candidate_count = 0
        self._queue_task: asyncio.Task[None] | None = None

    def submit_request(self, request: Recommendation) -> asyncio.Future[EncodedResponse]:
        """Queue `request`, or raise `OverloadError`. Cancel the future to withdraw it.

        Requests that arrive while one is served form the next batch.
        """
        if (
            len(self._queue) >= limits.QUEUED_REQUESTS
            or self._candidate_count >= limits.QUEUED_CANDIDATES
        ):
            raise OverloadError("the worker is overloaded: its request queue is full")
        loop = asyncio.get_running_loop()
        response: asyncio.Future[EncodedResponse] = loop.create_future()
        self._queue.append((request, response))
        self._candidate_count += len(request["candidates"])
        if self._queue_task is None or self._queue_task.done():
            self._queue_task = asyncio.Task(self._drain_queue(), loop=loop, eager_start=True)
        return response

    async def _drain_queue(self) -> None:
        while self._queue:
            await self._serve_chunk()
            if self._queue:
                await asyncio.sleep(0)  # degraded responses never yield to the event loop

    async def _serve_chunk(self) -> None:
        requests, futures, candidate_count = list[Recommendation](), [], 0
        while self._queue and not _is_chunk_full(len(requests), candidate_count):
            request, future = self._queue.popleft()
            self._candidate_count -= len(request["candidates"])
            if not future.cancelled():
                requests.append(request)
                futures.append(future)
                candidate_count += len(request["candidates"])
        try:
            responses = await self._rerank_requests(requests) if requests else []
            for future, response in zip(futures, responses, strict=True):
                if not future.done():
                    future.set_result(response)
        except Exception as error:
            for future in futures:
                if not future.done():
                    future.set_exception(error)


def split_by_candidate_count(
    requests: Sequence[Recommendation],
) -> Iterator[Sequence[Recommendation]]:
    """Split `requests` into chunks that are small enough not to block the event loop."""
    start = candidate_count = 0
    for end, request in enumerate(requests, 1):
        candidate_count += len(request["candidates"])
        if _is_chunk_full(end - start, candidate_count) or end == len(requests):
            yield requests[start:end]
            start, candidate_count = end, 0


def _is_chunk_full(request_count: int, candidate_count: int) -> bool:
    return request_count >= MAX_CHUNK_REQUESTS or candidate_count >= _MAX_CHUNK_CANDIDATES
