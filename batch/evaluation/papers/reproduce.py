"""`daypart reproduce`: both papers' tables from a data directory."""

from pathlib import Path

from daypart.batch.evaluation.papers import cbmf, reranking
from daypart.batch.evaluation.papers.data import DataDirectory
from daypart.batch.reporting import Cell, Report
from daypart.schemas.errors import DaypartError

PAPERS = {"reranking": reranking.build_sections, "cbmf": cbmf.build_sections}


def reproduce(path: Path, paper: str | None = None, seed: int = 0) -> Report:
    """Run the experiments of `paper`, or of both, whose files are under `path`."""
    directory = DataDirectory(path)
    runs = [PAPERS[paper]] if paper else PAPERS.values()
    sections = [section for run in runs for section in run(directory, seed)]
    missing = ", ".join(directory.missing)
    if not sections:
        raise DaypartError(f"{path} lacks the papers' files: {missing}")
    text = (
        "The re-ranking paper is by Gong, Kaya and Tintarev (2020), and the CBMF paper by Casillo "
        "et al. (2022). Brackets hold 95% intervals over users."
    )
    facts: dict[str, Cell] = {"seed": seed, "missing_files": missing or "none"}
    return Report("The papers, published and measured", text, facts, sections=sections)
