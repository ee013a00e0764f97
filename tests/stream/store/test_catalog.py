import numpy as np
from sidecar import run_sidecar

from daypart.ranking.keys import hash_ids


async def publish_tracks(daypart, messages):
    await daypart.publish_messages("catalog", messages)
    await daypart.worker.generation.follower.sync_topics()


async def read_tracks(daypart, track_ids):
    catalog = daypart.worker.generation.catalog
    return await catalog.get_tracks(hash_ids(map(str, track_ids)), await catalog.read_version())


async def test_a_cache_smaller_than_the_catalogue_gives_the_same_features():
    vectors = np.random.default_rng(0).normal(size=(1_500, 128))
    tracks = [{"track_id": i, "taste": vector} for i, vector in enumerate(vectors.tolist())]
    async with run_sidecar(features="taste[128]", catalog_cache_mb=1) as daypart:
        await publish_tracks(daypart, tracks)
        for rows in np.random.default_rng(1).integers(0, len(tracks), (6, 400)):
            actual = await read_tracks(daypart, rows)
            np.testing.assert_allclose(actual.features, vectors[rows], rtol=0, atol=1e-6)


async def test_tracks_are_distinct_replaceable_and_deletable():
    colliding = [357473, 33491749]  # in their high 48 bits
    async with run_sidecar(features="a") as daypart:
        await publish_tracks(daypart, [{"track_id": t, "a": i} for i, t in enumerate(colliding)])
        assert (await read_tracks(daypart, colliding)).features.tolist() == [[0], [1]]

        await daypart.broker.send_messages("catalog", [(b"357473", None)])
        await publish_tracks(daypart, [{"track_id": 33491749, "explicit": True}, {"a": 1}])
        features, metadata = await read_tracks(daypart, colliding)
    assert np.isnan(features).all()
    assert metadata[["is_known", "is_explicit"]].tolist() == [(False, False), (True, True)]
    assert [letter["reason"] for letter in daypart.read_json("dead-letters")] == [
        "track_id: Field required"
    ]
