import json

import pytest

from daypart.batch.evaluation.offline.evaluate import evaluate
from daypart.batch.evaluation.papers.reproduce import reproduce
from daypart.cli.main import main
from daypart.schemas.errors import DaypartError


def test_the_reranking_paper_runs_on_the_available_files(
    synthetic_plays, synthetic_lists, synthetic_tracks, tmp_path
):
    directory = tmp_path / "subset"
    directory.mkdir()
    plays = synthetic_plays.replace({"morning": "afternoon"})
    lists = synthetic_lists.replace({"morning": "afternoon"})
    plays.to_csv(directory / "listens.csv.gz", index=False)
    lists.to_csv(directory / "lists-bpr.csv", index=False)
    synthetic_tracks.to_csv(directory / "tracks.csv", index=False)
    (directory / "published.csv").write_text(
        "recommender,list_size,model,opposite,lambda,map_10,precision_10\n"
        "bpr,50,personal,False,0.3,0.125,0.25\n"
    )
    report = reproduce(tmp_path)
    assert "lists-us-bpr.csv" in report.facts["missing_files"]
    [row] = report.frame("reranking.grid").dropna().to_dict("records")
    assert (row["published_map"], row["published_precision"]) == (0.125, 0.25)
    direct = evaluate(plays, lists=lists, tracks=synthetic_tracks, sizes=[50]).frame("lists")
    assert row["map"] == direct.set_index("ranker")["map"]["personal, λ = 0.3"]
    assert "Figure 3: bpr" in report.to_html()


def test_the_cbmf_paper_runs_on_the_available_files(synthetic_ratings, tmp_path, capsys):
    ratings = synthetic_ratings[:200].rename(columns={"mood": "Time"})
    ratings.assign(Location="NA", Companion="Alone").to_csv(
        tmp_path / "depaul-movie.txt", index=False
    )
    assert main(["reproduce", str(tmp_path), "--paper", "cbmf", "--json"]) == 0
    tables = json.loads(capsys.readouterr().out)["tables"]
    time, location, *_ = tables["cbmf.table_10"]
    assert (time["contexts"], time["published_rmse"]) == ("Time", 1.1823)
    assert time["rmse"] < location["rmse"]
    assert [row["data"] for row in tables["cbmf"]] == ["DePaulMovie"]


def test_a_directory_without_the_files_is_rejected(tmp_path):
    with pytest.raises(DaypartError, match=r"lacks the papers' files: listens\.csv"):
        reproduce(tmp_path)
    with pytest.raises(DaypartError, match="not a directory"):
        reproduce(tmp_path / "nowhere")


def test_auto_beats_the_reranking_paper_on_its_own_folds(shared):
    directory = shared / "data" / "nowplaying-subset"
    listens = directory / "listens.csv.gz"
    report = evaluate(listens, "auto", contexts="time_of_day", fold_column="fold")
    assert report.facts["lists"] == 6_085
    assert report.frame("unheard")["map"][0] >= 0.056

    reranked = evaluate(listens, "ease", lists=directory / "lists-bpr.csv.gz", sizes=[50])
    assert reranked.facts["lists"] == 4_306
    assert reranked.frame("unheard").set_index("ranker")["map"]["ease"] >= 0.040
