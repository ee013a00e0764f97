"""The worker against independent references: replay, pandas, and the paper's formula."""

import json

import pandas as pd
import pytest
from deployment import LONG_REDIS_TIMEOUT, Deployment
from oracle import (
    FEATURES,
    check_all_profiles,
    check_list,
    compute_centroids,
    compute_paper_scores,
    scale_vectors,
)
from traffic import get_track_ids

from daypart.batch.synthetic import Synthetic

CONFIG = """
[surfaces.radio]
cooldown_minutes = 120
artist_gap = 2
exclude_explicit = true
repeat_share = 0.3
"""


def test_the_worker_and_replay_give_the_same_lists(services, tmp_path):
    (config := tmp_path / "daypart.toml").write_text(CONFIG)
    synthetic = Synthetic(users=12, tracks=300, days=20, feedback=True)
    events, tracks = synthetic.events(), synthetic.catalog()[:290]
    timestamps = events["timestamp"].quantile([0, 0.1, 0.5, 0.8, 1], "nearest").tolist()
    scorers = [{}, {"explain": True, "limit": 10}, {"scorer": "personal"}, {"scorer": "global"}]
    scorers += [{"surface": "discover"}, {"surface": "radio", "exclude": ["t3"]}]
    candidates = [{"track_id": f"t{n}", "score": -n} for n in range(1, 301, 2)]
    requested = [
        {"request_id": f"{timestamp}-{user}-{index}", "user_id": user, "timestamp": timestamp}
        | {"candidates": candidates, **options}
        for timestamp in timestamps
        for user in [*events["user_id"].unique(), "stranger"]
        for index, options in enumerate(scorers)
    ]
    # Short enough that the histories wrap around.
    with Deployment(
        services | LONG_REDIS_TIMEOUT, config=config, history=128, contexts="time_of_day,day_type"
    ) as deployment:
        deployment.start()
        deployment.load_catalog(tracks)
        for before, timestamp in zip([0, *timestamps], timestamps, strict=False):
            earlier = events[events["timestamp"].between(before, timestamp, "right")]
            deployment.run_json("send", deployment.write_csv("part.csv", earlier))
            deployment.wait_until_drained()
            due = [(None, item) for item in requested if item["timestamp"] == timestamp]
            deployment.produce("recommendations", due)
            deployment.wait_until_drained("rerank")
        live = deployment.read_responses()

        requests, out = deployment.directory / "requests.jsonl", deployment.directory / "out.jsonl"
        requests.write_text("\n".join(map(json.dumps, requested)))
        deployment.run_json(
            *("replay", "--events", deployment.write_csv("events.csv", events), "--out", out),
            *("--tracks", deployment.directory / "tracks.csv", "--requests", requests),
        )
        replayed = list(map(json.loads, out.read_text().splitlines()))

    assert len(replayed) == len(live) == len(requested)
    assert events.groupby("user_id").size().max() > 128
    assert (
        sum(a["scorer"] == "blend" and get_track_ids(a)[:3] != ["t1", "t3", "t5"] for a in replayed)
        > 50
    )
    for offline in replayed:
        online = live[offline["request_id"]]
        assert get_track_ids(online) == get_track_ids(offline), offline["request_id"]
        assert get_scores(online) == pytest.approx(get_scores(offline), abs=1e-6)
        assert online | {"items": None} == offline | {"items": None}


def get_scores(response):
    return [item["score"] for item in response["items"]]


def test_real_listening_data_is_reranked_end_to_end(services, shared):
    directory = shared / "data" / "listening"
    tracks = pd.read_csv(directory / "tracks.csv.gz")
    events = pd.read_csv(directory / "events.csv.gz", parse_dates=["timestamp"])
    events = events.assign(timestamp=events["timestamp"].dt.as_unit("ms").astype(int))
    events["time_zone"] = "UTC"
    personal = compute_centroids(events, tracks, ["user_id"])
    global_centroids = compute_centroids(events, tracks, [])
    users = [*events["user_id"].unique(), "stranger"]
    rows = pd.MultiIndex.from_product(
        [users, global_centroids.index], names=["user_id", "time_of_day"]
    )

    with Deployment(services | LONG_REDIS_TIMEOUT, scorer="personal") as deployment:
        deployment.start()
        assert deployment.run_json("catalog", "load", directory / "tracks.csv.gz")["loaded"] == len(
            tracks
        )
        assert (
            deployment.run_json("send", directory / "events.csv.gz")["sent"]
            == len(events)
            == 308_468
        )
        model = deployment.directory / "model"
        deployment.run_json(
            *("train", directory / "events.csv.gz", "--model", "cbmf", "--context", "time_of_day"),
            *("--set", "epochs=3", "--out", model),
        )
        deployment.wait_until_drained()
        print("largest centroid error:", check_all_profiles(deployment, events, tracks))
        requested_rows = deployment.write_csv("wanted.csv", rows.to_frame())
        assert (
            deployment.run("recommend", model, requested_rows, "--top", 100, "--publish").status
            == 0
        )
        responses, published = deployment.read_responses(), deployment.read_json("recommendations")

    assert len(responses) == len(published) == len(rows)
    vectors_by_track = scale_vectors(tracks).T.to_dict("list")
    for request in published:
        key = request["user_id"], request["context"]["time_of_day"]
        known = key in personal.index
        centroid = personal.loc[key, FEATURES] if known else global_centroids.loc[key[1], FEATURES]
        response = responses[request["request_id"]]
        assert response["profile"] == ("personal" if known else "global")
        assert len(response["items"]) == 100
        check_list(
            response,
            compute_paper_scores(request["candidates"], centroid.tolist(), vectors_by_track),
        )
