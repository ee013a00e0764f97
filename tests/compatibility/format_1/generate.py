"""Write the format-1 fixtures beside this file, from synthetic data, on real Kafka and Redis.

Run it with the Python of an installation of commit d82592d, which `make .venv/release/installed`
creates. The fixtures record what that release stored, so no later version may regenerate them.

    PYTHONPATH=scripts .venv/release/bin/python tests/compatibility/format_1/generate.py
"""

import gzip
import json
import os
import shutil
import subprocess
import sys
import time
import urllib.request
from contextlib import chdir
from importlib.metadata import version
from pathlib import Path

import redis
from services import HOST, Kafka, Redis, find_free_port, wait_until

from daypart import api

DAYPART = Path(sys.executable).with_name("daypart")
SETTINGS = {
    "DAYPART_CONTEXTS": "time_of_day,activity",
    "DAYPART_HISTORY": "64",
    "DAYPART_SHARDS": "4",
    "DAYPART_PROFILE_IDLE_DAYS": "36500",  # The dump holds absolute expiry times.
}
# Histories below, at and above DAYPART_HISTORY. The other users keep all of their events.
EVENT_COUNTS = {"u1": 20, "u2": 63, "u3": 64, "u4": 65}
ERASED_USER = "u5"


def run_command(arguments):
    subprocess.run([DAYPART, *arguments.split()], check=True, stdout=subprocess.DEVNULL)


def send_request(path, body=None):
    url = f"http://{os.environ['DAYPART_HTTP']}{path}"
    with urllib.request.urlopen(url, body and json.dumps(body).encode(), timeout=30) as response:
        return json.load(response)


def write_inputs(dataset):
    """Write the events, the catalogue and the rows to predict, and return the events."""
    catalog = dataset.catalog().drop(columns="style")
    catalog[catalog.index % 7 != 0].to_csv("tracks.csv", index=False)
    frame = dataset.events()
    frame = frame[frame.groupby("user_id").cumcount() < frame.user_id.map(EVENT_COUNTS).fillna(1e9)]
    frame = frame[["event_id", "user_id", "track_id", "timestamp", "time_zone", "ms_played"]]
    frame[::25].to_csv("prediction_rows.csv", index=False)
    events = json.loads(frame.to_json(orient="records", date_format="iso"))
    for index, event in enumerate(events):
        if index % 3 == 0:
            del event["event_id"]
        if activity := ("running", "commute", None, None)[index // 10 % 4]:
            event["context"] = {"activity": activity}
    with gzip.open("events.jsonl.gz", "wt") as file:
        file.writelines(f"{json.dumps(event)}\n" for event in events)
    return events


def build_requests(dataset):
    """Build a request for each scorer, user and context, days after the last event."""
    candidates = [
        {"track_id": track_id, "score": 1 - index / 16}
        for index, track_id in enumerate([*dataset.track_ids[::5], "unknown-track"])
    ]
    return [
        {"request_id": "r", "user_id": user_id, "scorer": scorer, "candidates": candidates} | fields
        for scorer in ("personal", "global", "blend")
        for user_id in [*dataset.user_ids, "unknown-user"]
        for fields in (
            {"timestamp": "2024-01-25T08:00:00Z"},
            {"timestamp": "2024-01-25T19:00:00Z", "context": {"activity": "running"}},
        )
    ]


def record_store(dataset, event_count):
    """Fill Redis through a worker, and return what the worker then serves."""
    run_command("catalog load tracks.csv")
    run_command("weights publish weights")
    with subprocess.Popen([DAYPART, "worker"]) as worker:
        try:
            wait_until(lambda: send_request("/readyz"), 240, ignored_errors=(OSError,))
            run_command("send events.jsonl.gz")
            wait_until(lambda: send_request("/v1/status")["events"] == event_count, 240)
            run_command(f"forget {ERASED_USER}")
            time.sleep(5)  # The worker caches the global centroids.
            user_ids = dataset.user_ids.drop(ERASED_USER)
            return {
                "settings": SETTINGS,
                "erased_user": ERASED_USER,
                "profiles": [send_request(f"/v1/users/{user_id}/profile") for user_id in user_ids],
                "global_profile": send_request("/v1/everybody"),
                "exchanges": [
                    {"request": request, "response": send_request("/v1/rerank", request)}
                    for request in build_requests(dataset)
                ],
            }
        finally:
            worker.terminate()


def main():
    if version("daypart") != "0.1.0":
        sys.exit(f"generate.py needs daypart 0.1.0, not {version('daypart')}")
    os.environ.update(SETTINGS)
    dataset = api.Synthetic(users=10, tracks=72, days=21, seed=0)
    events = write_inputs(dataset)
    run_command(
        "train events.jsonl.gz --model cbmf --context time_of_day --set factors=4 --out model"
    )
    run_command("predict model prediction_rows.csv --out predictions.csv")
    run_command(
        "fit --events events.jsonl.gz --tracks tracks.csv --every 5 --attach model --out weights"
    )
    with Kafka() as kafka, Redis() as server:
        os.environ.update(kafka.environment | server.environment)
        os.environ["DAYPART_HTTP"] = f"{HOST}:{find_free_port()}"
        expected = record_store(dataset, len(events))
        redis.Redis.from_url(server.url).save()
        shutil.copy(server.directory / "dump.rdb", "dump.rdb")
    Path("expected.json.gz").write_bytes(gzip.compress(json.dumps(expected).encode()))


if __name__ == "__main__":
    with chdir(Path(__file__).parent):
        main()
