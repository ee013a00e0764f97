import asyncio

import pytest

from daypart.schemas import limits
from daypart.stream.errors import OverloadError
from daypart.stream.serving.queue import RequestQueue


class BlockedRanker:
    def __init__(self):
        self.release, self.request_ids = asyncio.Event(), []

    async def __call__(self, requests):
        await self.release.wait()
        self.request_ids += [request["request_id"] for request in requests]
        return requests


def build_request(request_id, candidate_count=1):
    return {"request_id": request_id, "candidates": [None] * candidate_count}


async def test_cancelled_requests_are_not_ranked():
    queue = RequestQueue(ranker := BlockedRanker())
    futures = [queue.submit_request(build_request(index)) for index in range(100)]
    for future in futures[1::2]:
        future.cancel()
    ranker.release.set()
    responses = await asyncio.gather(*futures[::2])
    assert [item["request_id"] for item in responses] == ranker.request_ids == [*range(0, 100, 2)]


@pytest.mark.parametrize(
    ("candidate_count", "capacity"),
    [(1, limits.QUEUED_REQUESTS), (5_000, limits.QUEUED_CANDIDATES // 5_000)],
)
async def test_full_queue_sheds_load_and_recovers(candidate_count, capacity):
    queue = RequestQueue(ranker := BlockedRanker())
    request = build_request(0, candidate_count)
    futures = [queue.submit_request(request) for _ in range(1 + capacity)]  # one is being ranked
    with pytest.raises(OverloadError):
        queue.submit_request(request)
    ranker.release.set()
    await asyncio.gather(*futures)
    assert await queue.submit_request(request) == request
