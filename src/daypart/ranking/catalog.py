"""Track features and metadata, as arrays and in an in-memory table."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from daypart.ranking.arrays import Bools, Floats, Ints, Records, compile_kernel
from daypart.ranking.features import FeatureSet
from daypart.ranking.key_index import ABSENT_ROW, KeyIndex
from daypart.ranking.keys import hash_labels
from daypart.schemas.messages import CatalogTrack

if TYPE_CHECKING:
    import pandas as pd

MAX_GENRES = 4  # further genres of a track are ignored
METADATA = np.dtype(
    [
        # Keys from `hash_labels`. In every field, 0 means unknown.
        ("artist", np.uint32),
        ("album", np.uint32),
        ("genres", np.uint32, MAX_GENRES),
        ("duration_ms", np.uint32),
        ("release_day", np.int32),  # days since 1970
        ("is_explicit", np.bool_),
        ("is_known", np.bool_),  # whether the catalogue has the track
    ]
)


class TrackData(NamedTuple):
    """What the catalogue holds for some tracks."""

    features: Floats  # [tracks, width], scaled; a row of NaN for a track with none
    metadata: Records  # [tracks] of METADATA

    @classmethod
    def create_unknown(cls, count: int, width: int) -> Self:
        return cls(np.full((count, width), np.nan), np.zeros(count, METADATA))

    @classmethod
    def from_messages(cls, feature_set: FeatureSet, messages: Sequence[CatalogTrack]) -> Self:
        raw = feature_set.extract_raw([message.get("features") or message for message in messages])
        names = "artist_id", "album_id", "genres", "duration_ms", "release_date", "explicit"
        columns = {name: [message.get(name) for message in messages] for name in names}
        return cls(feature_set.scale(raw), _build_metadata(len(messages), **columns))

    @classmethod
    def from_frame(cls, feature_set: FeatureSet, frame: pd.DataFrame) -> Self:
        """Build from a `frame` with the columns that `read_tracks` gives."""
        raw = frame.reindex(columns=feature_set.columns).to_numpy(np.float64)
        names = "artist_id", "album_id", "genres", "duration_ms", "release_date", "explicit"
        columns = {name: frame[name].tolist() for name in names if name in frame}
        return cls(feature_set.scale(raw), _build_metadata(len(frame), **columns))

    def select_rows(self, rows: slice | Ints) -> TrackData:
        if isinstance(rows, slice):
            return TrackData(self.features[rows], self.metadata[rows])
        return TrackData(*_gather_rows(self.features, self.metadata, rows))

    def assign_rows(self, rows: slice | Ints | Bools, tracks: TrackData) -> None:
        self.features[rows], self.metadata[rows] = tracks


@compile_kernel
def _gather_rows(features: Floats, metadata: Records, rows: Ints) -> tuple[Floats, Records]:
    """Like `take` on both, which would copy the records one field at a time."""
    selected, records = np.empty((len(rows), features.shape[1])), np.empty(len(rows), METADATA)
    for i, row in enumerate(rows):
        records[i], source = metadata[row], features[row]
        for column in range(len(source)):
            selected[i, column] = source[column]
    return selected, records


def _build_metadata(count: int, **columns: list[Any]) -> Records:
    metadata, blank = np.zeros(count, METADATA), [None] * count
    metadata["is_known"] = True
    metadata["artist"] = hash_labels(columns.get("artist_id", blank))
    metadata["album"] = hash_labels(columns.get("album_id", blank))
    metadata["is_explicit"] = [value is True for value in columns.get("explicit", blank)]
    durations = np.array(columns.get("duration_ms", blank), np.float64)
    metadata["duration_ms"] = np.nan_to_num(durations).clip(0, 2**32 - 1)
    dates = [date or "1970-01-01" for date in columns.get("release_date", blank)]
    metadata["release_day"] = np.array(dates, "datetime64[D]").astype(np.int32)
    for row, genres in enumerate(columns.get("genres", ())):
        if genres is not None and len(genres):
            names = list(dict.fromkeys(genre.lower() for genre in genres))[:MAX_GENRES]
            metadata["genres"][row, : len(names)] = hash_labels(names)
    return metadata


class TrackTable:
    """`TrackData` by track key."""

    def __init__(self, width: int) -> None:
        self._index = KeyIndex()
        self._tracks = TrackData.create_unknown(1, width)  # ABSENT_ROW indexes the spare last row

    def __len__(self) -> int:
        return len(self._index)

    @property
    def keys(self) -> Ints:
        return self._index.keys

    def put_tracks(self, keys: Ints, tracks: TrackData) -> None:
        """Store `tracks` under `keys`. For a duplicate key, the last track is kept."""
        stored_rows = slice(len(self))
        stored = self._tracks.select_rows(stored_rows)
        rows = self._index.add_keys(keys)
        if len(self) >= len(self._tracks.metadata):
            width = stored.features.shape[1]
            self._tracks = TrackData.create_unknown(1 << len(self).bit_length(), width)
            self._tracks.assign_rows(stored_rows, stored)
        self._tracks.assign_rows(rows, tracks)

    def list_absent(self, keys: Ints) -> Ints:
        """Return the distinct ones of `keys` that the table lacks."""
        return np.unique(keys[self._index.find_rows(keys) == ABSENT_ROW])

    def get_tracks(self, keys: Ints) -> tuple[TrackData, Bools]:
        """Return the tracks of `keys`, unknown where absent, and the mask of the absent."""
        rows = self._index.find_rows(keys)
        return self._tracks.select_rows(rows), rows == ABSENT_ROW
