"""Comparison of several models on the same folds."""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np
import pandas as pd

from daypart.batch.evaluation.metrics import (
    LIST_METRICS,
    Bootstrap,
    build_metric_columns,
    compute_errors,
    compute_graded_ndcg,
    compute_list_metrics,
)
from daypart.batch.evaluation.offline.experiment import Experiment, FoldLabels
from daypart.batch.evaluation.splits import Fold, index_groups
from daypart.batch.models import Recommender
from daypart.batch.progress import show_progress
from daypart.batch.reporting import (
    BarPlot,
    Cell,
    Column,
    Estimate,
    Headline,
    Report,
    Section,
    Table,
)

type _Results = Mapping[str, pd.DataFrame]  # by model: one row for each test row, or for each list

INTERVAL_NOTE = "Brackets hold 95% intervals over users."
HEARD_KEPT = "Heard items kept"
HEARD_LEFT_OUT = "Heard items left out"


def predict_test_rows(experiment: Experiment, model: Recommender, fold: Fold) -> pd.DataFrame:
    """Return the `user`, `rating`, `prediction` and `fold` of each test row of `fold`."""
    rows, users = experiment.rows[fold.test], experiment.users[fold.test]
    predictions = model.predict(rows.drop(columns="rating"))
    return rows[["rating"]].assign(user=users, prediction=predictions, fold=fold.name)


def compute_rating_ndcg(predicted: pd.DataFrame, k: int) -> float:
    """Compute the mean NDCG@k of each user's test rows by prediction, with ratings as gains."""
    lists = index_groups(predicted, ["fold", "user"])
    gains = (predicted["rating"] - min(predicted["rating"].min(), 0)).to_numpy()
    rankable = (np.bincount(lists) > 1) & (np.bincount(lists, gains) > 0)
    values = compute_graded_ndcg(lists, gains, predicted["prediction"].to_numpy(), k)[rankable]
    return float(values.mean()) if len(values) else np.nan


def compare_models(experiment: Experiment, specs: Sequence[str], title: str) -> Report:
    """Train and test each model of `specs` on every fold, and build the report."""
    labels = {fold: FoldLabels(experiment, fold) for fold in experiment.split.folds}
    results: dict[str, dict[str, pd.DataFrame]] = {"ratings": {}, "kept": {}, "left_out": {}}
    by_fold: list[dict[str, Cell]] = []
    for spec, fold in show_progress(list(product(specs, experiment.split.folds)), "training"):
        model, frames = experiment.train_model(spec, fold), {}
        row: dict[str, Cell] = {"model": spec, "fold": fold.name, "trained": _format_spec(model)}
        if model.predicts_ratings:
            frames["ratings"] = frame = predict_test_rows(experiment, model, fold)
            row |= compute_errors(frame["rating"], frame["prediction"])
        for name, exclude_heard in ("kept", False), ("left_out", True):
            frames[name] = _evaluate_top_lists(experiment, model, labels[fold], exclude_heard)
            row[f"map_{name}"] = frames[name]["map"].mean()
        by_fold.append(row)
        for name, frame in frames.items():
            results[name][spec] = pd.concat([results[name].get(spec), frame])

    ratings, unfiltered, filtered = results.values()
    totals = np.sum([(fold.unheard_counts.sum(), fold.counts.sum()) for fold in labels.values()], 0)
    repeat_share = 1 - totals[0] / totals[1]
    sections = [_build_rating_section(ratings, experiment.k)] if ratings else []
    lists = [_build_list_section(unfiltered, experiment.k, exclude_heard=False)]
    if repeat_share < 1:
        lists.append(_build_list_section(filtered, experiment.k, exclude_heard=True))
    # Without repeats, a heard item is never relevant, so the filtered lists come first.
    sections += lists if repeat_share else lists[::-1]
    headlines = [headline for _, headline in sections]
    return Report(
        title,
        f"{headlines[0].label}: {headlines[0].value}, by {headlines[0].note}. Of the relevant test "
        f"items, {repeat_share:.1%} are among their user's training rows. {INTERVAL_NOTE}",
        {**experiment.facts, "lists": len(unfiltered[specs[0]]), "k": experiment.k},
        headlines,
        [*(section for section, _ in sections), _build_fold_section(by_fold, experiment.k)],
    )


def _evaluate_top_lists(
    experiment: Experiment, model: Recommender, labels: FoldLabels, exclude_heard: bool
) -> pd.DataFrame:
    """Return the metrics of one list for each query that has a relevant test item."""
    counts = labels.unheard_counts if exclude_heard else labels.counts
    rows = np.flatnonzero(counts)
    top = model.recommend(experiment.queries.iloc[rows], experiment.k, exclude_heard)
    item_indices = np.append(experiment.item_ids.get_indexer(model.items), -1)
    hits = labels.relevant[rows[:, None], item_indices[top.items]].toarray()
    users = experiment.users[experiment.first_rows[rows]]
    return pd.DataFrame(compute_list_metrics(hits, counts[rows], experiment.k)).assign(user=users)


def _format_spec(model: Recommender) -> str:
    """Return the trained model's name and settings, in the syntax of `--model`."""
    method = model.trained.method
    settings = method.model_dump(exclude_defaults=True)
    return ":".join([method.name, *(f"{name}={value}" for name, value in settings.items())])


def _build_rating_section(results: _Results, k: int) -> tuple[Section, Headline]:
    bootstrap = Bootstrap(next(iter(results.values()))["user"])
    squares = {spec: (frame.rating - frame.prediction) ** 2 for spec, frame in results.items()}
    rmses = {spec: _compute_sqrt(bootstrap.estimate_mean(squares[spec])) for spec in results}
    best = min(rmses, key=lambda spec: rmses[spec].value)
    rows: list[dict[str, Cell]] = [
        {
            "model": spec,
            **compute_errors(frame["rating"], frame["prediction"]),
            "rmse": rmses[spec],
            "against_best": _compute_sqrt(bootstrap.estimate_ratio(squares[spec], squares[best])),
            "ndcg": compute_rating_ndcg(frame, k),
        }
        for spec, frame in results.items()
    ]
    columns = {
        "mae": Column("MAE", best="low"),
        "rmse": Column("RMSE", best="low"),
        "against_best": Column("RMSE against the best", ".3f", unit="×"),
        "ndcg": Column(f"NDCG@{k}", best="high"),
    }
    section = Section(
        "Predicted ratings",
        "Lower errors are better. NDCG orders just the test rows of each user who has two or more, "
        "with ratings as gains.",
        [Table("ratings", rows, columns)],
        [BarPlot("RMSE", rmses)],
    )
    return section, Headline("Lowest RMSE", f"{rmses[best].value:.4f}", best)


def _compute_sqrt(estimate: Estimate) -> Estimate:
    return Estimate(*(bound**0.5 for bound in estimate))


def _build_list_section(
    results: _Results, k: int, *, exclude_heard: bool
) -> tuple[Section, Headline]:
    users = next(iter(results.values()))["user"]
    bootstrap = Bootstrap(users)
    estimates = {
        key: {spec: bootstrap.estimate_mean(frame[key]) for spec, frame in results.items()}
        for key in ("map", "ndcg")
    }
    best = max(results, key=lambda spec: estimates["map"][spec].value)
    rows: list[dict[str, Cell]] = [
        {
            "model": spec,
            "map": estimates["map"][spec],
            "against_best": bootstrap.estimate_ratio(frame["map"], results[best]["map"]),
            **{key: float(frame[key].mean()) for key in LIST_METRICS if key != "map"},
        }
        for spec, frame in results.items()
    ]
    columns = build_metric_columns(k)
    columns["against_best"] = Column("MAP against the best", ".2f", unit="×")
    title = HEARD_LEFT_OUT if exclude_heard else HEARD_KEPT
    text = f"{len(users):,} lists from the whole catalogue, one for each user, context and fold."
    if exclude_heard:
        text += " Items in the user's training rows are neither listed nor relevant."
    section = Section(
        f"Top {k}: {title.lower()}",
        text,
        [Table("unheard" if exclude_heard else "lists", rows, columns)],
        [BarPlot(columns[key].label, bars) for key, bars in estimates.items()],
    )
    value = f"{estimates['map'][best].value:.4f}"
    return section, Headline(f"Best MAP@{k}, {title.lower()}", value, best)


def _build_fold_section(rows: list[dict[str, Cell]], k: int) -> Section:
    columns = {
        "trained": Column("Trained as"),
        "mae": Column("MAE"),
        "rmse": Column("RMSE"),
        "map_kept": Column(f"MAP@{k}, heard kept"),
        "map_left_out": Column(f"MAP@{k}, heard left out"),
    }
    return Section("By fold", tables=[Table("folds", rows, columns, "Each model and fold", True)])
