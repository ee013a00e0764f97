"""The report on re-ranked lists."""

from collections.abc import Mapping
from itertools import product

from daypart.batch.evaluation.metrics import LAMBDAS, build_metric_columns
from daypart.batch.evaluation.offline.comparison import HEARD_KEPT, HEARD_LEFT_OUT, INTERVAL_NOTE
from daypart.batch.evaluation.offline.reranking import CENTROIDS, CandidatePool, Grid, GridPoint
from daypart.batch.reporting import (
    BarPlot,
    Cell,
    Column,
    Headline,
    LinePlot,
    Report,
    Section,
    Table,
)

_HEADLINE_SIZE = 50  # the list size in the paper's figures


def build_grid_report(
    pool: CandidatePool, grid: Grid, k: int, weight: float, title: str, facts: Mapping[str, Cell]
) -> Report:
    """Build the report, summarising at λ = `weight`: the best λ would be tuned on test rows."""
    weight = min(LAMBDAS, key=lambda step: abs(step - weight))
    size = min((point.size for point in grid), key=lambda size: abs(size - _HEADLINE_SIZE))
    columns = build_metric_columns(k) | {
        "size": Column("Top"),
        "lambda": Column("λ", ".1f"),
        "gain": Column("MAP against upstream", ".2f", unit="×"),
    }
    points = [point for point in grid if not point.opposite and point.weight in {None, weight}]
    sections, plots, results = [], [], []
    for exclude_heard, heading in enumerate((HEARD_KEPT, HEARD_LEFT_OUT)):
        subset = [point for point in points if point.exclude_heard == exclude_heard]
        sections.append(_build_section(grid, subset, columns))
        results.append({point.label: grid[point] for point in subset if point.size == size})
        bars = {label: result["map"] for label, result in results[-1].items()}
        plots.append(BarPlot(heading, bars, f"MAP@{k}"))

    upstream, filtered = (f"{result['upstream']['map'].value:.4f}" for result in results)
    headlines = [Headline(f"MAP@{k} as given", upstream, f"top {size}")]
    if is_filtered := pool.lists["unheard"].equals(pool.lists["relevant"]):
        headlines.append(Headline(HEARD_LEFT_OUT, filtered, "in the upstream order"))
    name, best = max(results[is_filtered].items(), key=lambda item: item[1]["map"].value)
    if name != "upstream":
        headlines.append(Headline("Re-ranked", f"{best['map'].value:.4f}", f"by {name}"))
    text = (
        f"{f'Ordering by {name} does best' if best['gain'].low > 1 else 'No ranker clearly gains'} "
        f"on the top {size}{' without heard items' * is_filtered}: MAP@{k} reaches "
        f"{best['map'].value:.4f}, against {upstream} as given. Profiles and models see training "
        f"rows only. {INTERVAL_NOTE}"
    )
    keys = *GridPoint._fields[:-1], "lambda"
    rows = [dict(zip(keys, point, strict=True)) | result for point, result in grid.items()]
    table = Table("grid", rows, columns, "Every size, ranker, direction and λ", detail=True)
    sections = [Section(f"The top {size}", plots=plots), *sections, Section("Grid", "", [table])]
    return Report(title, text, facts, headlines, sections)


def get_lambda_curve(grid: Grid, point: GridPoint) -> list[float]:
    """Return the MAP of `point` at each of `LAMBDAS`."""
    return [grid[point._replace(weight=weight)]["map"].value for weight in LAMBDAS]


def _build_section(grid: Grid, points: list[GridPoint], columns: Mapping[str, Column]) -> Section:
    rows = [{"size": point.size, "ranker": point.label, **grid[point]} for point in points]
    metric, plots = columns["map"].label, []
    has_centroids = any(point.weight is not None for point in points)
    for point in (point for point in points if has_centroids and point.ranker == "upstream"):
        curves = {}
        for opposite, name in product((False, True), CENTROIDS):
            centroid = point._replace(ranker=name, opposite=opposite)
            curves[name + ", opposite" * opposite] = get_lambda_curve(grid, centroid)
        baseline = "upstream", grid[point]["map"].value
        plots.append(LinePlot(f"Top {point.size}, by λ", LAMBDAS, curves, "λ", metric, baseline))
    if points[0].exclude_heard:
        text = "Each list is truncated. Its user's training items are neither listed nor relevant."
        return Section(HEARD_LEFT_OUT, text, [Table("unheard", rows, columns)], plots)
    text = "Every list counts, even one with no relevant item."
    return Section(HEARD_KEPT, text, [Table("lists", rows, columns)], plots)
