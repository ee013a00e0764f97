"""`daypart fit`, from files or DataFrames."""

from datetime import datetime
from math import inf

from daypart.api.model import Model
from daypart.batch.evaluation.replay import FirstStage, Relevance, open_log
from daypart.batch.evaluation.replay.times import parse_time_ms
from daypart.batch.files import ReadOptions, Source
from daypart.batch.files.reading import DEFAULT_READ_OPTIONS
from daypart.batch.training import FitResult
from daypart.batch.training import fit_weights as fit_log
from daypart.ranking.weights import Weights
from daypart.schemas.settings import RankingSettings


def fit(
    events: Source,
    tracks: Source | None = None,
    requests: Source | None = None,
    *,
    until: datetime | str | int | None = None,
    attach: Model | None = None,
    baseline: Weights | None = None,
    seed: int = 0,
    settings: RankingSettings | None = None,
    options: ReadOptions = DEFAULT_READ_OPTIONS,
    relevance: Relevance | None = None,
    first_stage: FirstStage | None = None,
) -> FitResult:
    """Fit the blend's weights on the events before `until`, and return them with a report.

    `attach` adds a trained model's score as a signal. With `baseline`, such as the live weights,
    `report.facts` compares the two on the validation period: `fitted_ndcg`, `baseline_ndcg`, and
    the paired `baseline_gain` with its 95% interval `baseline_gain_low` and `baseline_gain_high`.
    """
    with open_log(
        events,
        tracks,
        requests,
        settings=settings or RankingSettings(),
        options=options,
        relevance=relevance,
        first_stage=first_stage or FirstStage(every=20, seed=seed),
        until=inf if until is None else parse_time_ms(until),
    ) as log:
        return fit_log(log, attach.recommender if attach else None, seed, baseline)
