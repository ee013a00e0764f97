"""Generated requests, from a first-stage recommender that is retrained on a schedule."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from daypart.batch.evaluation.replay.favourites import recommend_favourites
from daypart.batch.evaluation.replay.relevance import COLUMNS
from daypart.batch.evaluation.replay.seen_pairs import hash_pairs
from daypart.batch.evaluation.replay.sessions import sample_request_events
from daypart.batch.files.ordering import TimeSortedRows
from daypart.ranking.arrays import Ints
from daypart.ranking.context import to_local_ms
from daypart.ranking.keys import compute_identities, hash_ids
from daypart.ranking.profiles.events import get_frame_types
from daypart.ranking.spec import ProfileSpec
from daypart.schemas import limits
from daypart.schemas.epoch import DAY_MS, to_datetime
from daypart.schemas.errors import DaypartError
from daypart.schemas.messages import Candidate, Recommendation
from daypart.schemas.profile_format import PLAY

FAVOURITES = "favourites"

type TimedRequest = tuple[int, Recommendation]  # with its time in epoch milliseconds

_BATCH_SIZE = 4_096


@dataclass(frozen=True)
class FirstStage:
    """Settings that generate a request per session, and one with every `every`th user event.

    `model` is trained every `retrain_days` on the latest `window_plays` plays of the last
    `window_days`. More than `max_requests` are sampled with `seed`; 0 disables sampling.
    """

    model: str = FAVOURITES
    candidates: int = 100
    retrain_days: float = 7
    window_days: float = 90
    window_plays: int = 2_000_000
    every: int = 0
    max_requests: int = 50_000
    seed: int = 0

    def __post_init__(self) -> None:
        if not 1 <= self.candidates <= limits.CANDIDATES:
            raise DaypartError(f"the number of candidates must be from 1 to {limits.CANDIDATES:,}")
        for name in ("retrain_days", "window_days"):
            if not 0.001 <= getattr(self, name) <= 36_500:
                raise DaypartError(f"{name.replace('_', ' ')} must be from 0.001 to 36,500")
        for name, minimum in {"window_plays": 1, "every": 0, "max_requests": 0, "seed": 0}.items():
            if getattr(self, name) < minimum:
                raise DaypartError(f"{name.replace('_', ' ')} must be at least {minimum}")
        if self.model != FAVOURITES:
            from daypart.batch.models import create

            if "plays" not in create(self.model).method.learns:
                raise DaypartError(f"{self.model} needs ratings, and can't be trained on a log")


class GeneratedRequests:
    """The requests in time order. Each list depends only on earlier events."""

    def __init__(
        self,
        events: TimeSortedRows,
        spec: ProfileSpec,
        stage: FirstStage,
        pause_ms: int,
        since: float,
    ) -> None:
        self.stage, self._events, self._spec = stage, events, spec
        self._columns = ["time_zone", *(n for n in events.columns if n.startswith("context."))]
        self._start = int(next(events.iter_frames(["timestamp"]))["timestamp"].iloc[0])
        self._triggers, self.total_count = sample_request_events(
            events.iter_frames(["user_id", "timestamp", "type", *self._columns]),
            pause_ms,
            stage.every,
            max(since, self._start + 1),
            stage.max_requests,
            stage.seed,
        )

    def __len__(self) -> int:
        return len(self._triggers)

    def __iter__(self) -> Iterator[TimedRequest]:
        frames = self._events.iter_frames([*COLUMNS, *self._columns])
        window = _SlidingWindow(map(self._select_plays, frames))
        training_times = self._compute_training_times(self._triggers["timestamp"].to_numpy())
        for trained_at in np.unique(training_times).tolist():
            earliest = trained_at - round(self.stage.window_days * DAY_MS)
            plays = window.advance_to(earliest, trained_at, self.stage.window_plays)
            if len(plays):
                triggers = self._triggers.iloc[training_times == trained_at]
                yield from _to_requests(triggers, self._build_lists(plays, triggers))

    def describe_method(self) -> str:
        stage = self.stage
        suffix = f" and with every {stage.every} events of a listener" if stage.every else ""
        text = (
            f"The requests are generated: one at each session's start{suffix}, with up to "
            f"{stage.candidates} candidates from the model {stage.model}, retrained every "
            f"{stage.retrain_days:g} days on the plays of the last {stage.window_days:g}."
        )
        if len(self) < self.total_count:
            text += f" They are a random {len(self):,} of {self.total_count:,} (seed {stage.seed})."
        return text

    def _compute_training_times(self, times: Ints) -> Ints:
        """Round `times` down to the schedule or, in its first period, to a power-of-two log age."""
        period = round(self.stage.retrain_days * DAY_MS)
        ages = times - self._start
        doubled = np.left_shift(1, np.frexp(ages)[1].astype(np.int64) - 1)
        return self._start + np.where(ages < period, doubled, ages - ages % period)

    def _select_plays(self, frame: pd.DataFrame) -> pd.DataFrame:
        frame = frame[get_frame_types(frame) == PLAY]
        rows = self._build_queries(frame)
        tracks = hash_ids(frame["track_id"].tolist())
        events = compute_identities(
            frame["event_id"].tolist(), tracks, frame["timestamp"].to_numpy()
        )
        return rows.assign(
            item_id=frame["track_id"],
            track=tracks,
            timestamp=frame["timestamp"],
            event=hash_pairs(rows["user_id"].to_numpy(), events),
        )

    def _build_queries(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return each row's user key and, for a trained model, its context columns."""
        rows = pd.DataFrame({"user_id": hash_ids(frame["user_id"].tolist())}, frame.index)
        if self.stage.model != FAVOURITES:
            zones, settings = frame["time_zone"].tolist(), self._spec.settings
            local_ms = to_local_ms(frame["timestamp"].to_numpy(), zones, settings.time_zone)
            resolved, indices, _ = self._spec.contexts.resolve(local_ms, _get_contexts(frame))
            for name in settings.dimensions:
                values = pd.array([context.dimensions.get(name, "") for context in resolved], "str")
                rows[f"context.{name}"] = values[indices]
        return rows

    def _build_lists(
        self, plays: pd.DataFrame, triggers: pd.DataFrame
    ) -> Iterator[list[Candidate]]:
        rows, stage = self._build_queries(triggers), self.stage
        if stage.model == FAVOURITES:
            yield from recommend_favourites(plays, rows["user_id"].to_numpy(), stage.candidates)
            return
        from daypart.batch.models import create

        contexts = rows.columns.drop("user_id").tolist()
        model = create(stage.model, seed=stage.seed).fit(plays, contexts)
        item_ids = model.items.tolist()
        for start in range(0, len(rows), _BATCH_SIZE):
            top = model.recommend(rows.iloc[start : start + _BATCH_SIZE], stage.candidates)
            for items, scores in zip(top.items, top.scores, strict=True):
                pairs = zip(items.tolist(), scores.tolist(), strict=True)
                yield [{"track_id": item_ids[i], "score": score} for i, score in pairs if i >= 0]


class _SlidingWindow:
    """The plays in a time range that only advances."""

    def __init__(self, chunks: Iterator[pd.DataFrame]) -> None:
        self._chunks = (chunk for chunk in chunks if len(chunk))
        self._buffer: list[pd.DataFrame] = []

    def advance_to(self, start: int, end: int, max_count: int) -> pd.DataFrame:
        """Return the latest `max_count` plays in `[start, end)`, deduplicated."""
        buffer = self._buffer
        while not buffer or buffer[-1]["timestamp"].iloc[-1] < end:
            if (chunk := next(self._chunks, None)) is None:
                break
            while buffer and sum(map(len, buffer[1:])) >= max_count:
                del buffer[0]
            buffer.append(chunk)
        while len(buffer) > 1 and buffer[0]["timestamp"].iloc[-1] < start:
            del buffer[0]
        if not buffer:
            return pd.DataFrame()
        plays = pd.concat(buffer, ignore_index=True)
        first, last = plays["timestamp"].searchsorted([start, end])
        plays = plays.iloc[max(first, last - max_count) : last]
        duplicated = plays["event"].duplicated()
        return plays[~duplicated] if duplicated.any() else plays


def _get_contexts(frame: pd.DataFrame) -> dict[str, list[str]]:
    names = [name for name in frame.columns if name.startswith("context.")]
    return {name.removeprefix("context."): frame[name].tolist() for name in names}


def _to_requests(
    triggers: pd.DataFrame, lists: Iterator[list[Candidate]]
) -> Iterator[TimedRequest]:
    contexts = _get_contexts(triggers)
    columns = (triggers[name].tolist() for name in ("user_id", "timestamp", "time_zone"))
    rows = zip(triggers.index.tolist(), *columns, lists, strict=True)
    for row, (index, user, time, zone, candidates) in enumerate(rows):
        message: Recommendation = {
            "request_id": f"r{index + 1}",
            "user_id": user,
            "timestamp": to_datetime(time),
            "time_zone": zone,
            "context": {name: values[row] for name, values in contexts.items() if values[row]},
            "candidates": candidates,
        }
        yield time, message
