"""The training report."""

from collections.abc import Mapping
from typing import Any

from daypart.batch.models.recommender import Recommender
from daypart.batch.models.selection import Selection
from daypart.batch.reporting import BarPlot, Cell, Column, Report, Section, Table

_COLUMNS = {"rmse": Column("RMSE", best="low"), "ndcg@10": Column("NDCG@10", best="high")}


def build_training_report(
    model: Recommender, directory: str | None = None, selection: Selection | None = None
) -> Report:
    """Report on a trained `model`, with its output `directory` and context `selection` if given."""
    trained, sections = model.trained, []
    if selection:
        sections.append(_build_selection_section(selection))
    if trained.trials:
        rows: list[dict[str, Cell]] = [
            {"model": name, "settings": _format_settings(settings), metric: value}
            for name, settings, metric, value in trained.trials
        ]
        table = Table("trials", rows, _COLUMNS)
        text = "On held-out training rows. A later candidate must win by two standard errors."
        sections.append(Section("Candidates", text, [table]))
    facts: dict[str, Cell] = {
        "model": trained.method.name,
        "settings": _format_settings(trained.method.model_dump(exclude_none=True)),
        "predicts": "ratings" if model.predicts_ratings else "ranking scores",
        "contexts": ", ".join(trained.contexts) or "none",
        "rows": trained.rows,
        "users": len(trained.users),
        "items": len(trained.items),
        "seed": model.seed,
    }
    if directory:
        facts["folder"] = directory
    return Report(f"Trained {trained.method.name}", facts=facts, sections=sections)


def _build_selection_section(selection: Selection) -> Section:
    selected, metric, values = selection
    labels = {names: " + ".join(names) or "none" for names in values}
    rows: list[dict[str, Cell]] = [
        {"contexts": labels[names], metric: value, "chosen": names == selected}
        for names, value in values.items()
    ]
    bars = {labels[names]: value for names, value in values.items() if len(names) == 1}
    plot = BarPlot("Each dimension alone", bars, metric.upper(), baseline=("none", values[()]))
    table = Table("context_selection", rows, _COLUMNS)
    text = "On held-out training rows. A dimension is kept if it helps by a standard error."
    return Section("Context selection", text, [table], [plot])


def _format_settings(settings: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in settings.items()) or "defaults"
