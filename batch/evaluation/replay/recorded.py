"""Recorded requests: those of a file."""

import pickle
from collections.abc import Collection, Iterable, Iterator

import pandas as pd

from daypart.batch.evaluation.replay.first_stage import TimedRequest
from daypart.batch.files.ordering import TimeSortedRows
from daypart.ranking.context import to_epoch_ms
from daypart.schemas.errors import DaypartError
from daypart.schemas.messages import Recommendation
from daypart.schemas.surfaces import check_surface_name


class RecordedRequests:
    """A file's requests from `since` to before `until`, in time order.

    A request with no timestamp gets `now`. Unless `surfaces` is None, each surface must be in it.
    """

    def __init__(
        self,
        batches: Iterable[list[Recommendation]],
        surfaces: Collection[str] | None,
        now: int,
        since: float,
        until: float,
    ) -> None:
        self._surfaces = surfaces
        self.read_count = self.untimed_count = 0
        self.rows = TimeSortedRows(
            self._serialize_batch(batch, now, since, until) for batch in batches
        )

    def describe_untimed(self) -> str | None:
        """Return a warning if some requests have no timestamp, or else None."""
        if not self.untimed_count:
            return None
        return (
            f"{self.untimed_count:,} of the {self.read_count:,} requests have no timestamp, so "
            "they count as made now, and no later play can score them. --column timestamp=NAME "
            "chooses the column"
        )

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[TimedRequest]:
        for frame in self.rows.iter_frames():
            messages = map(pickle.loads, frame["message"])  # written by `_serialize_batch`
            yield from zip(frame["timestamp"].tolist(), messages, strict=True)

    def _serialize_batch(
        self, batch: list[Recommendation], now: int, since: float, until: float
    ) -> pd.DataFrame:
        timestamps = [message.get("timestamp") for message in batch]
        self.read_count += len(batch)
        self.untimed_count += timestamps.count(None)
        times = (to_epoch_ms(timestamp) if timestamp else now for timestamp in timestamps)
        rows = []
        for time_ms, message in zip(times, batch, strict=True):
            if since <= time_ms < until:
                if self._surfaces is not None:
                    label = f"request {message['request_id']!r}: surface"
                    check_surface(message.get("surface"), self._surfaces, label)
                rows.append((time_ms, pickle.dumps(message)))
        return pd.DataFrame(rows, columns=["timestamp", "message"])


def check_surface(name: str | None, surfaces: Collection[str], label: str) -> None:
    """Raise `DaypartError`, prefixed with `label`, unless `name` is None or in `surfaces`."""
    try:
        if name is not None:
            check_surface_name(name, surfaces)
    except ValueError as error:
        raise DaypartError(f"{label}: {error}") from None
