"""Backlogs, whose parts are processed concurrently."""

import pandas as pd
from deployment import LONG_REDIS_TIMEOUT, Deployment
from oracle import check_all_profiles
from traffic import TRACKS, build_request, generate_events, to_keyed_messages

from daypart.stream.ingest.writer import SCRIPT_USERS


def test_each_partition_of_a_backlog_with_many_users_is_applied_once(services):
    # With one shard, each partition has more users than a script takes.
    events = generate_events(24_000, users=3 * SCRIPT_USERS)
    with Deployment(
        services | LONG_REDIS_TIMEOUT, history=16, shards=1, partitions=2
    ) as deployment:
        deployment.create_topics()
        deployment.load_catalog(TRACKS)
        messages = to_keyed_messages(pd.concat([events, events[::7]]))
        deployment.produce("events", [*messages[:9_000], ("u0", b"junk"), *messages[9_000:]])
        worker = deployment.start(role="profiles").wait_until_ready()
        deployment.wait_until_drained()
        check_all_profiles(deployment, events, TRACKS)
        assert worker.get_metric("events_total") == len(messages)
        assert deployment.run_json("dead-letters")["value_text"] == "junk"


def test_a_backlog_of_requests_gets_the_responses_of_lone_ones_in_order(deployment):
    deployment.produce("events", to_keyed_messages(generate_events(500)))
    deployment.start(role="profiles")
    deployment.wait_until_drained()
    requests = [
        build_request(f"r{n}", "u0", 200 - n % 150, timestamp=1_720_000_000) for n in range(300)
    ]
    deployment.produce("recommendations", [("u0", request) for request in requests])
    worker = deployment.start(role="rerank").wait_until_ready()
    deployment.wait_until_drained()
    responses = list(deployment.read_responses().values())
    assert [response["request_id"] for response in responses] == [f"r{n}" for n in range(300)]
    assert responses[::37] == list(map(worker.rerank, requests[::37]))
    assert {response["profile"] for response in responses} == {"personal"}
