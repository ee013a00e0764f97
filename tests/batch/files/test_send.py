"""`daypart send`, on real Kafka and Redis."""

import json

import pytest
from deployment import Deployment
from services import find_free_port

from daypart.stream.store.catalog import Catalog

SCROBBLES = (
    "artist,track,ts,email,activity\n"
    "Tern,Rain,1700000300,ada@example.com,run\nWren,Time,1700000000,ada@example.com,\n"
)


@pytest.fixture
def deployment(services):
    with Deployment(services, partitions=1) as deployment:
        yield deployment


def test_only_configured_columns_are_sent(deployment, write_file):
    path = write_file(SCROBBLES)
    status, out, err = deployment.run("send", path, "--user", "ada", contexts="activity")
    assert (status, out.splitlines()[0]) == (0, "Sent 2 tracks to the catalogue.")
    assert "columns not sent (1): email." in err
    assert deployment.read_json("events") == [
        {"user_id": "ada", "track_id": "Wren - Time", "timestamp": "2023-11-14T22:13:20.000Z"},
        {
            "user_id": "ada",
            "track_id": "Tern - Rain",
            "timestamp": "2023-11-14T22:18:20.000Z",
            "context": {"activity": "run"},
        },
    ]
    path = write_file("request_id,user_id,track_id,ip,activity\nr,u,a,192.0.2.1,run\n")
    assert deployment.run_json("send", path, contexts="activity")["omitted_columns"] == ["ip"]
    assert deployment.read_json("recommendations")[0]["context"] == {"activity": "run"}


def test_catalog_entries_are_replaced_only_on_request(deployment, write_file):
    def send_scrobbles(*options):
        return deployment.run_json("send", write_file(SCROBBLES), "--user", "ada", *options)

    def read_genres():
        tracks = {m.key(): json.loads(m.value()) for m in deployment.read_messages("catalog")}
        return {key: track.get("genres") for key, track in tracks.items()}

    deployment.create_topics()
    entry = {"track_id": "Tern - Rain", "genres": ["folk"]}
    deployment.produce("catalog", [(b"Tern - Rain", json.dumps(entry).encode())])
    assert send_scrobbles("--catalog", "none")["tracks"] == 0
    assert send_scrobbles()["tracks"] == 1
    assert read_genres() == {b"Tern - Rain": ["folk"], b"Wren - Time": None}
    assert send_scrobbles("--catalog", "all")["tracks"] == 2
    assert read_genres() == {b"Tern - Rain": None, b"Wren - Time": None}


@pytest.mark.parametrize("cause", ["could not be read", "Redis holds tracks"])
def test_no_track_is_sent_if_the_catalog_may_have_it(deployment, write_file, monkeypatch, cause):
    async def count_tracks(_):
        return 1, 1

    overrides = {"redis": f"redis://127.0.0.1:{find_free_port()}"} if "read" in cause else {}
    if not overrides:  # as after an upgrade from a release with no catalogue topic
        monkeypatch.setattr(Catalog, "count_tracks", count_tracks)
    result = deployment.run_json("send", write_file(SCROBBLES), "--user", "ada", **overrides)
    assert (result["sent"], result["tracks"]) == (2, 0)
    assert cause in result["warnings"][0]
