"""Labelled lists from real listening, held in memory so that many networks can be compared."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from daypart.batch.evaluation.replay import FirstStage, open_log
from daypart.batch.training.collection import Snapshots, collect_examples
from daypart.batch.training.examples import MAX_CANDIDATES, NDCG_CUTOFF
from daypart.batch.training.proxy_model import train_proxy_model
from daypart.batch.training.statistics import LISTEN, read_listens
from daypart.ranking.arrays import Floats, Records
from daypart.ranking.scorers.network import Network
from daypart.ranking.signals.compute import LINEAR_NAMES, Signals
from daypart.schemas.settings import RankingSettings

DISCOUNTS = 1 / np.log2(np.arange(NDCG_CUTOFF) + 2)
# Generates lists that mix heard and unheard tracks.
POPULAR_TRACKS = FirstStage(model="popularity", every=10, max_requests=20_000, retrain_days=14)


class Dataset(NamedTuple):
    """A directory of `events.csv.gz` and `tracks.csv.gz`, and requests. None generates them."""

    directory: Path
    requests: Path | None

    @property
    def sources(self) -> tuple[Path, Path, Path | None]:
        return self.directory / "events.csv.gz", self.directory / "tracks.csv.gz", self.requests

    def collect_training_lists(self, split: int, with_statistics: bool = True) -> Records:
        """Return the examples that `fit` trains on, from before `split`."""
        settings = RankingSettings()
        with open_log(
            *self.sources, settings=settings, first_stage=POPULAR_TRACKS, until=split
        ) as log:
            listens = read_listens(log) if with_statistics else np.empty(0, LISTEN)
            return collect_examples(log, Snapshots(listens), train_proxy_model(None, log), 0)

    def collect_test_lists(self, split: int) -> Records:
        """Return every list from `split` on with a relevant track, under statistics from before."""
        with open_log(*self.sources, settings=RankingSettings(), since=split) as log:
            snapshots = Snapshots(read_listens(log), np.array([split]))
            proxy = train_proxy_model(None, log)
            return collect_examples(log, snapshots, proxy, 0, len(log.requests), reuse=False)


def compute_ndcgs(examples: Records, network: Network | None) -> Floats:
    """Return each list's NDCG under `network` and the cooldown or, for None, the upstream order."""
    if network is None:
        return np.asarray(examples["gains"][:, :NDCG_CUTOFF] @ DISCOUNTS)
    ndcgs = []
    for part in np.array_split(examples, len(examples) // 256 + 1):
        signals = Signals(
            np.arange(len(part) + 1) * MAX_CANDIDATES,
            np.concatenate(part["history"]),
            part["gates"].copy(),
            np.array(part["linear"].reshape(-1, len(LINEAR_NAMES)).T, np.float64, order="C"),
        )
        scores = network.compute_scores(signals).reshape(len(part), MAX_CANDIDATES)
        scores[part["sampling_weights"] == 0] = -np.inf
        top = np.argsort(-scores, kind="stable")[:, :NDCG_CUTOFF]
        ndcgs.append(np.take_along_axis(part["gains"], top, axis=1) @ DISCOUNTS)
    return np.concatenate(ndcgs)
