"""The dashboard's static files, which are public and hold no data, and its JSON routes."""

from importlib.resources import files
from pathlib import PurePath

from aiohttp import web
from pydantic import BaseModel, Field

from daypart.schemas import limits
from daypart.schemas.dashboard import GlobalProfile, Samples
from daypart.stream.http.bodies import build_json_response, read_body
from daypart.stream.http.preview import build_preview
from daypart.stream.http.status import build_status
from daypart.stream.store.global_centroids import describe_global_centroids
from daypart.stream.worker import Worker

NO_SAMPLES: Samples = {"description": "", "lists": [], "labels": {}}
_MIME_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".json": "application/json",
}
_PAGE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cache-Control": "no-cache",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class _PreviewQuery(BaseModel):
    hour: int | None = Field(default=None, ge=0, le=23)


class Dashboard:
    def __init__(self, worker: Worker, samples: Samples) -> None:
        self._worker, self._samples = worker, samples
        self.files = {
            "/" if file.name == "index.html" else f"/page/{file.name}": (
                file.read_bytes(),
                mime_type,
            )
            for file in files("daypart.stream.http.page").iterdir()
            if (mime_type := _MIME_TYPES.get(PurePath(file.name).suffix))
        }

    def get_routes(self) -> list[web.RouteDef]:
        return [
            *(web.get(path, self.get_file) for path in self.files),
            web.get("/v1/status", self.get_status),
            web.get("/v1/everybody", self.get_global_profile),
            web.get("/v1/samples", self.get_samples),
            web.post("/v1/preview", self.post_preview),
        ]

    async def get_file(self, request: web.Request) -> web.Response:
        body, mime_type = self.files[request.path]
        return web.Response(
            body=body, content_type=mime_type, charset="utf-8", headers=_PAGE_HEADERS
        )

    async def get_status(self, _: web.Request) -> web.Response:
        return build_json_response(build_status(self._worker))

    async def get_global_profile(self, _: web.Request) -> web.Response:
        conditions = await describe_global_centroids(self._worker.generation.store)
        return build_json_response(GlobalProfile(conditions=conditions))

    async def get_samples(self, _: web.Request) -> web.Response:
        return build_json_response(self._samples)

    async def post_preview(self, request: web.Request) -> web.Response:
        hour = _PreviewQuery.model_validate(dict(request.query)).hour
        message = self._worker.generation.spec.request_adapter.validate_json(
            await read_body(request, limits.MESSAGE_BYTES)
        )
        return build_json_response(await build_preview(self._worker, message, hour))
