"""Prometheus metrics."""

from functools import partial
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

if TYPE_CHECKING:
    from daypart.stream.observability.progress import Progress

_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.progress_by_agent: dict[str, list[Progress]] = {}
        counter = partial(Counter, namespace="daypart", registry=self.registry)
        gauge = partial(Gauge, namespace="daypart", registry=self.registry)
        timer = partial(Histogram, namespace="daypart", registry=self.registry, buckets=_BUCKETS)
        self.events = counter("events", "Valid events consumed")
        self.ignored = counter("events_ignored", "Redeliveries, duplicates and erased events")
        self.unknown_tracks = counter("unknown_tracks", "Events applied without features")
        self.requests = counter("requests", "Requests served, through Kafka or HTTP")
        self.degraded = counter("degraded", "Requests served without a profile")
        self.served_logged = counter("served_logged", "Responses queued for the served log")
        self.served_dropped = counter("served_dropped", "Sampled responses over the log's limits")
        self.dead_letters = counter("dead_letters", "Messages rejected", ["agent"])
        self.lag = gauge("lag", "Consumer lag of this worker's partitions", ["agent"])
        self.waiting = gauge("waiting", "1 while an agent waits for Redis or Kafka", ["agent"])
        self.stalled = gauge("stalled", "1 while an agent has lag and no progress", ["agent"])
        self.redis_up = gauge("redis_up", "1 while Redis responds within the timeout")
        self.recovering = gauge("recovering_shards", "Shards that are catching up from Kafka")
        self.lost = gauge("lost_offsets", "Offsets that neither Redis nor Kafka holds any more")
        self.batch_seconds = timer("batch_seconds", "Latency from fetch to commit", ["agent"])
        self.http_seconds = timer("http_rerank_seconds", "Latency of POST /v1/rerank")
