"""The experiments of Gong, Kaya and Tintarev 2020, with no test row in any profile or model."""

from collections import defaultdict
from functools import cache
from itertools import product
from math import nan
from pathlib import Path

from daypart.batch.evaluation.metrics import LAMBDAS
from daypart.batch.evaluation.offline.analyze import analyze
from daypart.batch.evaluation.offline.arguments import read_track_features
from daypart.batch.evaluation.offline.candidates import read_lists, split_candidates
from daypart.batch.evaluation.offline.comparison import compare_models
from daypart.batch.evaluation.offline.experiment import Experiment
from daypart.batch.evaluation.offline.grid_report import get_lambda_curve
from daypart.batch.evaluation.offline.reranking import (
    CENTROIDS,
    SIZES,
    Grid,
    GridPoint,
    build_pool,
    evaluate_grid,
)
from daypart.batch.evaluation.papers.data import OPTIONS, PUBLISHED, SETTINGS, DataDirectory
from daypart.batch.evaluation.splits import split_by_column
from daypart.batch.files import read_ratings, read_table
from daypart.batch.models.feedback import drop_skips
from daypart.batch.reporting import BarPlot, Cell, Column, LinePlot, Section, Table
from daypart.batch.reporting.content import get_point_value
from daypart.schemas.errors import DaypartError

RECOMMENDERS = ("bpr", "us-bpr", "camf-ics")
MODELS = ("popularity", "bpr", "us-bpr", "camf-ics", "ease", "auto")
_TOP_50 = GridPoint(exclude_heard=False, size=50, ranker="upstream")
# The paper's playlists are unpublished. These are the nearest conditions in other data.
_PROXY_CONDITIONS = {
    "afternoon-night": ("listens.csv", "time_of_day", "afternoon", "night"),
    "running-relaxing": ("activity.csv", "activity", "gym", "yoga"),
    "happy-sad": ("mood.csv", "mood", "happy", "sad"),
}
type _Published = dict[tuple[str, GridPoint], tuple[float, float]]  # MAP and precision at 10


def build_sections(directory: DataDirectory, seed: int) -> list[Section]:
    """Run the experiments whose files are in `directory`, and return their report sections."""
    listens = directory.find_file("listens.csv")
    tracks = directory.find_file("tracks.csv", sibling=listens) if listens else None
    sections = _build_t_test_sections(directory, tracks)
    if not (listens and tracks):
        return sections
    rows = drop_skips(read_ratings(listens, ["time_of_day", "fold"], OPTIONS, settings=SETTINGS))
    experiment = Experiment(rows, ["time_of_day"], split_by_column(rows, "fold"), seed=seed)
    # The same models rank each recommender's lists, and then the catalogue.
    experiment.train_model = cache(experiment.train_model)  # type: ignore[method-assign]
    features = read_track_features(tracks, SETTINGS, OPTIONS)
    grids, counts = {}, {}
    for name in RECOMMENDERS:
        if path := directory.find_file(f"lists-{name}.csv", sibling=listens):
            candidates = read_lists(path, ["time_of_day", "fold"], SETTINGS, OPTIONS)
            fold_candidates = split_candidates(candidates, experiment, "fold")
            pool = build_pool(experiment, fold_candidates, ["auto"], features)
            if pool.items["rank"].max() + 1 < _TOP_50.size:
                raise DaypartError(f"{path}: lists must hold at least 50 tracks")
            grids[name], counts[name] = evaluate_grid(pool, SIZES, experiment.k), len(pool.lists)
    if grids:
        published = _read_published(directory.find_file("published.csv", sibling=listens))
        sections.append(_build_centroid_section(grids, published))
        sections.append(_build_reordering_section(grids, counts))
    return [*sections, _build_model_section(experiment, grids, counts)]


def _build_t_test_sections(directory: DataDirectory, tracks: Path | None) -> list[Section]:
    rows: dict[str, dict[str, Cell]] = {}
    columns = {}
    for pair, (file, dimension, first, second) in _PROXY_CONDITIONS.items():
        path, is_log = directory.find_file(file), dimension == "time_of_day"
        if path is None or (is_log and tracks is None):
            continue
        features = tracks if is_log else None
        report = analyze(path, dimension, tracks=features, settings=SETTINGS, options=OPTIONS)
        measured = {}
        for test in report.frame("tests").to_dict("records"):
            if {test["first"], test["second"]} == {first, second}:
                measured[test["feature"]] = test["t"] if test["first"] == first else -test["t"]
        columns[f"published.{pair}"] = Column(f"{pair}, published", ".2f")
        columns[pair] = Column(f"{first}-{second}, measured", ".2f")
        for feature, t in PUBLISHED["t_tests"][pair].items():
            row = rows.setdefault(feature, {"feature": feature})
            row |= {f"published.{pair}": t, pair: measured.get(feature)}
    text = (
        "Student's t. The paper's playlists are unpublished, so each measured column comes from "
        "other tracks, and only its signs can be expected to agree."
    )
    table = Table("reranking.t_tests", list(rows.values()), columns)
    return [Section("Re-ranking paper: Tables 1 to 3", text, [table])] if rows else []


def _read_published(path: Path | None) -> _Published:
    published: _Published = defaultdict(lambda: (nan, nan))
    for row in read_table(path, OPTIONS).to_dict("records") if path else []:
        try:
            size, weight = int(row["list_size"]), float(row["lambda"])
            point = GridPoint(False, size, row["model"], row["opposite"].lower() == "true", weight)
            values = float(row["map_10"]), float(row["precision_10"])
            published[row["recommender"], point] = values
        except (KeyError, ValueError) as error:
            raise DaypartError(f"{path}: a column is missing or not numeric: {error}") from None
    return published


def _build_centroid_section(grids: dict[str, Grid], published: _Published) -> Section:
    rows: list[dict[str, Cell]] = []
    grid_rows: list[dict[str, Cell]] = []
    plots = []
    for name, grid in grids.items():
        regular: dict[str, list[float]] = {}
        opposite: dict[str, list[float]] = {}
        for ranker, curves in product(CENTROIDS, (regular, opposite)):
            point = _TOP_50._replace(ranker=ranker, opposite=curves is opposite)
            points = (point._replace(weight=weight) for weight in LAMBDAS)
            curves[f"{ranker}, published"] = [published[name, point][0] for point in points]
            curves[f"{ranker}, measured"] = get_lambda_curve(grid, point)
        plots.append(LinePlot(f"Figure 3: {name}", LAMBDAS, regular, "λ", "MAP@10"))
        plots.append(LinePlot(f"Figure 4: {name}, opposite", LAMBDAS, opposite, "λ", "MAP@10"))
        upstream = {f"upstream_{k}": regular[f"global, {k}"][0] for k in ("published", "measured")}
        best = {key.replace(", ", "_"): max(curve) for key, curve in regular.items()}
        rows.append({"lists": name, **upstream, **best})
        for point, result in grid.items():
            if point.weight is not None and not point.exclude_heard:
                row: dict[str, Cell] = {"lists": name, "size": point.size, "ranker": point.ranker}
                row |= {"opposite": point.opposite, "lambda": point.weight}
                row["published_map"], row["map"] = published[name, point][0], result["map"].value
                row["published_precision"] = published[name, point][1]
                grid_rows.append(row | {"precision": result["precision"]})
    columns = {key: Column(key.replace("_", ", ").capitalize(), ".5f") for key in rows[0]} | {
        "size": Column("Top"),
        "lambda": Column("λ", ".1f"),
        "published_map": Column("MAP@10, published", ".5f"),
        "map": Column("MAP@10, measured", ".5f"),
        "published_precision": Column("Precision@10, published", ".5f"),
        "precision": Column("Precision@10, measured", ".5f"),
    }
    return Section(
        "Re-ranking paper: Figures 3 and 4",
        "MAP@10 on the top 50 of the authors' lists, at each model's best λ. The published "
        "personal centroids include the test rows; ours come from training rows only.",
        [
            Table("reranking.centroids", rows, columns),
            Table("reranking.grid", grid_rows, columns, "Every size, direction and λ", True),
        ],
        plots,
    )


def _build_reordering_section(grids: dict[str, Grid], counts: dict[str, int]) -> Section:
    steps = {
        "upstream": _TOP_50,
        "unheard": _TOP_50._replace(exclude_heard=True),
        "auto": _TOP_50._replace(exclude_heard=True, ranker="auto"),
    }
    columns = {
        "upstream": Column("As given"),
        "unheard": Column("Heard tracks left out"),
        "auto": Column("And ordered by auto"),
        "share": Column("Gain due to leaving out", ".0%"),
    }
    rows: list[dict[str, Cell]] = []
    plots = []
    for name, grid in grids.items():
        maps = {key: grid[point]["map"] for key, point in steps.items()}
        upstream, unheard, ordered = (estimate.value for estimate in maps.values())
        share = (unheard - upstream) / (ordered - upstream) if ordered > upstream else None
        rows.append({"lists": name, "count": counts[name], **maps, "share": share})
        plots.append(BarPlot(name, {columns[key].label: maps[key] for key in maps}, "MAP@10"))
    return Section(
        "Re-ranking paper: a better order",
        "MAP@10 on the top 50 of the authors' lists. In these folds, a track heard in training is "
        "never relevant. auto tunes on validation rows within each training set.",
        [Table("reranking.lists", rows, columns)],
        plots,
    )


def _build_model_section(
    experiment: Experiment, grids: dict[str, Grid], counts: dict[str, int]
) -> Section:
    report = compare_models(experiment, MODELS, "")
    total = int(get_point_value(report.facts["lists"]))
    maps: dict[str, dict[str, Cell]] = {"kept": {}, "left_out": {}}
    for exclude_heard, (key, table) in enumerate({"kept": "lists", "left_out": "unheard"}.items()):
        point = _TOP_50._replace(exclude_heard=bool(exclude_heard))
        for name, grid in grids.items():
            maps[key][f"{name}, the authors' lists"] = (
                grid[point]["map"].value * counts[name] / total
            )
        maps[key] |= {str(row["model"]): row["map"] for row in report.tables[table].rows}
    rows = [{"model": name} | {key: maps[key][name] for key in maps} for name in maps["kept"]]
    columns = {key: Column(f"Heard tracks {key.replace('_', ' ')}", best="high") for key in maps}
    bars = {key: {name: get_point_value(maps[key][name]) for name in maps[key]} for key in maps}
    return Section(
        "Re-ranking paper: our own lists",
        f"MAP@10 of Daypart's models on the authors' folds, over all {total:,} lists. The "
        "paper keeps those with a relevant track in their top 200; the others score zero here.",
        [Table("reranking.models", rows, columns)],
        [BarPlot(columns[key].label, bars[key], "MAP@10") for key in maps],
    )
