import json

import pandas as pd
import pytest

from daypart.batch.evaluation.offline.evaluate import evaluate
from daypart.schemas.errors import DaypartError
from daypart.schemas.settings import RankingSettings


def get_grid(report):
    keys = ["exclude_heard", "size", "ranker", "opposite", "lambda"]
    return report.frame("grid").fillna({"lambda": 0}).set_index(keys)["map"].sort_index()


@pytest.fixture(scope="module")
def report(synthetic_plays, synthetic_lists, synthetic_tracks):
    return evaluate(synthetic_plays, "ease", lists=synthetic_lists, tracks=synthetic_tracks)


def test_the_grid_is_complete_and_starts_from_the_upstream_order(report):
    grid = get_grid(report)
    assert set(grid.index.get_level_values("size")) == {25, 50, 60}
    assert len(grid) == 2 * 3 * (2 * 2 * 11 + 2)
    at_zero = grid.drop("ease", level="ranker").xs(0, level="lambda")
    assert (at_zero.groupby(["exclude_heard", "size"]).nunique() == 1).all()


def test_personal_centroids_outperform_global_and_upstream(report):
    grid = get_grid(report)[True, 60]
    assert grid["personal", False, 1] > 3 * grid["upstream", False, 0]
    assert grid["personal", False, 1] > 3 * grid["global", False, 1]
    assert grid["personal", True, 1] < grid["upstream", False, 0] / 3
    assert grid["ease", False, 0] > grid["upstream", False, 0]


def test_centroids_use_training_rows_and_fall_back_to_global_then_upstream():
    tracks = pd.DataFrame({"track_id": ["calm", "soft", "loud"], "energy": [0.0, 0.1, 1.0]})
    plays = pd.DataFrame(
        [
            ("a", "calm", "night", 1),
            ("a", "loud", "night", 2),
            ("b", "soft", "night", 2),
            ("c", "loud", "morning", 2),
        ],
        columns=["user_id", "track_id", "time_of_day", "fold"],
    )
    lists = plays[plays.fold == 2].drop(columns="track_id").assign(top_3="loud soft")
    settings = RankingSettings(features="energy")

    def compute_map(user):
        user_lists = lists[lists.user_id == user]
        report = evaluate(plays, lists=user_lists, tracks=tracks, settings=settings)
        return get_grid(report)[False, 2, "personal", False, 1]

    assert [compute_map(user) for user in "abc"] == [0.5, 1, 1]


def test_no_list_is_dropped(report, synthetic_plays, synthetic_lists):
    zero_score_lists = [
        synthetic_lists.assign(top_60=""),
        synthetic_lists.assign(user_id="unknown"),
    ]
    padded = evaluate(synthetic_plays, lists=pd.concat([synthetic_lists, *zero_score_lists]))
    assert padded.facts["lists"] == 3 * len(synthetic_lists)
    assert padded.frame("lists")["map"][0] == pytest.approx(report.frame("lists")["map"][0] / 3)


def test_recommendation_messages_give_the_same_grid(
    report, synthetic_plays, synthetic_lists, synthetic_tracks, tmp_path
):
    hours = {"morning": "08", "night": "02"}
    messages = [
        {
            "request_id": row.Index,
            "user_id": row.user_id,
            "timestamp": f"2024-01-01T{hours[row.time_of_day]}:00:00+09:00",
            "context": {"fold": int(row.fold)},
            "candidates": [{"track_id": track} for track in row.top_60.split() * 2],
        }
        for row in synthetic_lists.itertuples()
    ]
    path = tmp_path / "lists.jsonl"
    path.write_text("\n".join(map(json.dumps, messages)))
    other = evaluate(synthetic_plays, "ease", lists=path, tracks=synthetic_tracks)
    assert get_grid(other).equals(get_grid(report))


def test_a_first_stage_generates_the_lists_on_each_fold(synthetic_plays, synthetic_tracks):
    common = {"contexts": "time_of_day", "fold_column": "fold"}
    alone = evaluate(synthetic_plays, "popularity", **common)
    grid = get_grid(
        evaluate(synthetic_plays, first_stage="popularity", tracks=synthetic_tracks, **common)
    )
    assert grid[False, 25, "upstream", False, 0] == pytest.approx(alone.frame("lists")["map"][0])
    assert grid[True, 25, "personal", False, 1] > grid[True, 25, "upstream", False, 0]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda lists: lists.drop(columns="fold"), "never saw"),
        (lambda lists: lists.drop(columns="top_60"), "such as top_200"),
        (lambda lists: lists.assign(fold="9"), "fold '9'"),
        (lambda lists: lists.assign(top_60="x y"), "none of the lists' tracks"),
        (lambda lists: lists.assign(top_60=""), "none of the lists' tracks"),
        (lambda lists: lists.assign(user_id="x"), "none of the lists' users"),
        (lambda lists: lists[:1].assign(top_60="t1 " * 5_001), "at most 5,000"),
    ],
)
def test_bad_lists_name_their_cause(synthetic_plays, synthetic_lists, change, cause):
    with pytest.raises(DaypartError, match=cause):
        evaluate(synthetic_plays, lists=change(synthetic_lists))


def test_tracks_under_other_ids_are_rejected(synthetic_plays, synthetic_lists, synthetic_tracks):
    tracks = synthetic_tracks.assign(track_id="x" + synthetic_tracks.track_id)
    with pytest.raises(DaypartError, match="no candidate has features"):
        evaluate(synthetic_plays, lists=synthetic_lists, tracks=tracks)


def test_lists_from_the_test_period_are_rejected(synthetic_plays, synthetic_lists):
    plays = synthetic_plays.assign(timestamp="2024-0" + synthetic_plays.fold + "-15")
    before, during = (synthetic_lists.assign(timestamp=f"2024-03-{day}") for day in ("01", "02"))
    assert evaluate(plays, lists=before, since="2024-03-01").facts["lists"] == len(before)
    with pytest.raises(DaypartError, match="within the test period"):
        evaluate(plays, lists=during, since="2024-03-01")
