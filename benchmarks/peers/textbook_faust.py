"""Faust as its tutorial teaches it: records, `async for`, and one Redis round trip a message."""

import faust
import numpy as np
import uvloop
from redis.asyncio import Redis

from benchmarks.peers.common import (
    ADD_EVENT,
    COMMIT_SECONDS,
    GROUP,
    KAFKA,
    PREFIX,
    REDIS,
    ROWS,
    VECTORS,
    build_script_arguments,
    get_time_of_day,
)

FIELDS = ["plays", *range(1, VECTORS.shape[1] + 1)]
LAMBDA = 0.3


class Event(faust.Record):
    event_id: str
    user_id: str
    track_id: str
    timestamp: str
    time_zone: str
    ms_played: int


class Candidate(faust.Record):
    track_id: str
    score: float


class Request(faust.Record):
    request_id: str
    user_id: str
    timestamp: str
    time_zone: str
    candidates: list[Candidate]


app = faust.App(
    GROUP,
    broker=f"kafka://{KAFKA}",
    broker_commit_interval=COMMIT_SECONDS,
    loop=uvloop.new_event_loop(),
    stream_wait_empty=False,
    web_enabled=False,
)
redis = Redis.from_url(REDIS)
add_event = redis.register_script(ADD_EVENT)
reranked = app.topic(f"{PREFIX}.reranked")


def scale_min_max(values):
    return (values - values.min()) / (np.ptp(values) or 1)


@app.agent(app.topic(f"{PREFIX}.events", value_type=Event))
async def update_profiles(events):
    async for event in events:
        await add_event(*build_script_arguments(vars(event)))


@app.agent(app.topic(f"{PREFIX}.recommendations", value_type=Request))
async def rerank_lists(requests):
    async for request in requests:
        time_of_day = get_time_of_day(request.timestamp, request.time_zone)
        plays, *sums = await redis.hmget(f"peer:{request.user_id}:{time_of_day}", FIELDS)
        candidates = request.candidates
        scores = scale_min_max(np.array([candidate.score for candidate in candidates]))
        if plays:
            centroid = np.array([float(value) for value in sums]) / int(plays)
            vectors = VECTORS[[ROWS[candidate.track_id] for candidate in candidates]]
            distances = np.linalg.norm(vectors - centroid, axis=1)
            scores = LAMBDA * (1 - scale_min_max(distances)) + (1 - LAMBDA) * scores
        order = np.argsort(-scores, kind="stable")
        response = {
            "request_id": request.request_id,
            "user_id": request.user_id,
            "profile": "personal" if plays else "none",
            "items": [
                {"track_id": candidates[index].track_id, "score": score, "original_rank": index + 1}
                for index, score in zip(order.tolist(), scores[order].tolist(), strict=True)
            ],
        }
        await reranked.send(key=request.user_id, value=response)


if __name__ == "__main__":
    faust.Worker(app, loglevel="warning", loop=app.loop).execute_from_commandline()
