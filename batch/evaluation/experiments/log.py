"""Reading the files of `daypart export` in chunks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from daypart.batch.files.export_format import EVENTS_FILE, SERVED_FILE, TRACKS_FILE
from daypart.schemas.errors import DaypartError

_EVENT_COLUMNS = "user_id", "track_id", "timestamp", "type", "event_id", "request_id", "ms_played"
_LABEL_COLUMNS = "served_experiment", "served_arm", "served_holdout", "served_degraded"
_BATCH_ROWS, _LIST_BATCH_ROWS = 1 << 16, 1 << 11


@dataclass(frozen=True)
class ExportedLog:
    """In its frames, `timestamp` is in epoch milliseconds, and missing text is ""."""

    directory: Path
    since_ms: float = -inf

    def read_events(self) -> Iterator[pd.DataFrame]:
        """Yield all events, since those before `since_ms` tell which artists are new."""
        return self._read_frames(EVENTS_FILE, _EVENT_COLUMNS, _BATCH_ROWS)

    def read_lists(self, *columns: str) -> Iterator[pd.DataFrame]:
        """Yield the lists' time, labels and `columns`. `candidates` holds track IDs."""
        names = "timestamp", *_LABEL_COLUMNS, *columns
        for frame in self._read_frames(SERVED_FILE, names, _LIST_BATCH_ROWS):
            if len(frame := frame[frame["timestamp"] >= self.since_ms]):
                yield frame

    def read_tracks(self) -> Iterator[pd.DataFrame]:
        """Yield each track's `artist_id` and `duration_ms`."""
        return self._read_frames(TRACKS_FILE, ["track_id", "artist_id", "duration_ms"], _BATCH_ROWS)

    def _read_frames(
        self, file_name: str, columns: Sequence[str], batch_rows: int
    ) -> Iterator[pd.DataFrame]:
        path = self.directory / file_name
        try:
            for batch in pq.ParquetFile(path).iter_batches(batch_rows, columns=list(columns)):
                yield pa.table({name: _convert_column(batch[name]) for name in columns}).to_pandas()
        except (OSError, KeyError, pa.ArrowException) as error:
            raise DaypartError(f"{path} is not a file of `daypart export`: {error}") from None


def _convert_column(column: pa.Array) -> pa.Array:
    if pa.types.is_timestamp(column.type):
        return column.cast(pa.timestamp("ms", "UTC"), safe=False).cast(pa.int64())
    if pa.types.is_list(column.type) and pa.types.is_struct(column.type.value_type):
        return pa.ListArray.from_arrays(column.offsets, pc.struct_field(column.values, "track_id"))
    return column.fill_null("") if column.type in {pa.string(), pa.large_string()} else column
