import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daypart.batch.evaluation.offline.evaluate import evaluate
from daypart.batch.evaluation.splits import split_by_column, split_randomly
from daypart.cli.main import main
from daypart.schemas.errors import DaypartError


def parse_table(text):
    header, *rows = (line.split(",") for line in text.split())
    return pd.DataFrame(rows, columns=header)


@given(st.lists(st.tuples(*[st.integers(0, 4)] * 2), min_size=1), st.integers(2, 4), st.booleans())
def test_random_folds_test_each_row_once_and_keep_repeated_plays_together(pairs, count, rated):
    rows = pd.DataFrame([*pairs, (5, 0), (5, 1), (5, 2)], columns=["user_id", "item_id"])
    folds = split_randomly(rows.assign(rating=1) if rated else rows, count).folds
    assert (sum(fold.test for fold in folds) == 1).all()
    for fold in folds:
        assert fold.test.any()
        assert (fold.train != fold.test).all()
        assert rated or rows[fold.train].merge(rows[fold.test]).empty


def test_a_row_with_no_fold_is_neither_trained_nor_tested_on():
    folds = split_by_column(pd.DataFrame({"fold": ["10", "", "2.0", "2"]}), "fold").folds
    assert [(fold.name, fold.train.tolist(), fold.test.tolist()) for fold in folds] == [
        ("2", [True, False, False, False], [False, False, True, True]),
        ("10", [False, False, True, True], [True, False, False, False]),
    ]


def test_a_contextual_model_wins_where_context_matters(synthetic_ratings):
    report = evaluate(synthetic_ratings, "mf,cbmf,popularity", contexts="all", folds=3)
    errors = report.frame("ratings").set_index("model")
    assert errors.index.tolist() == ["mf", "cbmf"]
    assert errors.rmse_high["cbmf"] < 0.4 < errors.rmse_low["mf"]
    assert errors.against_best_low["mf"] > 1
    assert errors.ndcg["cbmf"] > errors.ndcg["mf"]
    assert report.frame("lists").model.tolist() == ["mf", "cbmf", "popularity"]


def test_test_rows_do_not_leak_into_training(synthetic_ratings):
    noise = synthetic_ratings.assign(rating=np.random.default_rng(0).normal(size=1_200))
    report = evaluate(noise, "cbmf:factors=30:shrinkage=0", contexts="mood", folds=3)
    assert report.frame("ratings").rmse[0] > 0.99 * noise.rating.std()


def test_results_are_deterministic_for_a_seed(synthetic_ratings):
    first, repeated, other = (
        evaluate(synthetic_ratings, "mf", seed=s).to_json() for s in (1, 1, 2)
    )
    assert first == repeated != other


def test_time_split_matches_a_worked_example():
    plays = parse_table("""
        user_id,track_id,timestamp,ms_played
        a,hit,2024-01-01,90000 b,hit,2024-01-01,90000 c,hit,2024-01-01,90000
        b,second,2024-01-01,90000 c,second,2024-01-01,90000 c,third,2024-01-01,90000
        a,hit,2024-02-01,90000 a,third,2024-02-01,90000 a,third,2024-02-02,90000
        a,brand-new,2024-02-01,90000 a,second,2024-02-01,2000
    """)
    report = evaluate(plays, "popularity", since="2024-02-01")
    # Relevant are hit, third and brand-new. The list is hit, second, third.
    assert report.frame("lists")["map"][0] == pytest.approx((1 + 2 / 3) / 3)
    assert report.frame("unheard")["map"][0] == pytest.approx((1 / 2) / 2)
    assert (
        evaluate(plays, "popularity", split="time")
        .facts["split"]
        .startswith("tested from 2024-02-01")
    )


def test_a_log_of_only_repeats_has_no_unheard_table():
    plays = parse_table("user_id,track_id,timestamp a,x,2024-01-01 a,x,2024-02-01")
    report = evaluate(plays, "popularity", split="time")
    assert list(report.tables) == ["lists", "folds"]
    assert report.frame()["map"][0] == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"models": "nonesuch"}, "no model 'nonesuch'"),
        ({"models": "mf:factors"}, "name:setting=value"),
        ({"models": "mf:colour=red"}, "no setting 'colour'"),
        ({"contexts": "weather"}, "context weather"),
        ({"contexts": "rating"}, "rating can't be"),
        ({"contexts": "user_id"}, "user_id can't be"),
        ({"fold_column": "rating"}, "rating can't be"),
        ({"folds": 1}, "at least 2"),
        ({"folds": 10**9}, "at most 100"),
        ({"seed": -1}, "negative"),
        ({"k": 0}, "k must be"),
        ({"sizes": [0]}, "sizes must be"),
        ({"split": "time"}, "needs a timestamp"),
        ({"split": "later"}, "folds or time"),
        ({"since": "soon"}, "is not a time"),
        ({"since": "2024-01-01", "fold_column": "mood"}, "not both"),
        ({"relevant_rating": 99}, "no test row"),
        ({"tracks": "tracks.csv"}, "--lists or --first-stage"),
    ],
)
def test_bad_arguments_name_their_cause(synthetic_ratings, arguments, cause):
    with pytest.raises(DaypartError, match=cause):
        evaluate(synthetic_ratings, **arguments)


@settings(max_examples=15)
@given(
    st.lists(st.tuples(*[st.integers(0, 3)] * 3, st.sampled_from(["", "a"])), max_size=8),
    st.sampled_from([[], ["rating"]]),
    st.sampled_from([None, "popularity"]),
)
def test_any_small_file_gives_a_report_or_a_daypart_error(
    synthetic_tracks, rows, drop, first_stage
):
    data = pd.DataFrame(rows, columns=["user_id", "item_id", "rating", "mood"]).drop(columns=drop)
    tracks = synthetic_tracks.assign(track_id=range(60)) if first_stage else None
    try:
        report = evaluate(
            data, "mf", contexts="mood", folds=2, first_stage=first_stage, tracks=tracks, sizes=[3]
        )
    except DaypartError:
        return
    assert 0 <= json.loads(report.to_json())["tables"]["lists"][0]["map"] <= 1
    assert "MAP@10" in report.to_html()


def test_the_command_prints_json_and_writes_html(synthetic_ratings, tmp_path, capsys):
    data, page = tmp_path / "ratings.csv", tmp_path / "report.html"
    synthetic_ratings.to_csv(data, index=False)
    command = ["evaluate", str(data), "--model", "mf", "--model", "cbmf", "--context", "mood"]
    assert main([*command, "--folds", "2", "--json", "--html", str(page)]) == 0
    rows = json.loads(capsys.readouterr().out)["tables"]["ratings"]
    assert [row["model"] for row in rows] == ["mf", "cbmf"]
    assert f"{rows[1]['rmse']:.4f}" in page.read_text()

    before = data.read_bytes()
    assert main([*command, "--html", str(data)]) == 1
    assert "is an input" in capsys.readouterr().err
    assert data.read_bytes() == before
