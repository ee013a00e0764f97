"""Fit `ranking/shipped_weights.json`: one network for any service, with no statistics and no IDs.

    python -m benchmarks.shipped_weights LISTENING ARTISTS REQUESTS

The arguments are those of `benchmarks.quality`.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from benchmarks.quality import parse_arguments
from benchmarks.quality_lists import Dataset
from daypart.batch.training.fitting import limit_features
from daypart.batch.training.training import train_network
from daypart.ranking.arrays import Records
from daypart.ranking.scorers.network import Network
from daypart.ranking.signals.artists import ARTIST_GATES, ARTIST_SIGNALS
from daypart.ranking.signals.collaborative import COLLABORATIVE_SIGNALS
from daypart.ranking.signals.compute import GATE_NAMES, SIGNAL_NAMES
from daypart.ranking.spec import ProfileSpec
from daypart.ranking.weights import Weights
from daypart.schemas.settings import RankingSettings

PATH = Path(__file__).parents[1] / "src/daypart/ranking/shipped_weights.json"
REPEATS = {"listening": 1, "favorites": 1, "discover": 2, "mixed": 3}
NO_ARTIST_SHARE = {"listening": 0, "favorites": 0.1, "discover": 0, "mixed": 0.3}


def remove_artists(examples: Records, share: float) -> None:
    """Change a random `share` of `examples` to what a catalogue with no artists would give."""
    artist_columns = np.isin(SIGNAL_NAMES, [*ARTIST_SIGNALS, *COLLABORATIVE_SIGNALS])
    for i in np.flatnonzero(np.random.default_rng(0).random(len(examples)) < share):
        signals = examples["history"][i]
        signals[:, artist_columns] = 0
        signals[signals[:, SIGNAL_NAMES.index("ever_heard")] == 0] = 0
        examples["gates"][i, np.isin(GATE_NAMES, ARTIST_GATES)] = 0


def train_shipped_network(lists: Mapping[str, Records]) -> Network:
    """Train on the examples of each data set in `REPEATS`."""
    for name, examples in lists.items():
        remove_artists(examples, NO_ARTIST_SHARE[name])
    repeats = np.concatenate([np.full(len(lists[name]), REPEATS[name]) for name in lists])
    rows = np.arange(len(repeats)).repeat(repeats)
    network = train_network(np.concatenate([*lists.values()]), rows, 0, COLLABORATIVE_SIGNALS)
    return limit_features(network, "heard")


def main() -> None:
    args, datasets = parse_arguments(__doc__)
    datasets["mixed"] = Dataset(args.artists, None)
    lists = {
        name: data.collect_training_lists(args.split, False) for name, data in datasets.items()
    }
    network, width = train_shipped_network(lists), ProfileSpec(RankingSettings()).features.width
    PATH.write_bytes(Weights.from_network(network, feature_width=width).to_bytes())


if __name__ == "__main__":
    main()
