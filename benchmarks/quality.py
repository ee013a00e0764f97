"""Measure the blend on real listening: fit before a date, and score NDCG@10 from then on.

    python -m benchmarks.quality LISTENING ARTISTS REQUESTS

LISTENING and ARTISTS hold `events.csv.gz` and `tracks.csv.gz`, and LISTENING `requests.jsonl.gz`.
REQUESTS holds `discover.jsonl.gz` and `favorites.jsonl.gz`, the requests for ARTISTS.
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.quality_lists import Dataset, compute_ndcgs
from daypart.batch.evaluation.metrics import Bootstrap
from daypart.batch.evaluation.replay.times import parse_time_ms
from daypart.batch.reporting import Cell, Column, Report, Section, Table
from daypart.batch.training.fitting import limit_features
from daypart.batch.training.training import train_network
from daypart.cli.reporting import add_report_options, print_report
from daypart.ranking.signals.artists import ARTIST_GATES, ARTIST_SIGNALS
from daypart.ranking.signals.collaborative import COLLABORATIVE_SIGNALS
from daypart.ranking.signals.compute import SIGNAL_NAMES
from daypart.ranking.weights import load_shipped_weights


def select_signals(*substrings: str) -> list[str]:
    """Return the collaborative signals whose name has one of `substrings`."""
    return [name for name in COLLABORATIVE_SIGNALS if any(part in name for part in substrings)]


ABLATIONS = {
    "track history": SIGNAL_NAMES[: SIGNAL_NAMES.index("ever_heard")],
    "artist history": [*ARTIST_SIGNALS, *ARTIST_GATES],
    "all statistics": COLLABORATIVE_SIGNALS,
    "transitions and neighbours": select_signals("transition_", "_neighbors_"),
    "popularity": select_signals("_popularity_", "track_share_"),
    "embedding centroids": select_signals("_centroid_"),
    "time-of-day centroid": select_signals("_centroid_time_of_day"),
}
COLUMNS = {
    "ratio": Column("To upstream", ".2f", unit="×"),
    "change": Column("Change in the ratio", "+.3f"),
}


def measure_dataset(dataset: Dataset, split: int, ablate: bool) -> list[dict[str, Cell]]:
    """Return a row for the fitted and the shipped weights and, with `ablate`, for `ABLATIONS`."""
    training, test = dataset.collect_training_lists(split), dataset.collect_test_lists(split)
    bootstrap, upstream = Bootstrap(test["user"]), compute_ndcgs(test, None)
    cases: dict[str, list[str]] = {"fitted": []}
    cases |= {f"without {group}": names for group, names in ABLATIONS.items() if ablate}
    networks = {
        case: limit_features(train_network(training, np.arange(len(training)), 0, names), "heard")
        for case, names in cases.items()
    }
    networks["shipped"] = load_shipped_weights().network
    ndcgs = {case: compute_ndcgs(test, network) for case, network in networks.items()}
    return [
        {
            "case": case,
            "ratio": bootstrap.estimate_ratio(values, upstream),
            "change": bootstrap.estimate_ratio(values - ndcgs["fitted"], upstream),
        }
        for case, values in ndcgs.items()
    ]


def parse_arguments(description: str) -> tuple[argparse.Namespace, dict[str, Dataset]]:
    """Parse the command line, and return it with the data sets that it names."""
    parser = argparse.ArgumentParser(description=description)
    for name in ("listening", "artists", "requests"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--split", type=parse_time_ms, default="2024-07-01", metavar="TIME")
    add_report_options(parser)
    args = parser.parse_args()
    return args, {
        "discover": Dataset(args.artists, args.requests / "discover.jsonl.gz"),
        "favorites": Dataset(args.artists, args.requests / "favorites.jsonl.gz"),
        "listening": Dataset(args.listening, args.listening / "requests.jsonl.gz"),
    }


def main() -> None:
    args, datasets = parse_arguments(__doc__)
    tables = [
        Table(name, measure_dataset(dataset, args.split, name != "listening"), COLUMNS, name)
        for name, dataset in datasets.items()
    ]
    print_report(Report("Ranking quality", sections=[Section("NDCG@10", tables=tables)]), args)


if __name__ == "__main__":
    main()
