"""Play counts, event types, and ratings that are implicit feedback."""

import model_data
import numpy as np
import pandas as pd
import pytest

from daypart import api
from daypart.batch.models import MODELS, create
from daypart.schemas.errors import DaypartError

PLAY_MODELS = [name for name, estimator in MODELS.items() if "plays" in estimator.learns]


def list_tracks(model, user, top=10, **options):
    [message] = model.recommend(pd.DataFrame({"user_id": [user]}), top, **options)
    return [candidate["track_id"] for candidate in message["candidates"]]


@pytest.mark.parametrize("column", ["count", "plays", "playcount"])
@pytest.mark.parametrize("name", ["popularity", "cbmf", "als"])
def test_play_counts_outweigh_row_counts(column, name):
    rows = [("a", "hit", 3e9), ("b", "hit", 2e9), ("c", "fair", 1e8), ("c", "unplayed", 0)]
    rows += [(user, "sampled", 1) for user in "abc"]
    model = api.train(pd.DataFrame(rows, columns=["user_id", "item_id", column]), name)
    assert list_tracks(model, "new") == ["hit", "fair", "sampled"]


@pytest.mark.parametrize("name", [name for name in PLAY_MODELS if name != "auto"])
def test_a_count_equals_that_many_rows(name):
    rows = model_data.make_plays(300)
    counts = np.random.default_rng(0).integers(1, 9, len(rows))
    settings = {"epochs": 3} if "epochs" in MODELS[name].model_fields else {}
    actual, expected = (
        create(name, settings).fit(data, ["mood"]).predict(rows)
        for data in (rows.assign(count=counts), rows.loc[rows.index.repeat(counts)])
    )
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("count", [-1, np.inf])
def test_an_invalid_count_is_rejected(count):
    with pytest.raises(DaypartError, match="every count"):
        create("popularity").fit(model_data.make_plays(5).assign(count=count))


def test_only_plays_likes_and_playlist_additions_are_positive():
    types = [
        "play",
        "",
        "like",
        "playlist_add",
        "skip",
        "dislike",
        "unlike",
        "undislike",
        "impression",
    ]
    rows = pd.DataFrame(
        {"user_id": "a", "track_id": [f"t-{name}" for name in types], "type": types}
    )
    rows["ms_played"] = np.where(rows["type"] == "like", 0, 90_000)
    model = api.train(rows, "popularity", contexts="all")
    assert model.recommender.trained.contexts == []
    assert set(list_tracks(model, "a")) == {"t-play", "t-", "t-like", "t-playlist_add"}


@pytest.mark.parametrize("name", ["popularity", "ease", "us-bpr", "cbmf"])
def test_skips_and_dislikes_are_seen_even_for_a_user_with_no_play(name, tmp_path):
    rows = [("other", track, "play", 90_000) for track in "vwxyz"]
    rows += [("a", "v", "play", 90_000), ("a", "w", "play", 900), ("a", "x", "dislike", None)]
    rows += [("a", "y", "impression", None), ("b", "v", "skip", None), ("b", "q", "skip", None)]
    frame = pd.DataFrame(rows, columns=["user_id", "track_id", "type", "ms_played"])
    api.train(frame, name).save(tmp_path)
    model = api.Model.load(tmp_path)
    for user, expected in {"a": "yz", "b": "wxyz", "new": "vwxyz"}.items():
        assert set(list_tracks(model, user, exclude_seen=True)) == set(expected)
    assert list_tracks(model, "b") == list_tracks(model, "new")


def make_clusters():
    """Make a 0/1 matrix of three clusters. User n has its cluster's items, except item n."""
    users, items = np.indices((21, 21)).reshape(2, -1)
    ratings = (users % 3 == items % 3) & (users != items)
    return pd.DataFrame({"user_id": users, "item_id": items, "rating": ratings.astype(int)})


@pytest.mark.parametrize("rows_filter", ["rating == 1", "user_id != item_id", "rating >= 0"])
def test_constant_and_binary_ratings_are_implicit_feedback(rows_filter, capsys):
    rows = make_clusters().query(rows_filter)
    model = api.train(rows)
    assert "play" in capsys.readouterr().err
    assert not model.recommender.predicts_ratings
    for user in map(str, range(21)):
        assert list_tracks(model, user, 1, exclude_seen=True) == [user]
    assert "ratings" not in api.evaluate(rows, "mf", folds=2).tables


def test_a_ratings_only_model_keeps_binary_ratings_and_rejects_constant_ones():
    assert api.train(make_clusters(), "shrunk", epochs=4).recommender.predicts_ratings
    with pytest.raises(DaypartError, match="needs a rating"):
        api.train(make_clusters().assign(rating=5), "shrunk")
