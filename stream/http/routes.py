"""The API, metrics and probe routes."""

import asyncio
import time
from typing import Annotated

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import Field, TypeAdapter
from pydantic_core import to_json

from daypart.schemas import limits
from daypart.schemas.documents import build_openapi
from daypart.schemas.messages import EVENT, ListeningEvent
from daypart.schemas.summaries import DEFAULT_LIMIT, SUMMARY_REQUEST
from daypart.schemas.translation import build_json_decoder
from daypart.stream.admin.erasure import erase_user
from daypart.stream.errors import OutageError
from daypart.stream.http.bodies import build_json_response, build_size_error, read_body
from daypart.stream.kafka.protocols import EVENTS
from daypart.stream.store.keys import hash_user_id
from daypart.stream.store.summaries import find_summaries
from daypart.stream.worker import Worker

_KAFKA_TIMEOUT_SECONDS = 10
_EVENT_LIST = TypeAdapter(
    Annotated[list[ListeningEvent], Field(max_length=limits.EVENTS_PER_POST, fail_fast=True)]
)


class Routes:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker

    def get_routes(self) -> list[web.RouteDef]:
        return [
            web.post("/v1/rerank", self.post_rerank),
            web.post("/v1/events", self.post_events),
            web.get("/v1/users/{id:[^/]+}/profile", self.get_profile),
            web.post("/v1/profiles", self.post_profiles),
            web.delete("/v1/users/{id:[^/]+}", self.delete_user),
            web.get("/metrics", self.get_metrics),
            web.get("/healthz", self.get_health),
            web.get("/readyz", self.get_readiness),
            web.get("/openapi.json", self.get_openapi),
        ]

    async def post_rerank(self, request: web.Request) -> web.Response:
        start_time = time.perf_counter()
        body = await read_body(request, limits.MESSAGE_BYTES)
        message = build_json_decoder(self._worker.generation.spec.request_adapter)(body)
        response = await self._worker.reranker.submit_request(message)
        self._worker.metrics.http_seconds.observe(time.perf_counter() - start_time)
        return web.Response(body=response.value, content_type="application/json")

    async def post_events(self, request: web.Request) -> web.Response:
        body = await read_body(request, limits.POST_BYTES)
        is_array = body.lstrip().startswith(b"[")
        events = _EVENT_LIST.validate_json(body) if is_array else [EVENT.validate_json(body)]
        messages = [(event["user_id"].encode(), to_json(event)) for event in events]
        if any(len(value) > limits.MESSAGE_BYTES for _, value in messages):
            raise build_size_error(limits.MESSAGE_BYTES)
        async with asyncio.timeout(_KAFKA_TIMEOUT_SECONDS):
            if oversized := await self._worker.broker.send_messages(EVENTS, messages):
                error = f"events {oversized} are larger than the topic allows; the rest were sent"
                return build_json_response({"error": error}, 413)
        return build_json_response({"accepted": len(messages)}, 202)

    async def get_profile(self, request: web.Request) -> web.Response:
        profile = await self._worker.read_profile(request.match_info["id"])
        return (
            build_json_response(profile)
            if profile
            else build_json_response({"error": "unknown user"}, 404)
        )

    async def post_profiles(self, request: web.Request) -> web.Response:
        query = SUMMARY_REQUEST.validate_json(await read_body(request, limits.MESSAGE_BYTES))
        user_ids, generation = query["user_ids"], self._worker.generation
        store, monitor = generation.store, generation.monitor
        shards = {store.get_shard(hash_user_id(user_id)) for user_id in user_ids}
        floors = {shard: monitor.revisions[shard] for shard in shards}
        summaries = await find_summaries(store, user_ids, query.get("limit", DEFAULT_LIMIT))
        revisions = await store.redis.get_values([store.shards[n].revision for n in floors])
        if not all(map(monitor.check_revision, floors, revisions, floors.values(), strict=True)):
            raise OutageError("some of these profiles are being restored from Kafka")
        return build_json_response(summaries)

    async def delete_user(self, request: web.Request) -> web.Response:
        async with asyncio.timeout(_KAFKA_TIMEOUT_SECONDS):
            await erase_user(self._worker.generation, request.match_info["id"])
        return web.Response(status=204)

    async def get_metrics(self, _: web.Request) -> web.Response:
        body = generate_latest(self._worker.metrics.registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def get_health(self, _: web.Request) -> web.Response:
        if stalled := self._worker.stalled_agents:
            return build_json_response({"status": "stalled", "agents": stalled}, 503)
        return build_json_response({"status": "ok"})

    async def get_readiness(self, request: web.Request) -> web.Response:
        if not self._worker.is_ready:
            return build_json_response({"status": "starting or stopping"}, 503)
        return await self.get_health(request)

    async def get_openapi(self, _: web.Request) -> web.Response:
        return build_json_response(build_openapi())
