"""The re-ranking paper's own figures, from our combining function and our metrics.

The authors' scripts differ from Daypart in ways that are followed here alone: eight features, ranks
scaled over the top 200, distances scaled over every top 200 of the run, and test rows in
centroids.
"""

import numpy as np
import pandas as pd
import pytest

from daypart.batch.evaluation.metrics import compute_hits, compute_list_metrics
from daypart.ranking.similarity import combine_scores

SIZE = 50


@pytest.fixture(scope="module")
def directory(shared):
    return shared / "data" / "nowplaying-subset"


@pytest.fixture(scope="module")
def tracks(directory):
    table = pd.read_csv(directory / "tracks.csv", index_col="track_id").drop(columns="liveness")
    return table.assign(loudness=(table.loudness + 40) / 40, tempo=table.tempo / 220)


@pytest.fixture(scope="module")
def listens(directory, tracks):
    return pd.read_csv(directory / "listens.csv.gz").join(tracks, on="track_id")


def explode_candidates(lists):
    items = lists.assign(track_id=lists.top_200.str.split())[["track_id"]].explode("track_id")
    items["rank"] = items.groupby(level=0).cumcount()
    relevant = lists.relevant.str.split().map(set)[items.index]
    items["hit"] = [track in tracks for track, tracks in zip(items.track_id, relevant, strict=True)]
    return items.astype({"track_id": int}).join(lists[["fold", "user_id", "time_of_day"]])


def compute_published_similarity(items, listens, tracks, keys):
    centroids = listens.groupby(keys)[tracks.columns].mean()
    means = items[keys].join(centroids, on=keys)[tracks.columns].to_numpy()
    distances = np.linalg.norm(tracks.loc[items.track_id].to_numpy() - means, axis=1)
    return 1 - (distances - np.nanmin(distances)) / (np.nanmax(distances) - np.nanmin(distances))


@pytest.mark.parametrize("recommender", ["bpr", "us-bpr", "camf-ics"])
def test_the_published_top_50_figures_are_reproduced(directory, tracks, listens, recommender):
    lists = pd.read_csv(directory / f"lists-{recommender}.csv.gz", dtype={"relevant": str})
    items = explode_candidates(lists)
    sims = {
        "global": compute_published_similarity(items, listens, tracks, ["time_of_day"]),
        "personal": compute_published_similarity(
            items, listens, tracks, ["user_id", "time_of_day"]
        ),
    }
    mask = (items["rank"] < SIZE).to_numpy()
    items, rec = items[mask], 1 - items["rank"].to_numpy()[mask] / 199
    bounds = np.searchsorted(items.index, np.arange(len(lists) + 1))
    relevant = lists.relevant.str.split().str.len().to_numpy()
    published = pd.read_csv(directory / "published.csv").rename(columns={"lambda": "weight"})
    published = published[(published.recommender == recommender) & (published.list_size == SIZE)]

    errors = {}
    for row in published.itertuples():
        scores = combine_scores(sims[row.model][mask], rec, row.weight, row.opposite)
        scores = np.nan_to_num(scores, nan=-1)  # a track with no features goes last
        hits = compute_hits(scores, items.hit.to_numpy(), bounds, 10)
        by_fold = (
            pd.Series(compute_list_metrics(hits, relevant, 10)["map"]).groupby(lists.fold).mean()
        )
        errors[row.model, row.opposite, row.weight] = abs(by_fold.mean() - row.map_10)
    assert len(errors) == 2 * 2 * 11
    assert {setting: error for setting, error in errors.items() if error > 0.0002} == {}
