import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from daypart.batch.evaluation.offline.analyze import analyze
from daypart.batch.evaluation.offline.moments import compute_moments, merge_moments
from daypart.cli.main import main
from daypart.schemas.errors import DaypartError


@pytest.fixture
def labelled(synthetic_tracks):
    return synthetic_tracks.assign(mood=np.repeat(["calm", "fine", "wild"], [10, 20, 30]))


def test_t_tests_match_scipy_with_bonferroni_correction(labelled):
    report = analyze(labelled)
    tests = report.frame("tests")
    assert report.facts["tests"] == len(tests) == 3 * 9
    groups = labelled.groupby("mood")
    for test in tests.itertuples():
        first, second = (groups.get_group(name)[test.feature] for name in (test.first, test.second))
        expected = stats.ttest_ind(first, second)
        assert (test.t, test.p) == pytest.approx((expected.statistic, expected.pvalue))
        assert test.significant == (expected.pvalue < 0.05 / 27)
        pooled = np.concatenate([first - first.mean(), second - second.mean()]).std(ddof=2)
        assert test.d == pytest.approx((first.mean() - second.mean()) / pooled)
    assert set(tests.feature[tests.significant]) == {"energy"}


@settings(max_examples=40)
@given(st.lists(st.tuples(st.sampled_from("abc"), st.floats(0, 1))), st.integers(0, 20))
def test_moments_are_independent_of_chunk_boundaries(rows, offset):
    frame = pd.DataFrame([("a", 0.5), *rows], columns=["label", "x"])
    expected, head, tail = (
        compute_moments(f[["x"]], f.label) for f in (frame, frame[:offset], frame[offset:])
    )
    merged = merge_moments(pd.concat([head, tail]), ["condition", "feature"])
    pd.testing.assert_frame_equal(merged.sort_index(), expected, rtol=0, atol=1e-9)


def test_a_log_is_split_by_local_time_without_its_skips(synthetic_tracks):
    log = pd.DataFrame(
        {
            "user_id": "u",
            "track_id": ["t0", "t1", "t59", "unknown", "t58", "t59"],
            "timestamp": "2024-01-01T23:00:00Z",
            "time_zone": ["Asia/Tokyo"] * 4 + ["UTC"] * 2,
            "ms_played": [90_000, 90_000, 2_000, 90_000, 90_000, 90_000],
        }
    )
    means = analyze(log, tracks=synthetic_tracks).frame("means").query("feature == 'energy'")
    assert means.condition.tolist() == ["morning", "evening"]
    assert means["mean"].tolist() == pytest.approx([0.5 / 59, 58.5 / 59])


def test_untestable_pairs_are_not_counted(labelled):
    rows = labelled[["mood", "energy"]].assign(valence=0.1)
    rows.loc[0, "mood"], rows.loc[1, "mood"] = "lonely", ""
    report = analyze(rows)
    assert report.facts["tests"] == 3
    assert report.frame("means").groupby("condition").rows.first().to_dict() == {
        "calm": 8,
        "fine": 20,
        "lonely": 1,
        "wild": 30,
    }
    assert "Means by mood" in report.to_html()


@pytest.mark.parametrize(
    ("transform", "arguments", "cause"),
    [
        (lambda rows: rows, {"by": "weather"}, "no column for weather"),
        (lambda rows: rows, {"alpha": 0}, "alpha"),
        (lambda rows: rows.drop(columns="mood"), {}, "--by names"),
        (lambda rows: rows[["track_id", "mood"]], {}, "--tracks gives"),
        (lambda rows: rows.assign(mood="calm"), {"by": "mood"}, "nothing to test"),
        (lambda rows: rows.assign(mood=""), {"by": "mood"}, "nothing to test"),
        (lambda rows: rows[:0], {"by": "mood"}, "no row"),
        (lambda rows: pd.concat([rows] * 5).assign(n=range(300)), {"by": "n"}, "more than 256"),
    ],
)
def test_bad_input_names_its_cause(labelled, transform, arguments, cause):
    with pytest.raises(DaypartError, match=cause):
        analyze(transform(labelled), **arguments)


def test_happy_against_sad_on_real_playlists(shared, capsys):
    assert main(["analyze", str(shared / "data" / "playlists" / "mood.csv"), "--json"]) == 0
    tests = pd.DataFrame(json.loads(capsys.readouterr().out)["tables"]["tests"])
    t = tests.set_index(["first", "second", "feature"]).t["happy", "sad"].round(2)
    assert t[["acousticness", "energy", "valence"]].tolist() == [-15.05, 18.17, 11.58]


def test_feedback_events_are_not_plays(labelled):
    plays = labelled.assign(user_id="u", type="play")
    dislikes = plays.assign(type="dislike", mood="calm")
    expected = analyze(labelled).frame("tests")
    pd.testing.assert_frame_equal(analyze(pd.concat([plays, dislikes])).frame("tests"), expected)
    tracks = labelled.assign(type="audio_features")
    pd.testing.assert_frame_equal(analyze(tracks).frame("tests"), expected)
