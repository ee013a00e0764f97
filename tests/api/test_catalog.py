import pandas as pd
from deployment import Deployment


def test_a_second_file_adds_fields_and_removes_none(services):
    with Deployment(services, features="energy", shards=2) as deployment:
        deployment.load_catalog(pd.DataFrame({"track_id": ["a", "b"], "energy": [0.25, 0.5]}))
        summary = deployment.load_catalog(pd.DataFrame({"track_id": ["a", "c"], "artist_id": "x"}))
        deployment.load_catalog(pd.DataFrame({"track_id": ["a"], "energy": [0.75]}))
        messages = deployment.read_json("catalog")
    assert summary == {"loaded": 0, "without_features": 2, "catalog": 3, "older_plays": 0}
    assert [message for message in messages if message["track_id"] == "a"] == [
        {"track_id": "a", "features": {"energy": 0.25}},
        {"track_id": "a", "artist_id": "x", "features": {"energy": 0.25}},
        {"track_id": "a", "artist_id": "x", "features": {"energy": 0.75}},
    ]
