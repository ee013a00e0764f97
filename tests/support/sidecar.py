"""A whole worker in this process, on fakeredis and the broker in memory."""

import asyncio
import json
from contextlib import asynccontextmanager

from aiohttp.test_utils import TestClient, TestServer
from fakeredis import FakeAsyncRedis, FakeServer

from daypart.schemas.settings import Settings
from daypart.stream.http.server import create_application
from daypart.stream.kafka.memory import MemoryBroker
from daypart.stream.store.connection import Connection
from daypart.stream.store.lookup import find_profile
from daypart.stream.worker import Worker


class Sidecar:
    def __init__(self, **settings):
        self.server = FakeServer()
        self.redis = FakeAsyncRedis(server=self.server)
        settings = Settings(**{"shards": 4, "redis_timeout_ms": 30_000, **settings})
        self.broker = MemoryBroker()
        self.worker = Worker(settings, Connection(settings, self.redis), self.broker)
        self.http = TestClient(TestServer(create_application(self.worker)))

    async def publish_messages(self, topic, messages):
        values = [json.dumps(m).encode() if isinstance(m, dict) else m for m in messages]
        await self.broker.send_messages(topic, [(None, value) for value in values])

    async def send(self, topic, messages):
        """Publish dicts or raw values, and wait until they are committed."""
        await self.publish_messages(topic, messages)
        await self.broker.get_topic(topic).wait_until_drained()

    def read_json(self, topic):
        return [json.loads(value) for _, value in self.broker.get_topic(topic).messages]

    async def profile(self, user):
        return await find_profile(self.worker.generation.store, user)


@asynccontextmanager
async def run_sidecar(**settings):
    sidecar = Sidecar(**settings)
    async with sidecar.worker.run_in_background(), sidecar.http:
        while not sidecar.worker.is_ready:  # noqa: ASYNC110
            await asyncio.sleep(0.005)
        yield sidecar
