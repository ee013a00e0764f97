import model_data
import numpy as np
import pandas as pd
import pytest

from daypart import api

RATINGS = model_data.make_ratings(600)
RNG = np.random.default_rng(1)


def get_contexts(rows, **arguments):
    return api.evaluate(rows, "popularity", folds=2, **arguments).facts["contexts"]


def test_the_default_is_the_contexts_of_the_file(capsys):
    assert get_contexts(RATINGS) == "mood, location"
    assert capsys.readouterr().err.endswith(": category\n")
    assert get_contexts(RATINGS, contexts="none") == "none"
    assert get_contexts(RATINGS, contexts="category") == "category"
    assert get_contexts(RATINGS, fold_column="location") == "mood"


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("visit", np.arange(600) // 3),
        ("deviceId", RNG.integers(4, size=600)),
        ("remark", RNG.choice(["it was a very long song", "fine"], 600)),
        ("essay", "word " * 300),
        ("tags", [["a", "b"], ["c"]] * 300),
        ("constant", "x"),
        ("fold", RNG.integers(3, size=600)),
        ("skipped", RNG.choice(["yes", "no"], 600)),
        ("verdict", np.where(RATINGS["rating"].round() == 5, "top", "other")),
        ("quality", (RATINGS["rating"] + RNG.normal(0, 0.4, 600)).round()),
        ("age", RATINGS["user_id"].str[-1]),
    ],
)
def test_identifiers_text_labels_and_attributes_are_not_contexts(name, values):
    rows = RATINGS.assign(rating=RATINGS["rating"].round(), **{name: values})
    assert get_contexts(rows) == "mood, location"


def test_the_time_of_day_follows_from_a_timestamp():
    events = api.Synthetic(users=8, tracks=60, days=5, feedback=True).events()
    default, explicit = (
        api.evaluate(events, "cbmf:epochs=2", contexts=names, split="time")
        for names in ((), "time_of_day")
    )
    assert default.facts["contexts"] == "time_of_day"
    pd.testing.assert_frame_equal(default.frame(), explicit.frame())


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_a_date_and_a_time_column_give_only_the_time_of_day(tmp_path, suffix):
    rows = model_data.make_plays(200)[["user_id", "item_id"]].assign(
        date=RNG.choice(["2024-03-04", "2024-03-05"], 200),
        time=RNG.choice(["08:00:00Z", "21:00:00Z"], 200),
    )
    rows.to_csv(tmp_path / "plays.csv", index=False)
    rows.assign(tags=[["a"], ["b"]] * 100).to_json(
        tmp_path / "plays.jsonl", orient="records", lines=True
    )
    assert get_contexts(tmp_path / f"plays.{suffix}") == "time_of_day"
