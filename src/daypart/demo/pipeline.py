"""The demo's worker: the real agents on an in-memory broker and fakeredis."""

import asyncio
import signal
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import timedelta
from itertools import cycle

import orjson
import pandas as pd
from fakeredis import FakeAsyncRedis
from pydantic_core import to_json

from daypart.batch.files import serialize_events, serialize_tracks
from daypart.batch.progress import show_progress
from daypart.batch.synthetic import Synthetic
from daypart.demo.dataset import Dataset, TrainedDemo
from daypart.demo.report import HOURS
from daypart.ranking.context import to_epoch_ms
from daypart.ranking.weights import Weights
from daypart.schemas.dashboard import Samples
from daypart.schemas.epoch import get_now_ms
from daypart.schemas.errors import DaypartError
from daypart.schemas.messages import Profile, Recommendation, RerankedList, ScorerName
from daypart.schemas.settings import Settings
from daypart.stream.http.preview import move_to_hour
from daypart.stream.http.server import create_application, serve_application
from daypart.stream.kafka.memory import MemoryBroker
from daypart.stream.kafka.protocols import EVENTS, RECOMMENDATIONS, RERANKED, Topic
from daypart.stream.store.connection import Connection
from daypart.stream.weights import WeightsRegistry
from daypart.stream.worker import Worker

_CHUNK_EVENTS = 50_000
_TICK_SECONDS = 0.25
_TICK_MS = 900_000  # simulated time per tick: one hour per second


def create_settings(port: int | None, scorer: ScorerName | None) -> Settings:
    """Read the settings from the environment, and override those that the demo depends on."""
    address = f"127.0.0.1:{port or 0}"
    settings = Settings(role="both", holdout=0, shards=4, redis_timeout_ms=60_000, http=address)
    return settings.model_copy(update={"scorer": scorer or settings.scorer})


class Pipeline:
    def __init__(self, settings: Settings) -> None:
        self.broker = MemoryBroker()
        self.worker = Worker(settings, Connection(settings, FakeAsyncRedis()), self.broker)

    @asynccontextmanager
    async def run_on(self, dataset: Dataset, weights: Weights | None = None) -> AsyncIterator[None]:
        """Ingest `dataset`, then run the worker during the block."""
        events = dataset.events
        for frame in dataset.tracks:
            values = serialize_tracks(frame, self.worker.settings)
            await self.broker.send_messages(Topic.CATALOG, [(None, value) for value in values])
        if weights:
            await WeightsRegistry(self.broker).publish_weights(weights.version, weights.to_bytes())
        async with self.worker.run_in_background():
            with show_progress(description="Streaming", total=len(events), unit=" events") as bar:
                for start in range(0, len(events), _CHUNK_EVENTS):
                    await self._ingest_events(chunk := events.iloc[start : start + _CHUNK_EVENTS])
                    bar.update(len(chunk))
            yield

    async def simulate_traffic(self, initial: Synthetic, requests: list[Recommendation]) -> None:
        """Continue the events of `initial` indefinitely, on a fast clock, and cycle `requests`."""
        await self._send_feedback(requests, to_epoch_ms(initial.start))
        period, request_cycle = initial, cycle(requests)
        # One more session per period samples different sessions from the same preferences.
        session_rate = initial.sessions_a_day + 1 / initial.days
        while True:
            start = period.start + timedelta(days=period.days)
            period = replace(initial, start=start, sessions_a_day=session_rate)
            events, clock_ms = period.events().assign(event_id=""), to_epoch_ms(start)
            while len(events):
                await asyncio.sleep(_TICK_SECONDS)
                clock_ms = min(clock_ms + _TICK_MS, get_now_ms())
                if due_count := int(events["timestamp"].searchsorted(clock_ms)):
                    await self._ingest_events(events.iloc[:due_count])
                    await self.send_requests([next(request_cycle)])
                    events = events.iloc[due_count:]

    async def _send_feedback(self, requests: Sequence[Recommendation], timestamp_ms: int) -> None:
        """Make each user of `requests` dislike their third candidate and like their sixth."""
        events = [
            {
                "user_id": request["user_id"],
                "track_id": candidate["track_id"],
                "timestamp": timestamp_ms,
                "type": event_type,
            }
            for request in requests
            for event_type, candidate in zip(
                ("dislike", "like"), request["candidates"][2::3], strict=False
            )
        ]
        await self._deliver_values(EVENTS, map(to_json, events))

    async def _ingest_events(self, events: pd.DataFrame) -> None:
        await self._deliver_values(EVENTS, serialize_events(events, self.worker.settings))

    async def send_requests(self, requests: Sequence[Recommendation]) -> list[RerankedList]:
        await self._deliver_values(RECOMMENDATIONS, map(to_json, requests))
        responses = self.broker.get_topic(RERANKED).pop_messages()
        return [orjson.loads(value or b"") for _, value in responses]

    async def _deliver_values(self, topic_name: str, values: Iterable[bytes]) -> None:
        topic = self.broker.get_topic(topic_name)
        topic.append_messages([(None, value) for value in values])
        await topic.wait_until_drained()
        topic.pop_messages()


async def rerank_at_hours(
    settings: Settings, trained: TrainedDemo
) -> tuple[Profile, list[RerankedList]]:
    """Return the first user's profile, and their list at each of `HOURS` and for discovery."""
    dataset, (request, *_), weights = trained
    pipeline = Pipeline(settings)
    async with pipeline.run_on(dataset, weights):
        profile = await pipeline.worker.read_profile(request["user_id"])
        if profile is None:
            raise DaypartError(f"every event of {request['user_id']!r} was rejected")
        requests = [
            await move_to_hour(pipeline.worker, {**request, "request_id": name}, hour)
            for name, hour in HOURS.items()
        ]
        requests.append({**requests[0], "request_id": "discover", "surface": "discover"})
        return profile, await pipeline.send_requests(requests)


async def serve_dashboard(
    settings: Settings, trained: TrainedDemo, on_ready: Callable[[str], None]
) -> None:
    """Serve the dashboard until SIGINT or SIGTERM. `on_ready` receives its URL."""
    dataset, requests, weights = trained
    pipeline = Pipeline(settings)
    synthetic, address = dataset.synthetic, settings.http
    note = " For them, an hour passes each second." if synthetic else ""
    samples = Samples(description=dataset.description + note, lists=requests, labels=dataset.styles)
    app = create_application(pipeline.worker, samples)
    async with pipeline.run_on(dataset, weights), serve_application(app, address) as port:
        task = asyncio.create_task(
            pipeline.simulate_traffic(synthetic, requests) if synthetic else asyncio.Event().wait()
        )
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(signal_number, task.cancel)
        on_ready(f"http://127.0.0.1:{port}/")
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()
