"""`auto` and context selection."""

import model_data
import numpy as np
import pytest
from model_data import CONTEXTS

from daypart.batch.models import create, validation
from daypart.batch.models.selection import select_contexts


def test_auto_selects_factors_for_clustered_users():
    trained = create("auto").fit(model_data.make_ratings(), CONTEXTS).trained
    assert trained.method.factors > 0
    assert trained.trials[0].value > 1.2 * min(trial.value for trial in trained.trials)


def test_auto_selects_a_contextual_model_for_context_dependent_plays():
    rows = model_data.make_plays().assign(timestamp=np.arange(3000))
    assert create("auto").fit(rows, ["mood"]).trained.method.name == "cbmf"


@pytest.mark.parametrize("make_rows", [model_data.make_ratings, model_data.make_plays])
def test_selection_keeps_only_the_informative_dimension(make_rows):
    selection = select_contexts(create("cbmf"), make_rows(), CONTEXTS)
    assert selection.selected == ("mood",)
    assert set(selection.values) == {(), ("mood",), ("location",), ("mood", "location")}


def test_large_data_is_validated_on_a_sample_of_users(monkeypatch):
    monkeypatch.setattr(validation, "_MAX_ROWS", 1000)
    split = validation.Validation(model_data.make_ratings(), CONTEXTS, seed=0)
    assert 200 <= len(split.evaluate(create("mf").method, []).gains) < 230
