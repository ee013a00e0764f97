"""Profiles and rankings depend on which events and tracks exist, not on how they arrive."""

import random

import pandas as pd
import pytest
from deployment import LONG_REDIS_TIMEOUT, Deployment
from oracle import check_all_profiles
from traffic import TRACKS, build_request, generate_events, to_keyed_messages

SETTINGS = {"history": 32, "shards": 4, "contexts": "time_of_day,activity", "context_values": 8}
CATALOG = TRACKS.assign(artist_id=[f"a{number % 40}" for number in range(len(TRACKS))])
EVENTS = generate_events(1_200, users=4)  # each user has about nine histories of them
EVENTS.loc[::3, "event_id"] = ""
EVENTS["context"] = [{"activity": f"a{number % 23}"} for number in range(len(EVENTS))]
USERS = sorted(set(EVENTS["user_id"]))


def split_randomly(rows, rng, part_count):
    """Shuffle `rows` with a third of them repeated, and cut them into `part_count` lists."""
    rows = rows + rng.choices(rows, k=len(rows) // 3)
    rng.shuffle(rows)
    cuts = sorted(rng.sample(range(1, len(rows)), part_count - 1))
    return [rows[start:end] for start, end in zip([0, *cuts], [*cuts, len(rows)], strict=True)]


def read_results(deployment, worker):
    """Return every number of the profiles, and every track's score, by a flat name."""
    results = {"profiles": deployment.read_profiles(USERS)}
    timestamp = int(EVENTS["timestamp"].max()) + 1
    for user in USERS:
        for scorer in "personal", "global", "blend":
            options = {"scorer": scorer, "timestamp": timestamp, "context": {"activity": "a1"}}
            response = worker.rerank(build_request("r", user, 520, **options))
            assert not response["degraded"]
            results[f"{user} {scorer}"] = {i["track_id"]: i["score"] for i in response["items"]}
    return pd.json_normalize(results).iloc[0].to_dict()


@pytest.fixture(scope="module")
def expected(create_service_environment):
    with Deployment(create_service_environment() | LONG_REDIS_TIMEOUT, **SETTINGS) as deployment:
        deployment.load_catalog(CATALOG)
        worker = deployment.start().wait_until_ready()
        deployment.ingest_events(to_keyed_messages(EVENTS))
        deployment.wait_until_recovered()
        check_all_profiles(deployment, EVENTS, CATALOG)
        return read_results(deployment, worker)


@pytest.mark.parametrize(("seed", "is_catalog_late"), [(0, False), (1, True)])
def test_any_order_gives_the_sorted_logs_result(services, expected, seed, is_catalog_late):
    rng = random.Random(seed)
    messages = [(rng.choice([key, None]), value) for key, value in to_keyed_messages(EVENTS)]
    tracks = [(track["track_id"], track) for track in CATALOG.to_dict("records")]
    steps = [("catalog", part) for part in split_randomly(tracks, rng, 4)]
    steps += [("events", part) for part in split_randomly(messages, rng, 12)]
    if is_catalog_late:
        steps = [steps[-1], *rng.sample(steps[:-1], len(steps) - 1)]
    with Deployment(services | LONG_REDIS_TIMEOUT, **SETTINGS) as deployment:
        deployment.create_topics()
        worker = deployment.start().wait_until_ready()
        for number, (topic, part) in enumerate(steps):
            deployment.produce(topic, part)
            if number == 3 and not is_catalog_late:
                assert deployment.load_catalog(CATALOG[:50])["catalog"] == len(CATALOG)
            deployment.wait_until_drained()
        if is_catalog_late:
            assert deployment.load_catalog(CATALOG[:50])["older_plays"] > 0
            deployment.run_json("rebuild")
            deployment.wait_until_switched()
        deployment.wait_until_recovered()
        assert read_results(deployment, worker) == pytest.approx(expected, abs=1e-6)
