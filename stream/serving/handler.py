"""The re-rank agent's batch handler."""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import orjson

from daypart.schemas import limits
from daypart.schemas.messages import Recommendation
from daypart.stream.kafka.decoding import BatchDecoder, ValidationErrors
from daypart.stream.kafka.protocols import RERANKED, Batch, Broker, OutgoingMessage
from daypart.stream.observability.progress import Progress
from daypart.stream.serving.queue import MAX_CHUNK_REQUESTS, split_by_candidate_count
from daypart.stream.serving.reranker import RANKING_THREADS, Reranker

type Requests = dict[int, Recommendation]  # by row of the batch
type Responses = dict[int, OutgoingMessage]  # by the row of the request

log = logging.getLogger(__name__)
_SEND_SIZE = 512  # each send costs the broker one request per partition
_SEND_BYTES = 4 << 20
_MAX_PENDING_SENDS = 4
_EXPLAINED_ITEM_COUNTS = (100, 0)  # the fallbacks for a response that the topic rejects


@dataclass
class RequestHandler:
    decoder: BatchDecoder[Recommendation]
    reranker: Reranker
    broker: Broker
    progress: Progress

    async def __call__(self, batch: Batch) -> ValidationErrors:
        """Publish a response for each request in `batch`, and return the rejected rows."""
        errors = ValidationErrors()
        sends = deque[asyncio.Task[ValidationErrors]]()
        try:
            async for responses in self._iter_responses(batch, errors):
                sends.append(asyncio.create_task(self._publish_responses(batch, responses)))
                if len(sends) > _MAX_PENDING_SENDS:
                    errors |= await sends.popleft()
            while sends:
                errors |= await sends.popleft()
        finally:
            for send in sends:
                send.cancel()
        return errors

    async def _iter_responses(
        self, batch: Batch, errors: ValidationErrors
    ) -> AsyncIterator[Responses]:
        """Yield the responses in groups of one send each. Add the invalid rows to `errors`."""
        responses: Responses = {}
        byte_count = 0
        async for part in _map_in_order(self._rerank_chunk, self._iter_chunks(batch, errors)):
            responses |= part
            byte_count += sum(len(value or b"") for _, value in part.values())
            if len(responses) >= _SEND_SIZE or byte_count >= _SEND_BYTES:
                yield responses
                responses, byte_count = {}, 0
        if responses:
            yield responses

    def _iter_chunks(self, batch: Batch, errors: ValidationErrors) -> Iterator[Requests]:
        for chunk in _split_by_size(batch.values):
            requests, valid_rows = self.decoder.decode_rows(batch, chunk, errors)
            rows = iter(valid_rows)
            for part in split_by_candidate_count(requests):
                yield {next(rows): request for request in part}

    async def _rerank_chunk(self, requests: Requests) -> Responses:
        responses = await self.reranker.rerank_requests(list(requests.values()))
        return {
            row: (request["user_id"].encode(), response.value)
            for (row, request), response in zip(requests.items(), responses, strict=True)
        }

    async def _publish_responses(self, batch: Batch, responses: Responses) -> ValidationErrors:
        """Send `responses`. One that is too large loses explanations before it is rejected."""
        oversized = await self._send_responses(batch, responses)
        for item_count in _EXPLAINED_ITEM_COUNTS:
            if oversized:
                log.warning(
                    "%d responses exceed max.message.bytes; explaining at most %d items of each",
                    *(len(oversized), item_count),
                )
                for row, (key, value) in oversized.items():
                    oversized[row] = key, _truncate_explanations(value or b"", item_count)
                    await asyncio.sleep(0)
                oversized = await self._send_responses(batch, oversized)
        return dict.fromkeys(oversized, "the response is larger than the reranked topic allows")

    async def _send_responses(self, batch: Batch, responses: Responses) -> Responses:
        """Send `responses`, retrying outages, and return those that are too large."""
        rows = list(responses)
        headers = [batch.headers[row] for row in rows] if any(batch.headers) else None
        send = partial(self.broker.send_messages, RERANKED, list(responses.values()), headers)
        indices = await self.progress.retry_with_backoff(send)
        return {rows[index]: responses[rows[index]] for index in indices}


async def _map_in_order[Item, Result](
    function: Callable[[Item], Coroutine[Any, Any, Result]], items: Iterable[Item]
) -> AsyncIterator[Result]:
    """Yield the result for each of `items`, with enough in progress to occupy every thread."""
    tasks = deque[asyncio.Task[Result]]()
    try:
        for item in items:
            tasks.append(
                asyncio.Task(function(item), loop=asyncio.get_running_loop(), eager_start=True)
            )
            await asyncio.sleep(0)  # degraded responses never yield to the event loop
            if len(tasks) > RANKING_THREADS + 1:
                yield await tasks.popleft()
        while tasks:
            yield await tasks.popleft()
    finally:
        for task in tasks:
            task.cancel()


def _split_by_size(values: Sequence[bytes | None]) -> Iterator[range]:
    """Split the rows of `values` into chunks that take little memory and time to parse."""
    start = byte_count = 0
    for end, value in enumerate(values, 1):
        byte_count += len(value or b"")
        is_full = end - start == MAX_CHUNK_REQUESTS or byte_count >= limits.MESSAGE_BYTES
        if is_full or end == len(values):
            yield range(start, end)
            start, byte_count = end, 0


def _truncate_explanations(value: bytes, item_count: int) -> bytes:
    response = orjson.loads(value)
    for item in response["items"][item_count:]:
        item.pop("explanation", None)
    return orjson.dumps(response)
