"""Quix Streams with a batching sink, as its docs advise for writing to a database."""

import sys

import numpy as np
from quixstreams import Application
from quixstreams.sinks import BatchingSink
from redis import Redis

from benchmarks.peers.common import (
    ADD_EVENT,
    COMMIT_SECONDS,
    GROUP,
    KAFKA,
    PLAY_MS,
    PREFIX,
    REDIS,
    ROWS,
    VECTORS,
    build_script_arguments,
    get_time_of_day,
)

PLAY_AND_VECTOR = np.column_stack([np.ones(len(VECTORS)), VECTORS])
NO_PLAYS = np.zeros(PLAY_AND_VECTOR.shape[1]).tobytes()


class PipelinedSink(BatchingSink):
    """One command a record in one pipeline a batch, which is how Quix's own Redis sink writes."""

    def setup(self):
        self.redis = Redis.from_url(REDIS)
        self.script = self.redis.script_load(ADD_EVENT)

    def write(self, batch):
        with self.redis.pipeline() as transaction:
            for item in batch:
                keys, vector = build_script_arguments(item.value)
                transaction.evalsha(self.script, len(keys), *keys, *vector)
            transaction.execute()


class SummingSink(BatchingSink):
    """Tuned further: it sums a batch in numpy, then reads and writes each touched centroid once.

    That is safe only while events are keyed by user, so that a centroid has one writer.
    """

    def setup(self):
        self.redis = Redis.from_url(REDIS)

    def write(self, batch):
        keys, key_indexes, rows = {}, [], []
        for item in batch:
            event = item.value
            if event["ms_played"] >= PLAY_MS:
                time_of_day = get_time_of_day(event["timestamp"], event["time_zone"])
                for owner in (event["user_id"], f"partition-{batch.partition}"):
                    key_indexes.append(keys.setdefault(f"peer:{owner}:{time_of_day}", len(keys)))
                    rows.append(ROWS[event["track_id"]])
        with self.redis.pipeline() as transaction:
            if keys:
                stored = b"".join(value or NO_PLAYS for value in self.redis.mget(list(keys)))
                sums = np.frombuffer(stored).reshape(len(keys), -1).copy()
                np.add.at(sums, key_indexes, PLAY_AND_VECTOR[rows])
                transaction.mset({key: row.tobytes() for key, row in zip(keys, sums, strict=True)})
            transaction.incrby("peer:events", batch.size).execute()


if __name__ == "__main__":
    app = Application(
        KAFKA,
        consumer_group=GROUP,
        commit_interval=COMMIT_SECONDS,
        consumer_extra_config={"fetch.queue.backoff.ms": 10},
        loglevel="WARNING",
    )
    sink = {"pipelined": PipelinedSink, "summing": SummingSink}[sys.argv[1]]()
    app.dataframe(app.topic(f"{PREFIX}.events")).sink(sink)
    app.run()
