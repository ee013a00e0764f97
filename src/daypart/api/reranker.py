"""In-process re-ranking, with the worker's ranking code and no Kafka or Redis."""

import itertools
import os
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from pydantic import TypeAdapter, ValidationError

from daypart.ranking.candidates import build_candidate_batch
from daypart.ranking.catalog import TrackData
from daypart.ranking.keys import hash_ids
from daypart.ranking.profiles.events import EventColumns
from daypart.ranking.profiles.memory import MemoryProfiles
from daypart.ranking.rerank import Reranking
from daypart.ranking.spec import ProfileSpec
from daypart.ranking.weights import Weights, load_shipped_weights
from daypart.schemas.epoch import get_now_ms
from daypart.schemas.errors import DaypartError, format_validation_error
from daypart.schemas.messages import EVENT, Profile, Recommendation, RerankedList
from daypart.schemas.profile_format import describe_profile
from daypart.schemas.settings import RankingSettings

if TYPE_CHECKING:
    from daypart.batch.files import ReadOptions, Source

type Message = Mapping[str, object]

_BATCH_SIZE = 256


class Reranker:
    """An in-memory profile store: `observe` events, then `rerank` lists. Thread-safe.

    `tracks` is passed to `load_tracks`. `weights` are fitted weights or their directory, by
    default the shipped ones. `settings` defaults to the `DAYPART_*` variables.
    """

    def __init__(
        self,
        tracks: Source | None = None,
        *,
        weights: Weights | Path | str | None = None,
        settings: RankingSettings | None = None,
    ) -> None:
        self._spec = ProfileSpec(settings or RankingSettings())
        self._memory = MemoryProfiles(self._spec)
        self._lock = threading.Lock()
        if weights is None or isinstance(weights, Weights):
            self.weights = weights or load_shipped_weights()
        else:
            from daypart.batch.training import load_weights

            self.weights = load_weights(weights)
        if tracks is not None:
            self.load_tracks(tracks)

    def load_tracks(self, tracks: Source, options: ReadOptions | None = None) -> int:
        """Add `tracks`, a file or DataFrame, and return the catalogue's size.

        Earlier events that are still in their user's history gain these features and artists.
        """
        from daypart.batch.files import ReadOptions, read_tracks

        frames = list(read_tracks(tracks, self._spec.settings, options or ReadOptions()))
        with self._lock:
            for frame in frames:
                keys = hash_ids(frame["track_id"].tolist())
                self._memory.catalog.put_tracks(
                    keys, TrackData.from_frame(self._spec.features, frame)
                )
            self._memory.complete_profiles()
            return len(self._memory.catalog)

    def observe(
        self, events: Message | Iterable[Message] | Source, options: ReadOptions | None = None
    ) -> int:
        """Apply `events`: one message, an iterable, or a file or DataFrame, sorted here by time.

        Return the number of events that were not duplicates. If one is invalid, none is applied.
        """
        if isinstance(events, Mapping):
            events = [events]
        if isinstance(events, str | os.PathLike) or hasattr(events, "columns"):
            return sum(map(self._apply_events, self._read_event_batches(events, options)))  # type: ignore[arg-type]
        return self._apply_events(
            EventColumns.from_messages(self._spec, _validate_messages(EVENT, events, "event"))
        )

    def rerank(
        self, user_id: str | int, candidates: Iterable[str | int | Message], **fields: object
    ) -> RerankedList:
        """Re-rank `candidates`: track IDs or `{"track_id": …, "score": …}`, in upstream order.

        `fields` are those of a recommendation message, such as `timestamp`, `context`, `scorer`,
        `limit` and `explain`. Write `lambda` as `lambda_`.
        """
        fields = {name.removesuffix("_"): value for name, value in fields.items()}
        for name in fields.keys() - Recommendation.__annotations__.keys():
            raise DaypartError(f"a recommendation message has no field {name!r}")
        if isinstance(candidates, str | Mapping) or hasattr(candidates, "columns"):
            raise DaypartError("candidates must be a list of track IDs or of dictionaries")
        items = [
            item if isinstance(item, Mapping) else {"track_id": _normalize_id(item)}
            for item in candidates
        ]
        message = {
            "request_id": "0",
            "user_id": _normalize_id(user_id),
            "candidates": items,
            **fields,
        }
        return self.rerank_many([message])[0]

    def rerank_many(self, messages: Iterable[Message]) -> list[RerankedList]:
        """Re-rank recommendation `messages`, and return one response for each, in order."""
        requests = _validate_messages(self._spec.request_adapter, messages, "request")
        memory, responses = self._memory, []
        for batch in map(list, itertools.batched(requests, _BATCH_SIZE, strict=False)):
            now_ms = get_now_ms()
            with self._lock:
                profiles = [memory.get_profile(message["user_id"]) for message in batch]
                candidates = build_candidate_batch(
                    self._spec, batch, profiles, [memory.global_sums] * len(batch), now_ms
                )
                tracks = memory.catalog.get_tracks(candidates.lookup_tracks)[0]
            responses += Reranking(self._spec, candidates, tracks, self.weights).build_responses()
        return responses

    def profile(self, user_id: str | int) -> Profile | None:
        """Return a user's play counts and centroids by condition, or None for an unknown user."""
        head, columns = self._memory.get_profile(str(user_id)).head, self._spec.features.columns
        return describe_profile(str(user_id), head, self._memory.conditions, columns)

    def forget(self, user_id: str | int) -> None:
        """Erase a user. Their events up to now are ignored if they are observed again."""
        with self._lock:
            self._memory.erase_user(str(user_id))

    def _apply_events(self, events: EventColumns) -> int:
        with self._lock:
            return int(self._memory.apply(events).sum())

    def _read_event_batches(
        self, source: Source, options: ReadOptions | None
    ) -> Iterable[EventColumns]:
        from daypart.batch.files import ReadOptions, read_events
        from daypart.batch.files.ordering import sort_by_time

        frames = read_events(source, self._spec.settings, options or ReadOptions())
        return (EventColumns.from_frame(self._spec, frame) for frame in sort_by_time(frames))


def _normalize_id(value: object) -> object:
    return int(value) if isinstance(value, np.integer) else value


def _validate_messages[T](
    adapter: TypeAdapter[T], messages: Iterable[object], label: str
) -> list[T]:
    validated: list[T] = []
    try:
        for message in messages:
            validated.append(adapter.validate_python(message))
    except ValidationError as error:
        raise DaypartError(
            f"{label} {len(validated) + 1}: {format_validation_error(error)}"
        ) from None
    return validated
