"""Property tests: no input crashes or stalls the worker, or is lost."""

import asyncio
import json
import math
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sidecar import run_sidecar
from yarl import URL

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3)
    ),
    max_leaves=6,
)
numbers = st.floats() | st.floats(-2, 2)
tracks = st.sampled_from(["a", "b", 3]) | st.text(min_size=1, max_size=3)
common = {
    "timestamp": st.datetimes().map(str) | st.integers(-(2**45), 2**48) | st.just(1_700_000_000),
    "user_id": st.sampled_from(["u", "v"]),
}
extras = {
    "time_zone": st.sampled_from(["Pacific/Kiritimati", "-23:59", "", None]),
    "context": st.dictionaries(
        st.sampled_from(["mood", "time_of_day"]), st.text(max_size=3) | numbers
    ),
}
events = st.fixed_dictionaries(
    {"track_id": tracks, **common},
    optional={
        "features": st.fixed_dictionaries({"a": numbers, "b": st.lists(numbers, max_size=2)}),
        "ms_played": numbers,
        **extras,
    },
)
candidate = st.fixed_dictionaries({"track_id": tracks}, optional={"score": numbers})
requests = st.fixed_dictionaries(
    {"request_id": st.just("r"), "candidates": st.lists(candidate, max_size=5), **common},
    optional={
        "scorer": st.sampled_from(["blend", "personal", "global", "upstream"]),
        "lambda": st.floats(0, 1),
        "opposite": st.booleans(),
        "explain": st.booleans(),
        "limit": st.integers(0, 10**30),
        **extras,
    },
)


@st.composite
def corrupt_messages(draw, messages):
    message = draw(messages)
    return message | {draw(st.sampled_from(sorted(message))): draw(json_values)}


def build_payloads(messages):
    as_json = (
        (messages | messages | corrupt_messages(messages) | json_values)
        .map(json.dumps)
        .map(str.encode)
    )
    return as_json | as_json | st.binary(max_size=30)


@pytest.fixture(scope="module")
def live():
    """One worker for all examples, and a way to run a coroutine beside it."""
    with asyncio.Runner() as runner:
        started, done = runner.get_loop().create_future(), asyncio.Event()

        async def serve_sidecar():
            async with run_sidecar(features="a,b[1]", contexts="mood,time_of_day+mood") as daypart:
                started.set_result(daypart)
                await done.wait()

        serving = runner.get_loop().create_task(serve_sidecar())
        daypart = runner.get_loop().run_until_complete(started)
        yield daypart, lambda coroutine: runner.run(asyncio.wait_for(coroutine, 60))
        done.set()
        runner.get_loop().run_until_complete(serving)


def assert_valid_response(response):
    scores = [item["score"] for item in response["items"]]
    assert all(map(math.isfinite, scores))
    assert scores == sorted(scores, reverse=True)
    assert not response["degraded"]


async def count_processed_events(daypart):
    profiles = [await daypart.profile(user) for user in "uv"]
    for profile in filter(None, profiles):
        json.dumps(profile, allow_nan=False)
    read = daypart.worker.metrics.registry.get_sample_value("daypart_events_total")
    return read + len(daypart.broker.get_topic("dead-letters").messages)


@settings(max_examples=60)
@given(
    st.lists(build_payloads(events) | st.none(), max_size=8),
    st.lists(build_payloads(requests) | st.none(), max_size=8),
)
def test_every_message_is_processed_or_a_dead_letter(live, plays, lists):
    daypart, run = live
    run(daypart.send("events", []))
    before = run(count_processed_events(daypart))
    run(daypart.send("events", plays))
    assert run(count_processed_events(daypart)) == before + len(plays)

    response_count, dead_letter_count = (
        len(daypart.read_json("reranked")),
        len(daypart.read_json("dead-letters")),
    )
    run(daypart.send("recommendations", lists))
    responses = daypart.read_json("reranked")[response_count:]
    assert len(responses) + len(daypart.read_json("dead-letters")) - dead_letter_count == len(lists)
    for response in responses:
        assert_valid_response(response)


async def send_request(daypart, method, path, body):
    async with daypart.http.request(method, URL(path, encoded=True), data=body) as response:
        return response.status, await response.read()


@settings(max_examples=100)
@given(build_payloads(requests))
def test_rerank_route_returns_a_list_or_an_error(live, body):
    daypart, run = live
    status, response = run(send_request(daypart, "POST", "/v1/rerank", body))
    if status == 200:
        assert_valid_response(json.loads(response))
    else:
        assert status == 400
        assert json.loads(response)["error"]


@settings(max_examples=100)
@given(build_payloads(events) | st.lists(events, max_size=3).map(json.dumps))
def test_the_events_route_publishes_all_or_nothing(live, body):
    daypart, run = live
    before = len(daypart.broker.get_topic("events").messages)
    dead_letter_count = len(daypart.read_json("dead-letters"))
    status, response = run(send_request(daypart, "POST", "/v1/events", body))
    run(daypart.send("events", []))
    assert status in {202, 400}
    assert len(daypart.broker.get_topic("events").messages) - before == json.loads(response).get(
        "accepted", 0
    )
    assert all(
        "distinct values" in item["reason"]
        for item in daypart.read_json("dead-letters")[dead_letter_count:]
    )


@settings(max_examples=60)
@given(
    st.binary(min_size=3, max_size=12) | st.text(min_size=3),
    build_payloads(json_values.map(lambda x: {"x": x})),
)
def test_every_other_route_survives_any_id_and_any_body(live, user, body):
    daypart, run = live
    for route in daypart.http.app.router.routes():
        path = route.resource.canonical.replace("{id}", quote(user, safe=""))
        status, _ = run(send_request(daypart, route.method, path, body))
        assert status < 500, (route, status)
