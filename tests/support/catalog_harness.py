"""A `RankingHarness` whose catalogue has metadata, and statistics from a list of events."""

import pandas as pd
from ranked import RankingHarness

from daypart.batch.evaluation.replay import open_log
from daypart.batch.training.statistics import compute_statistics, read_listens
from daypart.ranking.catalog import TrackData
from daypart.ranking.keys import hash_ids
from daypart.ranking.profiles.events import EventColumns
from daypart.ranking.signals.compute import LINEAR_NAMES, SIGNAL_NAMES, compute_signals
from daypart.ranking.weights import Weights, load_shipped_weights
from daypart.schemas.messages import EVENT
from daypart.schemas.settings import RankingSettings

# Track "b2" is by artist "b".
CATALOG = [{"track_id": f"{a}{n}", "artist_id": a} for a in "abcdefgh" for n in range(10)]


class CatalogHarness(RankingHarness):
    def __init__(self, events, catalog=CATALOG, **settings):
        super().__init__(**settings)
        keys = hash_ids(track["track_id"] for track in catalog)
        self.memory.catalog.put_tracks(keys, TrackData.from_messages(self.spec.features, catalog))
        messages = [EVENT.validate_python(event) for event in events]
        self.memory.apply(EventColumns.from_messages(self.spec, messages))

    def compute_signals(self, message, weights=None):
        """Return each signal's values by name."""
        inputs = (weights or load_shipped_weights()).build_signal_inputs(
            *self.build_inputs(message)
        )
        signals = compute_signals(inputs)
        columns = [*signals.history.T.tolist(), *signals.linear.tolist()]
        return dict(zip([*SIGNAL_NAMES, *LINEAR_NAMES], columns, strict=True))


def learn_statistics(events, catalog=CATALOG):
    frames = pd.DataFrame(events), pd.DataFrame(catalog)
    with open_log(*frames, settings=RankingSettings(features=())) as log:
        return compute_statistics(read_listens(log))


def attach_statistics(statistics):
    return Weights.from_network(load_shipped_weights().network, statistics=statistics)
