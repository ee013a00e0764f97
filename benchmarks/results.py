"""The options of a benchmark run, and its result tables."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from statistics import median

type Measurements = dict[str, float]

DAYPART, RELEASE = "Daypart", "Daypart d82592d"
FAUST, BARE_CONSUMER = "Textbook Faust", "Bare consumer"
QUIX_PIPELINED, QUIX_SUMMING = "Quix Streams, pipelined sink", "Quix Streams, summing sink"
PEERS = {
    "release": RELEASE,
    "faust": FAUST,
    "quix-pipelined": QUIX_PIPELINED,
    "quix-summing": QUIX_SUMMING,
    "bare": BARE_CONSUMER,
}


class BenchmarkError(Exception):
    """A contender failed, or did not do the work that it was timed for."""


def require(condition: object, message: str) -> None:
    """Raise `BenchmarkError(message)` unless `condition` is true."""
    if not condition:
        raise BenchmarkError(message)


@dataclass(frozen=True)
class RunOptions:
    runs: int = 3
    seconds: float = 3  # the timed duration of each run
    scale: float = 1  # multiplies the input sizes
    peers: tuple[str, ...] = tuple(PEERS.values())
    release_directory: str = ".venv/release"  # a virtual environment with d82592d
    events_directory: str = ""  # real events and their tracks, or "" to omit those rows

    def scale_size(self, size: int) -> int:
        """Multiply `size` by `scale`, giving at least 1."""
        return max(1, round(size * self.scale))

    def select_contenders(self, *peers: str) -> list[str]:
        """Return Daypart, then those of `peers` that this run includes."""
        return [DAYPART, *(peer for peer in peers if peer in self.peers)]


def run_trials[Key](
    trials: Mapping[Key, Callable[[], Measurements]], run_count: int
) -> dict[Key, list[Measurements]]:
    """Run each trial `run_count` times, interleaved so that CPU speed drift affects all alike."""
    rounds = [{key: trial() for key, trial in trials.items()} for _ in range(run_count)]
    return {key: [results[key] for results in rounds] for key in trials}


def compute_medians(runs: list[Measurements]) -> Measurements:
    """Return the median of each measurement over `runs`."""
    return {name: median(run[name] for run in runs) for name in runs[0]}


@dataclass
class Table:
    """Rows of labels and medians. `runs` keeps each row's individual runs, for the JSON file."""

    title: str
    rows: list[dict[str, str | float]] = field(default_factory=list)
    runs: list[list[Measurements]] = field(default_factory=list)

    def add_row(
        self, labels: dict[str, str], runs: list[Measurements], ratios: Measurements | None = None
    ) -> None:
        self.rows.append({**labels, **compute_medians(runs), **(ratios or {})})
        self.runs.append(runs)

    def to_markdown(self) -> str:
        samples = {name: value for row in self.rows for name, value in row.items()}
        lines = [
            list(samples),
            ["---" if isinstance(value, str) else "---:" for value in samples.values()],
            *([_format_cell(row.get(name, "")) for name in samples] for row in self.rows),
        ]
        return f"## {self.title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _format_cell(value: str | float) -> str:
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
