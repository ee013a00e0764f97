"""The demo's event log, and the requests and weights trained on it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from daypart.batch.evaluation.replay import FirstStage, open_log
from daypart.batch.files import ReadOptions, read_events, read_tracks
from daypart.batch.files.ordering import sort_by_time
from daypart.batch.models import create
from daypart.batch.synthetic import Synthetic
from daypart.batch.training import fit_weights
from daypart.ranking.profiles.events import PLAY_MS, is_skip
from daypart.ranking.weights import Weights
from daypart.schemas.errors import DaypartError
from daypart.schemas.messages import Recommendation
from daypart.schemas.settings import Settings

MAX_EVENTS = 2_000_000
_USER_COUNT = 32  # users that get a request
_CANDIDATE_COUNT = 200
_FIRST_STAGE = FirstStage(every=20, max_requests=1_000)


@dataclass(frozen=True)
class Dataset:
    events: pd.DataFrame  # in time order
    tracks: list[pd.DataFrame]
    listeners: list[str]  # the first is displayed
    synthetic: Synthetic | None = None
    styles: dict[str, str] = field(default_factory=dict)  # by synthetic track

    @property
    def description(self) -> str:
        users = self.events["user_id"].nunique()
        if self.synthetic:
            return f"{users} synthetic listeners, with CBMF's lists and a blend fitted to them."
        return f"{len(self.events):,} events of {users:,} listeners, with CBMF's lists."


def generate_dataset(settings: Settings, listener: str | None) -> Dataset:
    """Generate synthetic events. `listener` selects the displayed user."""
    synthetic = Synthetic(users=_USER_COUNT, tracks=300, sessions_a_day=4)
    events, catalog = synthetic.events(), synthetic.catalog()
    has_features = settings.features and set(settings.feature_columns) <= set(catalog)
    return Dataset(
        events,
        [catalog] if has_features else [],
        _select_users(synthetic.user_ids, listener),
        synthetic,
        dict(zip(catalog["track_id"], catalog["style"], strict=True)),
    )


def read_dataset(
    events: Path,
    tracks: Path | None,
    listener: str | None,
    settings: Settings,
    options: ReadOptions,
) -> Dataset:
    """Read the files `events` and `tracks`. `listener` selects the displayed user."""
    if tracks and not settings.features:
        raise DaypartError("DAYPART_FEATURES names no features, so --tracks has no effect")
    frames, count = [], 0
    for frame in read_events(events, settings, options):
        frames.append(frame)
        if (count := count + len(frame)) > MAX_EVENTS:
            raise DaypartError(
                f"the demo holds {MAX_EVENTS:,} events at most; use `daypart replay`"
            )
    if not count:
        raise DaypartError(f"{events} holds no events")
    log = pd.concat(sort_by_time(frames), ignore_index=True)
    if is_skip(log["ms_played"]).all():
        raise DaypartError(f"{events} holds only skips (under {PLAY_MS:,} ms), and no plays")
    return Dataset(
        log,
        list(read_tracks(tracks, settings, options)) if tracks else [],
        _select_users(log["user_id"].value_counts().index, listener),
    )


def _select_users(user_ids: pd.Index[str], first: str | None) -> list[str]:
    if first is not None and first not in user_ids:
        raise DaypartError(f"listener {first!r} has no events")
    return list(dict.fromkeys([first or user_ids[0], *user_ids[:_USER_COUNT]]))


class TrainedDemo(NamedTuple):
    dataset: Dataset
    requests: list[Recommendation]  # one per user in `dataset.listeners`
    weights: Weights | None  # None selects the shipped weights


def train_demo(dataset: Dataset, settings: Settings) -> TrainedDemo:
    """Build the requests and, for synthetic users, fit the weights."""
    weights = None
    if dataset.synthetic:  # these users depend on the hour far more than real users do
        tracks = pd.concat(dataset.tracks) if dataset.tracks else None
        with open_log(dataset.events, tracks, settings=settings, first_stage=_FIRST_STAGE) as log:
            weights = fit_weights(log).weights
    return TrainedDemo(dataset, build_requests(dataset), weights)


def build_requests(dataset: Dataset) -> list[Recommendation]:
    """Build one request per user from the top tracks of a CBMF model without context."""
    plays = dataset.events.filter(["user_id", "track_id", "ms_played", "type"])
    model = create("cbmf").fit(plays.rename(columns={"track_id": "item_id"}))
    top = model.recommend(pd.DataFrame({"user_id": dataset.listeners}), _CANDIDATE_COUNT)
    return [
        {
            "request_id": "cbmf",
            "user_id": listener,
            "candidates": [
                {"track_id": track, "score": score}
                for track, score in zip(model.items[items], scores.tolist(), strict=True)
            ],
        }
        for listener, items, scores in zip(dataset.listeners, top.items, top.scores, strict=True)
    ]
