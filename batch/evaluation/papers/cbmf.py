"""Tables 6 to 14 of Casillo et al. 2022, and the `auto` model on the same data."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cache
from typing import Any

import pandas as pd

from daypart.batch.evaluation.metrics import compute_errors
from daypart.batch.evaluation.offline.arguments import read_training_rows
from daypart.batch.evaluation.offline.comparison import compute_rating_ndcg, predict_test_rows
from daypart.batch.evaluation.offline.experiment import Experiment
from daypart.batch.evaluation.papers.data import OPTIONS, PUBLISHED, SETTINGS, DataDirectory
from daypart.batch.evaluation.splits import split_randomly
from daypart.batch.progress import show_progress
from daypart.batch.reporting import BarPlot, Cell, Column, Section, Table

FILES = {
    "DePaulMovie": "depaul-movie.txt",
    "LDOS-CoMoDa": "ldos-comoda.csv",
    "Travel-STS": "travel-sts.csv",
    "InCarMusic": "incarmusic.xlsx",
}
STATED_CBMF = (
    "cbmf:factors=5:learning_rate=0.001:regularization=0.005:epochs=20"
    ":decay=false:shrinkage=0:bias_shrinkage=0"
)
_TABLES = PUBLISHED["cbmf"]["tables"]
_CUTOFFS = (5, 10, 15)
_METRICS = {"mae": "MAE", "rmse": "RMSE"} | {f"ndcg_{k}": f"NDCG@{k}" for k in _CUTOFFS}
_COLUMNS = {
    "data": Column("Data set"),
    "stated_rmse": Column("RMSE, stated settings"),
    "best_published": Column("Best published"),
    "published_cbmf": Column("CBMF, published"),
    "cbmf": Column("CBMF, measured"),
    "auto": Column("auto, measured"),
    **{key: Column(f"{label}, measured") for key, label in _METRICS.items()},
    **{f"published_{key}": Column(f"{label}, published") for key, label in _METRICS.items()},
}


type _CrossValidate = Callable[..., dict[str, float]]  # (data set, model, *contexts) to metrics


def build_sections(directory: DataDirectory, seed: int) -> list[Section]:
    """Run the experiments whose data sets are in `directory`, and return their report sections."""
    options = replace(OPTIONS, missing=("NA", "NULL", "-1"))
    datasets = {
        name: read_training_rows(path, ["all"], [], SETTINGS, options)
        for name, file in FILES.items()
        if (path := directory.find_file(file))
    }

    @cache  # several tables share results
    def cross_validate(data: str, spec: str, *contexts: str) -> dict[str, float]:
        rows, all_contexts = datasets[data]
        experiment = Experiment(
            rows, contexts or all_contexts, split_randomly(rows, 5, seed), seed=seed
        )
        predicted = pd.concat(
            predict_test_rows(experiment, experiment.train_model(spec, fold), fold)
            for fold in experiment.split.folds
        )
        ndcgs = {f"ndcg_{k}": compute_rating_ndcg(predicted, k) for k in _CUTOFFS}
        return compute_errors(predicted["rating"], predicted["prediction"]) | ndcgs

    if not datasets:
        return []
    tables = [
        _build_table(cross_validate, datasets, t) for t in show_progress(_TABLES, "CBMF paper")
    ]
    text = (
        "Five random folds, and Daypart's default settings. The stated settings are the paper's: "
        "5 factors, a rate of 0.001 and 20 epochs. The paper doesn't say which lists its NDCG "
        "scores. Ours orders each user's test rows, so compare NDCG only down a column."
    )
    return [
        _build_summary(cross_validate, datasets),
        Section("CBMF paper: its tables", text, tables),
    ]


def _build_table(
    cross_validate: _CrossValidate, datasets: Collection[str], table: dict[str, Any]
) -> Table:
    rows = []
    varying = [key for key in ("data", "model") if len({row[key] for row in table["rows"]}) > 1]
    for published in (row for row in table["rows"] if row["data"] in datasets):
        data, model, contexts = published["data"], published["model"], published.get("contexts", ())
        measured = cross_validate(data, model, *contexts)
        row: dict[str, Cell] = {key: published[key] for key in varying}
        if any("contexts" in entry for entry in table["rows"]):
            row["contexts"] = ", ".join(contexts or ["all"])
        for key in filter(published.__contains__, _METRICS):
            row |= {f"published_{key}": published[key], key: measured[key]}
        if "model" not in varying:
            row["stated_rmse"] = cross_validate(data, STATED_CBMF, *contexts)["rmse"]
        rows.append(row)
    number = table["number"]
    return Table(f"cbmf.table_{number}", rows, _COLUMNS, f"Table {number}: {table['title']}")


def _build_summary(cross_validate: _CrossValidate, datasets: Collection[str]) -> Section:
    published = [row for table in _TABLES for row in table["rows"]]
    rows: list[dict[str, Cell]] = []
    plots = []
    for data in show_progress(datasets, "auto"):
        baselines = [row for row in published if row["data"] == data and "rmse" in row]
        cbmf_rows = (row for row in baselines if row["model"] == "cbmf")
        best_cbmf = min(cbmf_rows, key=lambda row: row["rmse"])
        rmses = {
            "published_cbmf": best_cbmf["rmse"],
            "best_published": min(row["rmse"] for row in baselines),
            "cbmf": cross_validate(data, "cbmf", *best_cbmf.get("contexts", ()))["rmse"],
            "auto": cross_validate(data, "auto")["rmse"],
        }
        rows.append({"data": data, **rmses})
        plots.append(BarPlot(data, {_COLUMNS[k].label: v for k, v in rmses.items()}, "RMSE"))
    text = (
        "RMSE over five random folds; lower is better. CBMF has the contexts that served the paper "
        "best. auto is given them all, and tunes on validation rows within each training set."
    )
    return Section("CBMF paper: and our own model", text, [Table("cbmf", rows, _COLUMNS)], plots)
