"""The dashboard's routes, and authorization."""

import asyncio
import json
import re
from datetime import UTC, datetime, timedelta
from importlib.resources import files
from typing import get_args
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st
from listeners import FEATURES, build_event, build_request, send_sample_events
from pydantic import TypeAdapter
from sidecar import Sidecar, run_sidecar

from daypart.ranking.context import to_epoch_ms
from daypart.ranking.rules.registry import ADJUSTMENT_NAMES, FILTER_NAMES
from daypart.ranking.signals.compute import LINEAR_NAMES, SIGNAL_NAMES
from daypart.schemas import limits
from daypart.schemas.dashboard import Status
from daypart.schemas.errors import DaypartError
from daypart.schemas.messages import EventType
from daypart.stream.http.preview import find_next_hour

PAGE = files("daypart.stream.http.page")


async def get_json(daypart, path):
    async with daypart.http.get(path) as response:
        return await response.json()


async def post_json(daypart, path, body):
    async with daypart.http.post(path, json=body) as response:
        return await response.json()


def list_routes(daypart):
    """The method and path of each route."""
    routes = daypart.http.app.router.routes()
    return {(route.method, route.resource.canonical) for route in routes if route.method != "HEAD"}


def is_page(path):
    return path == "/" or path.startswith("/page/")


async def test_global_centroids_are_the_means_of_all_plays():
    async with run_sidecar(features=FEATURES) as daypart:
        assert await get_json(daypart, "/v1/everybody") == {"conditions": {}}
        await send_sample_events(daypart)
        times = (await get_json(daypart, "/v1/everybody"))["conditions"]["time_of_day"]
    assert set(times) == {"night", "morning"}
    assert times["morning"] == {
        "plays": 2,
        "centroid": pytest.approx({"energy": 0.7, "valence": 0.65}),
    }


async def test_status_reports_counters_and_agent_errors():
    async with run_sidecar(features=FEATURES) as daypart:
        await send_sample_events(daypart)
        await daypart.send(
            "events", [b"?", build_event("ann", "new", 0), build_event("ann", "new", 0)]
        )
        daypart.server.connected = False
        await daypart.publish_messages("events", [build_event("ann", "calm", 1)])
        assert (await post_json(daypart, "/v1/preview?hour=3", build_request("ann")))["answer"][
            "degraded"
        ]
        while not (status := await get_json(daypart, "/v1/status"))["agents"]["profiles"]["lag"]:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        assert (await daypart.http.get("/v1/everybody")).status == 503
    assert TypeAdapter(Status).validate_python(status) == status
    counts = ["events", "events_ignored", "unknown_tracks", "requests", "degraded", "redis_up"]
    assert [status[name] for name in counts] == [5, 1, 1, 1, 1, False]
    assert status["agents"]["profiles"]["dead_letters"] == 1
    assert "Redis" in status["agents"]["profiles"]["waiting"]
    assert status["agents"]["rerank"]["waiting"] is None


async def test_preview_equals_the_rerank_response_at_that_time():
    async with run_sidecar(features=FEATURES) as daypart:
        await send_sample_events(daypart)
        message = build_request("ann", context={"time_of_day": "evening"})
        preview = await post_json(daypart, "/v1/preview?hour=1", message)
        same = build_request("ann", timestamp="2024-03-05T16:00:00Z", explain=True)
        assert preview == {
            "local_time": "2024-03-06T01:00",
            "time_zone": "Asia/Tokyo",
            "answer": await post_json(daypart, "/v1/rerank", same),
            "tracks": {track: {"track_id": track} for track in ("mild", "calm", "loud")},
        }
        unmoved = await post_json(daypart, "/v1/preview", message)
        assert unmoved["answer"]["context"] == {"time_of_day": "evening"}
        for hour in ("24", "-1", "noon", ""):
            error_body = await post_json(daypart, f"/v1/preview?hour={hour}", message)
            assert error_body["error"].startswith("hour: ")
        for timestamp in ("0001-01-01T00:00:00+23:00", "9999-12-31T23:59:59-23:00"):
            assert "answer" in await post_json(
                daypart, "/v1/preview?hour=1", same | {"timestamp": timestamp}
            )


async def test_posted_events_keep_their_type_and_request_id():
    timestamp = "2024-03-05T08:00:00+09:00"
    events = [
        build_event("ann", "calm", timestamp, type=event_type, request_id="r1", event_id=event_type)
        for event_type in get_args(EventType)
    ]
    async with run_sidecar() as daypart:
        assert await post_json(daypart, "/v1/events", events) == {"accepted": len(events)}
        assert daypart.read_json("events") == events


def test_every_signal_and_rule_has_a_gloss():
    glossary = json.loads((PAGE / "glossary.json").read_text())
    filters = glossary.pop("filters")
    assert set(filters) == set(FILTER_NAMES)
    assert set(glossary["rules"]) == set(ADJUSTMENT_NAMES)
    glosses = {name: gloss for group in glossary.values() for name, gloss in group.items()}
    assert {*LINEAR_NAMES, *SIGNAL_NAMES, "similarity", "upstream"} - set(glosses) == set()
    assert all(label and description for label, description in glosses.values())
    assert len({label for label, _ in glosses.values()}) == len(glosses)


@given(
    st.datetimes(datetime(2000, 1, 1), datetime(2035, 1, 1))
    | st.datetimes(datetime(2024, 3, 29), datetime(2024, 4, 1)),
    st.integers(0, 23),
    st.sampled_from(["Europe/Berlin", "Asia/Kathmandu", "Australia/Lord_Howe", "America/Havana"]),
)
def test_next_hour_uses_the_local_time_zone(after, hour, zone):
    actual = datetime.fromtimestamp(
        find_next_hour(to_epoch_ms(after), hour, zone) / 1000, ZoneInfo(zone)
    )
    assert (actual.hour, actual.minute) == (hour, 0)
    assert timedelta(0) < actual - after.replace(tzinfo=UTC) < timedelta(days=2)


async def test_with_a_token_only_the_page_and_the_probes_are_public():
    async with run_sidecar(http_token="secret") as daypart:
        for method, path in list_routes(daypart):
            public = is_page(path) or path in {"/healthz", "/readyz"}
            for sent_token, allowed in (("", public), ("secre", public), ("secret", True)):
                headers = {"Authorization": f"Bearer {sent_token}"} if sent_token else {}
                response = await daypart.http.request(method, path, headers=headers)
                assert (response.status != 401) == allowed, (path, sent_token)


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Origin": "http://localhost:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
async def test_without_a_token_other_origins_get_only_the_page_and_the_probes(headers):
    async with run_sidecar() as daypart:
        for method, path in list_routes(daypart):
            response = await daypart.http.request(method, path, headers=headers)
            assert (response.status != 403) == (is_page(path) or path in {"/healthz", "/readyz"})
            assert "Access-Control-Allow-Origin" not in response.headers


async def test_non_loopback_address_requires_a_token():
    with pytest.raises(DaypartError, match="set DAYPART_HTTP_TOKEN"):
        Sidecar(http="0.0.0.0:6066")


async def test_failures_are_json():
    async with run_sidecar() as daypart:
        too_long = b" " * (limits.MESSAGE_BYTES + 1)
        for status, method, path, body in [
            (400, "POST", "/v1/preview", b"{"),
            (404, "GET", "/page/__init__.py", None),
            (404, "GET", "/v1/users/nobody/profile", None),
            (405, "GET", "/v1/rerank", None),
            (413, "POST", "/v1/rerank", too_long),
            (413, "POST", "/v1/preview", too_long),
        ]:
            response = await daypart.http.request(method, path, data=body)
            assert response.status == status
            assert (await response.json())["error"]


async def test_the_openapi_document_holds_every_route_and_every_schema_that_it_names():
    async with run_sidecar() as daypart:
        document = await get_json(daypart, "/openapi.json")
        served = {call for call in list_routes(daypart) if not is_page(call[1])}
    paths = document["paths"]
    described = {
        (verb.upper(), path) for path in paths for verb in set(paths[path]) - {"parameters"}
    }
    assert served - described == {("GET", "/openapi.json")}
    assert described <= served
    named = set(re.findall(r"#/components/schemas/(\w+)", str(document)))
    for path in ("/v1/rerank", "/v1/events", "/v1/preview", "/v1/profiles"):
        responses = paths[path]["post"]["responses"]
        assert "408" in responses
        assert "Retry-After" in responses["503"]["headers"]
    assert {"Status", "Preview"} <= named <= set(document["components"]["schemas"])


async def test_the_page_allows_no_framing_no_inline_code_and_no_outside_source():
    async with run_sidecar() as daypart:
        headers = (await daypart.http.get("/")).headers
    policy = dict(rule.split(" ", 1) for rule in headers["Content-Security-Policy"].split("; "))
    assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
    assert set(policy.values()) == {"'none'", "'self'", "data:", "'script'"}
    assert policy["require-trusted-types-for"] == "'script'"  # makes `innerHTML` throw
