"""The HTTP server, which returns every error as JSON."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from pydantic import ValidationError

from daypart.schemas.dashboard import Samples
from daypart.schemas.errors import format_validation_error
from daypart.stream.errors import ServiceError
from daypart.stream.http.auth import AuthMiddleware
from daypart.stream.http.bodies import build_json_response
from daypart.stream.http.budget import RESERVATION, MemoryBudget, Reservation
from daypart.stream.http.connections import ConnectionLimiter
from daypart.stream.http.dashboard import NO_SAMPLES, Dashboard
from daypart.stream.http.listener import accept_connections
from daypart.stream.http.routes import Routes
from daypart.stream.worker import Worker

_PROBE_PATHS = {"/healthz", "/readyz"}
_MONITORING_PATHS = {*_PROBE_PATHS, "/metrics"}  # never shed
_RETRY_AFTER_SECONDS = 1


def create_application(worker: Worker, samples: Samples = NO_SAMPLES) -> web.Application:
    """Build the aiohttp application of `worker`, with `samples` for the dashboard."""
    dashboard = Dashboard(worker, samples)
    auth = AuthMiddleware(worker.settings, public_paths={*_PROBE_PATHS, *dashboard.files})
    app = web.Application(middlewares=[create_middleware(auth)])
    app.add_routes(Routes(worker).get_routes() + dashboard.get_routes())
    return app


def create_middleware(auth: AuthMiddleware) -> Middleware:
    """Create the middleware that authorizes requests, sheds load and formats errors."""
    budget = MemoryBudget()

    @web.middleware
    async def handle_request(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            auth.authorize_request(request)
            if request.path in _MONITORING_PATHS:
                return await handler(request)
            reservation = request[RESERVATION] = Reservation(budget)
            try:
                if request.method == "DELETE":  # a disconnect must not interrupt an erasure
                    return await asyncio.shield(handler(request))
                return await handler(request)
            finally:
                reservation.release()
        except web.HTTPError as error:
            response = build_json_response({"error": error.reason}, error.status)
            for header in {"Allow", "WWW-Authenticate"} & set(error.headers):
                response.headers[header] = error.headers[header]
            return response
        except ValidationError as error:
            return build_json_response({"error": format_validation_error(error)}, 400)
        except web.RequestPayloadError:
            return build_json_response({"error": "the body does not match its encoding"}, 400)
        except ServiceError as error:
            return _build_unavailable_response(str(error))
        except TimeoutError:
            return _build_unavailable_response("Kafka or Redis timed out")

    return handle_request


@asynccontextmanager
async def serve_application(app: web.Application, address: str) -> AsyncIterator[int]:
    """Serve `app` during the block, and yield the bound port. Port 0 selects a free one."""
    # A disconnect cancels the handler, which withdraws its request from the queue.
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=2)
    await runner.setup()
    assert runner.server
    try:
        async with accept_connections(ConnectionLimiter(runner.server), address) as port:
            yield port
    finally:
        await runner.cleanup()


def _build_unavailable_response(message: str) -> web.Response:
    response = build_json_response({"error": message}, 503)
    response.headers["Retry-After"] = str(_RETRY_AFTER_SECONDS)
    return response
