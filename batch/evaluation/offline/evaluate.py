"""`daypart evaluate`: from files or DataFrames to a report."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Literal

import pandas as pd

from daypart.batch.evaluation.offline.arguments import (
    get_source_name,
    read_track_features,
    read_training_rows,
    split_names,
)
from daypart.batch.evaluation.offline.candidates import (
    Candidates,
    generate_candidates,
    read_lists,
    split_candidates,
)
from daypart.batch.evaluation.offline.comparison import compare_models
from daypart.batch.evaluation.offline.experiment import Experiment, create_model
from daypart.batch.evaluation.offline.grid_report import build_grid_report
from daypart.batch.evaluation.offline.reranking import SIZES, build_pool, evaluate_grid
from daypart.batch.evaluation.splits import split_by_column, split_by_time, split_randomly
from daypart.batch.files import ReadOptions, Source
from daypart.batch.files.reading import DEFAULT_READ_OPTIONS
from daypart.batch.models.data import RESERVED_COLUMNS
from daypart.batch.models.feedback import drop_skips
from daypart.batch.reporting import Report
from daypart.schemas import limits
from daypart.schemas.errors import DaypartError
from daypart.schemas.settings import RankingSettings

RATING_MODELS = ("mf", "cbmf", "auto")
PLAY_MODELS = ("popularity", "als", "auto")
MAX_K = 1_000


def evaluate(
    data: Source,
    models: str | Sequence[str] = (),
    *,
    contexts: str | Sequence[str] = (),
    split: Literal["folds", "time"] = "folds",
    folds: int = 5,
    fold_column: str | None = None,
    since: datetime | str | None = None,
    k: int = 10,
    relevant_rating: float | None = None,
    lists: Source | None = None,
    first_stage: str | None = None,
    tracks: Source | None = None,
    sizes: Sequence[int] = SIZES,
    seed: int = 0,
    settings: RankingSettings | None = None,
    options: ReadOptions = DEFAULT_READ_OPTIONS,
) -> Report:
    """Compare `models`, each `name` or `name:setting=value`, on held-out ratings or plays.

    `contexts` names columns, or is "all" or "none"; by default, the contexts that `data` has.
    With `lists`, or a `first_stage` model to generate them, re-rank those instead: by centroids of
    the features in `tracks` over the paper's grid, and by each of `models`.
    """
    settings = settings or RankingSettings()
    specs, contexts = split_names(models), split_names(contexts)
    estimators = [
        create_model(spec, seed).method for spec in [*specs, *split_names(first_stage or ())]
    ]
    _check_ranges(k, sizes, split)
    by_time = split == "time" or since is not None
    _check_exclusive("a fold column or a time split", bool(fold_column), by_time)
    _check_exclusive("--lists or --first-stage", lists is not None, first_stage is not None)
    if tracks is not None and lists is None and first_stage is None:
        raise DaypartError("--tracks is only used to re-rank lists: add --lists or --first-stage")
    for name in set(RESERVED_COLUMNS).intersection([*contexts, fold_column]):
        raise DaypartError(f"{name} can't be a context or name the folds")

    candidates = None
    if lists is not None:
        context_names = contexts or settings.dimensions
        candidates = read_lists(lists, [*context_names, fold_column or "fold"], settings, options)
        contexts = contexts or [name for name in context_names if name in candidates.queries]
        contexts = contexts or ["none"]  # the rows' contexts must be those of the lists
        fold_column = fold_column or (None if by_time else "fold")
        _check_lists(candidates, contexts, fold_column)
    elif first_stage and tracks is not None:
        contexts = contexts or settings.dimensions

    rows, contexts = read_training_rows(
        data, contexts or None, estimators, settings, options, fold_column
    )
    rows = drop_skips(rows)
    if fold_column:
        parts = split_by_column(rows, fold_column)
    else:
        parts = split_by_time(rows, since) if by_time else split_randomly(rows, folds, seed)
    experiment = Experiment(rows, contexts, parts, k=k, relevant_rating=relevant_rating, seed=seed)

    fold_candidates: Iterable[Candidates]
    if candidates is not None:
        fold_candidates = split_candidates(candidates, experiment, fold_column)
    elif first_stage:
        fold_candidates = generate_candidates(experiment, first_stage, max(sizes))
    else:
        specs = specs or list(RATING_MODELS if "rating" in rows else PLAY_MODELS)
        return compare_models(experiment, specs, f"Models on {get_source_name(data)}")
    features = pd.DataFrame() if tracks is None else read_track_features(tracks, settings, options)
    pool = build_pool(experiment, fold_candidates, specs, features)
    featureless_count = int(pool.features.isna().any(axis=1).sum())
    if tracks is not None and featureless_count == len(pool.items):
        raise DaypartError("no candidate has features; do the lists and tracks use the same IDs?")
    counts = {
        "lists": len(pool.lists),
        "lists_with_no_test_rows": int((pool.lists["relevant"] == 0).sum()),
        "candidates_without_features": featureless_count,
    }
    facts = experiment.facts | {name: count for name, count in counts.items() if count} | {"k": k}
    source = f"the lists of {first_stage}" if lists is None else get_source_name(lists)
    grid, weight = evaluate_grid(pool, sizes, k), settings.similarity_weight
    return build_grid_report(pool, grid, k, weight, f"Re-ranking {source}", facts)


def _check_exclusive(options: str, has_first: bool, has_second: bool) -> None:
    if has_first and has_second:
        raise DaypartError(f"give {options}, not both")


def _check_ranges(k: int, sizes: Sequence[int], split: str) -> None:
    if not 1 <= k <= MAX_K:
        raise DaypartError(f"k must be from 1 to {MAX_K:,}")
    if not sizes or not 1 <= min(sizes) <= max(sizes) <= limits.CANDIDATES:
        raise DaypartError(f"list sizes must be from 1 to {limits.CANDIDATES:,}")
    if split not in {"folds", "time"}:
        raise DaypartError(f"split must be folds or time, not {split!r}")


def _check_lists(candidates: Candidates, contexts: Sequence[str], fold_column: str | None) -> None:
    for name in contexts:
        if name != "none" and name not in candidates.queries:
            raise DaypartError(f"the lists don't give the context {name!r}")
    if fold_column and fold_column not in candidates.queries:
        # Random folds would test the lists on rows that their recommender was trained on.
        raise DaypartError(
            f"say which rows the lists' recommender never saw: give both files a {fold_column!r} "
            "column, or use --since"
        )
