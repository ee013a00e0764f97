"""The commands that set a benchmark up."""

import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from benchmarks.results import require
from benchmarks.workload import Workload

DAYPART_EXECUTABLE = Path(sys.executable).with_name("daypart")


def run_command(command: tuple, environment: dict[str, str]) -> None:
    """Run `command` to its end, and require that it succeeds."""
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    require(result.returncode == 0, result.stderr)


@cache
def fit_weights(embedding: int) -> tempfile.TemporaryDirectory:
    """Fit weights once, into `weights` in the returned directory."""
    directory, workload = tempfile.TemporaryDirectory(), Workload(embedding=embedding)
    path = Path(directory.name)
    (path / "events.jsonl").write_text("\n".join(v for _, v in workload.generate_sessions()))
    workload.generate_catalog()[0].to_csv(path / "tracks.csv", index=False)
    files = "--events", path / "events.jsonl", "--tracks", path / "tracks.csv"
    command = DAYPART_EXECUTABLE, "fit", *files, "--max-requests", "600", "--out", path / "weights"
    run_command(command, os.environ | {"DAYPART_FEATURES": workload.features})
    return directory
