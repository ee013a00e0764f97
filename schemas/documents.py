"""JSON Schemas and the OpenAPI document, generated from the message types."""

from importlib.metadata import version
from typing import Any

from pydantic import TypeAdapter

from daypart.schemas import limits
from daypart.schemas.dashboard import GlobalProfile, Preview, Samples, Status
from daypart.schemas.messages import (
    CatalogTrack,
    DeadLetter,
    ListeningEvent,
    Profile,
    Recommendation,
    RerankedList,
)
from daypart.schemas.summaries import ProfileSummaries, SummaryRequest

MESSAGES: dict[str, type] = {
    "event": ListeningEvent,
    "catalog": CatalogTrack,
    "recommendation": Recommendation,
    "reranked": RerankedList,
    "dead-letter": DeadLetter,
    "profile": Profile,
}
_HTTP_BODIES: dict[str, type] = {
    "summary-request": SummaryRequest,
    "summaries": ProfileSummaries,
    "everybody": GlobalProfile,
    "preview": Preview,
    "samples": Samples,
    "status": Status,
}
_COMPONENT = "#/components/schemas/{model}"
_ERROR = {"type": "object", "properties": {"error": {"type": "string"}}, "required": ["error"]}
_RETRY_AFTER = {"description": "Seconds to wait before a retry", "schema": {"type": "integer"}}
_USER_PARAMETERS = [{"name": "id", "in": "path", "required": True, "schema": {"type": "string"}}]
_HOUR_PARAMETERS = [
    {"name": "hour", "in": "query", "schema": {"type": "integer", "minimum": 0, "maximum": 23}}
]


def build_json_schema(name: str) -> dict[str, Any]:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return dialect | TypeAdapter(MESSAGES[name]).json_schema()


def build_openapi() -> dict[str, Any]:
    refs, definitions = TypeAdapter.json_schemas(
        [
            (name, "validation", TypeAdapter(kind))
            for name, kind in (MESSAGES | _HTTP_BODIES).items()
        ],
        ref_template=_COMPONENT,
    )
    ref = {name: schema for (name, _), schema in refs.items()}
    events = {"type": "array", "items": ref["event"], "maxItems": limits.EVENTS_PER_POST}
    accepted = {"type": "object", "properties": {"accepted": {"type": "integer"}}}
    outage = {503: "Kafka or Redis is unavailable, a profile is being restored, or overload"}
    bad_body = {
        400: "The body is not valid",
        408: "The body arrived too slowly",
        413: "The body is too large",
    } | outage
    users, summaries = ref["summary-request"], ref["summaries"]
    request, event_request = ref["recommendation"], {"oneOf": [ref["event"], events]}
    unknown = {404: "Unknown user"} | outage
    operations: list[Any] = [
        ("post", "/v1/rerank", "Re-rank a list", request, 200, ref["reranked"], bad_body),
        ("post", "/v1/events", "Publish events", event_request, 202, accepted, bad_body),
        ("get", "/v1/users/{id}/profile", "A live profile", None, 200, ref["profile"], unknown),
        ("post", "/v1/profiles", "Summaries of many profiles", users, 200, summaries, bad_body),
        ("delete", "/v1/users/{id}", "Erase a user", None, 204, None, outage),
        ("get", "/v1/everybody", "The global centroids", None, 200, ref["everybody"], outage),
        ("post", "/v1/preview", "Preview a list", request, 200, ref["preview"], bad_body),
        ("get", "/v1/samples", "The demo's lists", None, 200, ref["samples"], {}),
        ("get", "/v1/status", "This worker's metrics", None, 200, ref["status"], {}),
        ("get", "/metrics", "Prometheus metrics", None, 200, None, {}),
    ]
    paths: dict[str, Any] = {
        path: {method: _build_operation(*details)} for method, path, *details in operations
    }
    paths["/healthz"] = {"get": _build_probe("Liveness", "An agent is stalled")}
    paths["/readyz"] = {"get": _build_probe("Readiness", "Starting, stopping or stalled")}
    paths["/v1/preview"]["parameters"] = _HOUR_PARAMETERS
    for path in ("/v1/users/{id}", "/v1/users/{id}/profile"):
        paths[path]["parameters"] = _USER_PARAMETERS
    return {
        "openapi": "3.1.0",
        "info": {"title": "Daypart", "version": version("daypart")},
        "security": [{"token": []}, {}],
        "components": {
            "schemas": definitions["$defs"],
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
        "paths": paths,
    }


def _build_content(schema: object) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema}}} if schema else {}


def _build_operation(
    summary: str, request: object, status: int, body: object, errors: dict[int, str]
) -> dict[str, Any]:
    errors = errors | {401: "The token is missing or wrong", 403: "Another origin or host"}
    responses = {
        str(code): {"description": text, **_build_content(_ERROR)} for code, text in errors.items()
    }
    if 503 in errors:
        responses["503"]["headers"] = {"Retry-After": _RETRY_AFTER}
    return {
        "summary": summary,
        **({"requestBody": {"required": True, **_build_content(request)}} if request else {}),
        "responses": {str(status): {"description": "Success", **_build_content(body)}, **responses},
    }


def _build_probe(summary: str, failure: str) -> dict[str, Any]:
    responses = {"200": {"description": "Healthy"}, "503": {"description": failure}}
    return {"summary": summary, "security": [], "responses": responses}
