"""The contract of every model, on each kind of feedback that it supports."""

import inspect
import itertools
import re

import model_data
import numpy as np
import pandas as pd
import pytest
from model_data import CONTEXTS

from daypart.batch.models import MODELS, create, load, save
from daypart.ranking.factor_model.factors import ExportedFactors
from daypart.ranking.keys import hash_ids
from daypart.schemas.errors import DaypartError

CASES = [(name, kind) for name, estimator in MODELS.items() for kind in sorted(estimator.learns)]


@pytest.fixture(scope="module", params=CASES, ids="-on-".join)
def case(request):
    name, kind = request.param
    make_rows = getattr(model_data, f"make_{kind}")
    return name, make_rows(), make_rows(500, seed=1)


@pytest.fixture(scope="module")
def model(case):
    name, rows, _ = case
    return create(name, seed=3).fit(rows, CONTEXTS)


@pytest.fixture
def queries(case):
    """Rows that mix known and unknown users, items and conditions."""
    values = [
        ["u1", "u2", "unknown-user"],
        ["i1", "i2", "unknown-item"],
        ["sad", "", "new"],
        ["out", "new"],
    ]
    combinations = pd.DataFrame(
        itertools.product(*values), columns=["user_id", "item_id", *CONTEXTS]
    )
    return pd.concat([case[2][combinations.columns].head(30), combinations], ignore_index=True)


def test_model_generalizes_to_held_out_rows(case, model):
    held_out = case[2]
    scores = model.predict(held_out)
    if model.predicts_ratings:
        assert (scores - held_out["rating"]).std() < 0.7 * held_out["rating"].std()
    elif "rating" in held_out:
        assert np.corrcoef(scores, held_out["rating"])[0, 1] > 0.2
    else:
        negatives = np.random.default_rng(0).choice(model.items, len(held_out))
        assert (scores > model.predict(held_out.assign(item_id=negatives))).mean() > 0.6


def test_the_same_seed_gives_the_same_model(case, model, queries):
    retrained = create(case[0], seed=3).fit(case[1], CONTEXTS)
    np.testing.assert_array_equal(retrained.predict(queries), model.predict(queries))


def test_save_and_load_round_trip(model, queries, tmp_path):
    save(model, tmp_path)
    loaded = load(tmp_path)
    np.testing.assert_array_equal(loaded.predict(queries), model.predict(queries))
    np.testing.assert_array_equal(
        loaded.recommend(queries, 5, exclude_seen=True),
        model.recommend(queries, 5, exclude_seen=True),
    )


@pytest.mark.parametrize("omitted_columns", [[], ["location"], CONTEXTS])
def test_cold_start_scores_are_finite_and_in_range(model, queries, omitted_columns):
    scores = model.predict(queries.drop(columns=omitted_columns))
    assert np.isfinite(scores).all()
    if model.predicts_ratings:
        assert ((scores >= 1) & (scores <= 5)).all()
        is_cold_start = (queries["user_id"] == "unknown-user") & (
            queries["item_id"] == "unknown-item"
        )
        assert scores[is_cold_start] == pytest.approx(3, abs=0.9)


def test_unknown_user_gets_a_ranked_list(model):
    top = model.recommend(pd.DataFrame({"user_id": ["unknown-user"]}), 1000)
    assert sorted(top.items[0]) == list(range(len(model.items)))
    assert top.scores[0, 0] > top.scores[0, -1]


def test_scores_are_independent_of_the_batch(model, queries):
    single_scores = [model.predict(queries.iloc[[row]])[0] for row in (0, 40, 83)]
    np.testing.assert_array_equal(single_scores, model.predict(queries)[[0, 40, 83]])


def test_recommendations_are_the_best_predictions(model, queries):
    user_queries = queries.drop(columns="item_id")
    grid = user_queries.merge(pd.DataFrame({"item_id": model.items}), how="cross")
    scores = model.predict(grid).reshape(len(user_queries), -1)
    top = model.recommend(user_queries, 7)
    np.testing.assert_allclose(top.scores, -np.sort(-scores)[:, :7], atol=1e-4)
    np.testing.assert_allclose(top.scores, np.take_along_axis(scores, top.items, 1), atol=1e-4)


def test_exclude_seen_omits_training_items(case, model):
    rows = case[1]
    top = model.recommend(pd.DataFrame({"user_id": ["u4"]}), 1000, exclude_seen=True)
    unseen = set(rows["item_id"]) - set(rows["item_id"][rows["user_id"] == "u4"])
    assert set(model.items[top.items[0, : len(unseen)]]) == unseen
    assert (top.items[0, len(unseen) :] == -1).all()


def test_empty_input_gives_empty_output(model, queries):
    assert model.predict(queries.head(0)).shape == (0,)
    assert model.recommend(queries.head(0), 3).items.shape == (0, 3)


def test_export_matches_predictions_or_raises(model, queries):
    if not model.trained.method.exports:
        with pytest.raises(DaypartError, match="can't be exported"):
            model.export_factors()
        return
    exported = ExportedFactors.from_arrays(model.export_factors().to_arrays())
    scores = exported.score(
        queries["user_id"].tolist(),
        queries[CONTEXTS].to_dict("records"),
        np.arange(len(queries) + 1),
        hash_ids(queries["item_id"]),
    )
    expected = np.where(queries["item_id"].isin(model.items), model.predict(queries), np.nan)
    np.testing.assert_allclose(scores.clip(1, 5) if model.predicts_ratings else scores, expected)


@pytest.mark.parametrize(("rows", "contexts"), [(1, CONTEXTS), (5, CONTEXTS), (100, [])])
def test_model_trains_on_minimal_input(case, queries, rows, contexts):
    model = create(case[0]).fit(case[1].head(rows), contexts)
    assert np.isfinite(model.predict(queries)).all()
    assert np.isfinite(model.recommend(queries, 1).scores).all()


@pytest.mark.parametrize("name", sorted(MODELS.keys() - {"auto"}))
def test_docstring_has_an_equation_and_a_citation(name):
    text = inspect.getdoc(MODELS[name])
    assert re.search(r"\n\n {4}.*=.*\n", text)
    assert re.search(r'",\s+(19|20)\d\d', text)
