"""Ranking quality on real listening, fitted before July 2024 and scored from then on."""

import gzip

import numpy as np
import orjson
import pandas as pd
import pytest

from daypart import api
from daypart.batch.evaluation.replay import iterate_batches, open_log
from daypart.batch.evaluation.replay.times import parse_time_ms
from daypart.batch.training.labels import mark_demoted
from daypart.ranking.scorers.base import ScoringInputs
from daypart.ranking.scorers.blend import BlendScorer
from daypart.ranking.weights import load_shipped_weights
from daypart.schemas.settings import RankingSettings

JULY = parse_time_ms("2024-07-01")


@pytest.fixture
def sources(shared):
    names = "events.csv.gz", "tracks.csv.gz", "requests.jsonl.gz"
    return [shared / "data" / "listening" / name for name in names]


def compute_mean_ndcgs(sources, weight_sets, **settings):
    totals, request_count = np.zeros(len(weight_sets)), 0
    with open_log(*sources, settings=RankingSettings(**settings), since=JULY) as log:
        for batch in iterate_batches(log):
            penalties = 1e6 * mark_demoted(batch)
            for i, weights in enumerate(weight_sets):
                inputs = ScoringInputs(batch.lists, batch.tracks, weights, log.spec.settings)
                totals[i] += batch.compute_ndcg(BlendScorer(inputs).scores - penalties, 10).sum()
            request_count += np.count_nonzero(batch.relevant_counts)
    return totals / request_count


def test_fitted_and_shipped_weights_reach_their_figure(sources):
    weight_sets = [api.fit(*sources, until=JULY).weights, load_shipped_weights()]
    assert compute_mean_ndcgs(sources, weight_sets).min() >= 0.155


def test_a_random_embedding_or_context_does_not_make_the_default_worse(sources, tmp_path):
    rng, events = np.random.default_rng(0), pd.read_csv(sources[0])
    users = set(sorted(events["user_id"].unique())[:7])
    events = events[events["user_id"].isin(users)]
    events["context.mood"] = rng.choice(list("abcdefghijkl"), len(events))
    with gzip.open(sources[2]) as lines:
        requests = [
            orjson.dumps(request | {"context": {"mood": str(rng.choice(list("abcdefghijkl")))}})
            for request in map(orjson.loads, lines)
            if request["user_id"] in users
        ]
    (path := tmp_path / "requests.jsonl").write_bytes(b"\n".join(requests))
    track_ids, columns = events["track_id"].unique(), tuple(f"e{n}" for n in range(128))
    embedding = pd.DataFrame(rng.standard_normal((len(track_ids), 128)), columns=columns)

    shipped = [load_shipped_weights()]
    plain = compute_mean_ndcgs((events, None, path), shipped, features=())
    with_embedding = compute_mean_ndcgs(
        (events, embedding.assign(track_id=track_ids), path), shipped, features=columns
    )
    with_context = compute_mean_ndcgs(
        (events, sources[1], path), shipped, contexts=("time_of_day", "mood+time_of_day")
    )
    assert min(with_embedding, with_context) > 0.99 * plain
