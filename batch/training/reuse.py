"""More training lists from few recorded requests: serve a user's latest list again, later."""

import pickle
from collections.abc import Iterator
from heapq import merge
from operator import itemgetter

from daypart.batch.evaluation.replay import ReplayLog
from daypart.batch.evaluation.replay.first_stage import TimedRequest
from daypart.batch.evaluation.replay.sessions import sample_request_events
from daypart.schemas.epoch import DAY_MS, to_datetime

REUSED_ID = "\0reused"  # the `request_id` of every copy
MAX_AGE_MS = 7 * DAY_MS
_EVERY = 10


def iterate_with_copies(log: ReplayLog, max_count: int, seed: int) -> Iterator[TimedRequest]:
    """Yield the requests of `log` in time order, with up to `max_count` later copies.

    A copy is made at a random session start or tenth event, from a list at most `MAX_AGE_MS` old.
    """
    frames = log.events.iter_frames(["user_id", "timestamp", "type"])
    triggers, _ = sample_request_events(frames, log.relevance.pause_ms, _EVERY, 0, max_count, seed)
    timed_users = zip(triggers["timestamp"].tolist(), triggers["user_id"].tolist(), strict=True)
    latest: dict[str, tuple[int, bytes]] = {}  # pickled, in a sixth of the memory
    for time, entry in merge(log.requests, timed_users, key=itemgetter(0)):
        if not isinstance(entry, str):
            latest[entry["user_id"]] = time, pickle.dumps(entry)
            yield time, entry
        elif entry in latest and 0 < time - latest[entry][0] < MAX_AGE_MS:
            changes = {"request_id": REUSED_ID, "timestamp": to_datetime(time), "context": None}
            yield time, pickle.loads(latest[entry][1]) | changes
