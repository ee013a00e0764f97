"""The Faust app and its two agents.

The agents read whole batches from channels instead of messages from topics. Faust's consumer costs
more per message than Daypart's processing, and commits past messages whose agent has failed.
"""

import asyncio
import logging
from collections.abc import AsyncIterable

import faust

from daypart.stream.delivery import PendingBatch


class App(faust.App):
    """A Faust app that only runs agents. `Delivery` does the Kafka I/O."""

    logger = logging.getLogger("faust.app")

    class BootStrategy(faust.app.base.BootStrategy):
        enable_kafka = False
        enable_web = False
        enable_sensors = False

    async def on_first_start(self) -> None:
        # Skip the table directories, and the rebalance that normally resumes the channels.
        self.flow_control.resume()


def create_app(name: str) -> App:
    """Declare the agents `profiles` and `rerank`, each on a channel that holds one batch."""
    app = App(name, loop=asyncio.get_running_loop())

    @app.agent(app.channel(maxsize=1), name="profiles")
    async def update_profiles(event_batches: AsyncIterable[PendingBatch]) -> None:
        async for batch in event_batches:
            await batch.process()  # an `EventHandler`

    @app.agent(app.channel(maxsize=1), name="rerank")
    async def rerank_requests(request_batches: AsyncIterable[PendingBatch]) -> None:
        async for batch in request_batches:
            await batch.process()  # a `RequestHandler`

    return app
