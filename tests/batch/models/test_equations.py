"""Each model against its own definition."""

import model_data
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from model_data import CONTEXTS

from daypart.batch.models import create, ease
from daypart.batch.models.top import select_top_items
from daypart.schemas.errors import DaypartError

RATINGS, PLAYS = model_data.make_ratings(), model_data.make_plays()
MOODS, LOCATIONS = ["happy", "sad", ""], ["home", "out"]


def predict_grid(model, **columns):
    """Predict for the Cartesian product of `columns`."""
    rows = pd.MultiIndex.from_product(columns.values(), names=list(columns)).to_frame(index=False)
    return model.predict(rows)


@pytest.fixture(scope="module")
def unclipped_ratings():
    """Ratings with two outliers, so that no prediction is clipped."""
    rows = RATINGS.copy()
    rows.loc[:1, "rating"] = [-3, 9]
    return rows


def test_cbmf_averages_over_a_dimension_that_is_not_given(unclipped_ratings):
    model, pair = (
        create("cbmf").fit(unclipped_ratings, CONTEXTS),
        {"user_id": ["u1"], "item_id": ["i1"]},
    )
    scores = predict_grid(model, **pair, mood=MOODS, location=LOCATIONS).reshape(3, 2)
    assert predict_grid(model, **pair, mood=MOODS) == pytest.approx(scores.mean(axis=1))
    assert predict_grid(model, **pair, location=LOCATIONS) == pytest.approx(scores.mean(axis=0))
    assert predict_grid(model, **pair) == pytest.approx(scores.mean())
    assert predict_grid(model, **pair, mood=["new"], location=LOCATIONS) == pytest.approx(
        scores.mean(axis=0)
    )


def test_cbmf_averages_over_all_contexts_in_one_that_never_occurred(unclipped_ratings):
    rows = unclipped_ratings[
        (unclipped_ratings["mood"] != "sad") | (unclipped_ratings["location"] != "out")
    ]
    model, pair = create("cbmf").fit(rows, CONTEXTS), {"user_id": ["u1"], "item_id": ["i1"]}
    assert predict_grid(model, **pair, mood=["sad"], location=["out"]) == pytest.approx(
        predict_grid(model, **pair)
    )


@pytest.mark.parametrize(("side", "other"), [("user_id", "item_id"), ("item_id", "user_id")])
def test_cbmf_gives_a_missing_bias_the_mean_of_its_context(unclipped_ratings, side, other):
    absent, *present = unclipped_ratings[side].unique()[::-1]
    rows = unclipped_ratings[
        (unclipped_ratings[side] != absent) | (unclipped_ratings["mood"] != "sad")
    ]
    model = create("cbmf", {"factors": 0}).fit(rows, ["mood"])
    fixed = {other: [unclipped_ratings[other][5]], "mood": ["sad"]}
    mean = predict_grid(model, **{side: present}, **fixed).mean()
    assert predict_grid(model, **{side: [absent, "new"]}, **fixed) == pytest.approx([mean, mean])


def test_an_empty_cell_is_a_condition_of_its_own():
    rows = RATINGS.assign(rating=np.where(RATINGS["mood"] == "", 5.0, 1.0))
    model = create("cbmf").fit(rows, ["mood"])
    pair = {"user_id": ["u1"], "item_id": ["i1"]}
    assert predict_grid(model, **pair, mood=["", None, "sad"]) == pytest.approx([5, 5, 1], abs=0.05)
    assert predict_grid(model, **pair) == pytest.approx(7 / 3, abs=0.05)


@pytest.mark.parametrize("name", ["cbmf", "shrunk"])
def test_memory_scales_with_observed_contexts(name):
    conditions = np.random.default_rng(0).integers(10, size=(300, 30)).astype(str)
    contexts = pd.DataFrame(conditions).add_prefix("d")  # 10³⁰ possible contexts
    model = create(name, {"epochs": 2}).fit(RATINGS.head(300).join(contexts), list(contexts))
    assert sum(array.nbytes for array in model.export_factors().to_arrays().values()) < 500_000


@pytest.mark.parametrize(
    ("name", "by_user", "by_item"),
    [
        ("camf-c", 0, 0),
        ("camf-ci", 0, 1),
        ("camf-cc", 0, 1),
        ("camf-cu", 1, 0),
        ("camf-cuci", 1, 1),
    ],
)
def test_camf_effects_belong_to_their_owners(unclipped_ratings, name, by_user, by_item):
    model = create(name).fit(unclipped_ratings, CONTEXTS)
    scores = predict_grid(
        model, user_id=["u1", "u2"], item_id=["i1", "i2", "i4"], mood=["happy", "sad"]
    )
    lift = (scores[::2] - scores[1::2]).reshape(2, 3)
    assert lift.mean() == pytest.approx(1.2, abs=0.4)
    assert (abs(lift[0, 0] - lift[1, 0]) > 1e-4) == by_user
    assert (abs(lift[0, 0] - lift[0, 1]) > 1e-4) == by_item
    # i1 and i4 share a category.
    assert (abs(lift[0, 0] - lift[0, 2]) > 1e-4) == (by_item and name != "camf-cc")


def test_camf_ics_scales_ratings_uniformly(unclipped_ratings):
    model = create("camf-ics").fit(unclipped_ratings, CONTEXTS)
    scores = predict_grid(model, user_id=["u1", "u2"], item_id=["i1"], mood=["happy", "sad"])
    assert scores[0] / scores[1] == pytest.approx(scores[2] / scores[3])
    assert scores[0] / scores[1] > 1.3


@pytest.mark.parametrize(("name", "side"), [("user-splitting", 0), ("item-splitting", 1)])
def test_only_owners_with_a_context_effect_are_split(name, side):
    is_affected = RATINGS.iloc[:, side].str[1:].eq("1") & RATINGS["mood"].eq("sad")
    noise = np.random.default_rng(0).normal(0, 0.2, len(RATINGS))
    model = create(name, {"threshold": 5, "factors": 0}).fit(
        RATINGS.assign(rating=4 - 2 * is_affected + noise), CONTEXTS
    )
    sad, happy = predict_grid(model, user_id=["u1"], item_id=["i1"], mood=["sad", "happy"])
    assert happy - sad > 1
    assert np.ptp(predict_grid(model, user_id=["u2"], item_id=["i2"], mood=MOODS)) == 0


@pytest.mark.parametrize("name", ["cbmf", "us-bpr", "camf-ci"])
def test_on_plays_the_context_changes_the_list(name):
    model = create(name).fit(PLAYS, ["mood"])
    scores = predict_grid(model, user_id=["u2"], mood=["happy", "sad"], item_id=["i2", "i196"])
    assert scores[0] - scores[1] > scores[2] - scores[3] + 0.5


@pytest.mark.parametrize("name", ["cbmf", "bpr", "als", "ease", "popularity"])
def test_unknown_user_ranks_popular_items_above_unknown_items(name):
    model, counts = create(name).fit(PLAYS), PLAYS["item_id"].value_counts()
    scores = predict_grid(model, user_id=["unknown-user"], item_id=[*counts.index, "unknown-item"])
    assert scores[:10].mean() > scores[-50:-1].mean()
    assert scores[-1] <= np.quantile(scores, 0.2)


def test_skips_are_not_plays():
    skips = PLAYS.head(500).assign(item_id="skipped", ms_played=29_999)
    played = PLAYS.assign(ms_played=np.resize([30_000, np.nan], len(PLAYS)))
    model = create("cbmf").fit(pd.concat([skips, played]), CONTEXTS)
    np.testing.assert_array_equal(
        model.predict(PLAYS), create("cbmf").fit(PLAYS, CONTEXTS).predict(PLAYS)
    )
    with pytest.raises(DaypartError, match="under 30 s is a skip"):
        create("cbmf").fit(skips)


def test_ratings_below_the_mean_are_not_plays():
    rows = pd.DataFrame({"user_id": [*"abcd"], "item_id": [*"xxxy"], "rating": [1, 1, 1, 5]})
    model = create("popularity").fit(rows)
    assert model.items[model.recommend(rows.head(1), 2).items[0]].tolist() == ["y", "x"]


@pytest.mark.parametrize("name", ["cbmf", "camf-ics", "shrunk"])
def test_predictions_scale_with_the_ratings(name):
    small = create(name, {"epochs": 10}).fit(RATINGS, CONTEXTS)
    large = create(name, {"epochs": 10}).fit(
        RATINGS.assign(rating=RATINGS["rating"] * 1e3), CONTEXTS
    )
    np.testing.assert_allclose(large.predict(RATINGS) / 1e3, small.predict(RATINGS), atol=0.01)


@pytest.mark.parametrize("users", [20, 600], ids=["solved by users", "solved by items"])
def test_ease_matches_its_closed_form(users):
    played = np.random.default_rng(0).random((users, 530)) < 0.2
    played[0] = True
    rows = pd.DataFrame(np.argwhere(played), columns=["user_id", "item_id"])
    v, w, h = played.sum(1) ** -0.5, played.sum(0) ** -0.25, played.sum(0) ** -0.15
    v, w, h = v / v.mean(), w / w.mean(), h / h.mean()
    damped = played * np.sqrt(v)[:, None] * w
    inverse = np.linalg.inv(damped.T @ damped + 100 * np.eye(530))
    expected = (played * w) @ (np.eye(530) - inverse / inverse.diagonal()) * h / w
    scores = predict_grid(create("ease").fit(rows), user_id=range(users), item_id=range(530))
    np.testing.assert_allclose(scores, expected.ravel(), atol=1e-4)


def test_ease_rejects_too_many_items():
    rows = pd.DataFrame({"user_id": "u", "item_id": range(ease.MAX_ITEMS + 1)})
    with pytest.raises(DaypartError, match="at most 25,000 items"):
        create("ease").fit(rows)


def test_divergence_is_an_error():
    with pytest.raises(DaypartError, match="diverged"):
        create("camf-cuci", {"learning_rate": 1}).fit(RATINGS, CONTEXTS)


@given(
    arrays(
        np.float32,
        st.sampled_from([(2, 12), (2, 600)]),
        elements=st.sampled_from([-np.inf, -1, 0, 0.5, 2]),
    ),
    st.integers(1, 12),
)
def test_top_items_match_a_stable_sort(table, top):
    order = np.argsort(-table, kind="stable")[:, :top]
    expected = np.where(np.take_along_axis(table, order, 1) > -np.inf, order, -1)
    np.testing.assert_array_equal(select_top_items(table, top).items, expected)
