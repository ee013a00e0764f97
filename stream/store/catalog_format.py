"""A catalogue entry: METADATA, a flag for features, the features if flagged, and labels as JSON.

A scalar feature is a float64. An embedding is a 16-bit exponent, then a 24-bit integer for each
number, so its error is at most 2⁻²³ of its largest magnitude.
"""

from collections.abc import Sequence

import numpy as np
import orjson

from daypart.ranking.arrays import Bytes, Floats
from daypart.ranking.catalog import METADATA, TrackData
from daypart.schemas.features import Feature
from daypart.schemas.messages import CatalogTrack

LABELS = "track_id", "artist_id", "title", "artist_name"

_FEATURES_START = METADATA.itemsize + 1
_MAX_LABEL_LENGTH = 256
_MANTISSA_BITS = 23


class CatalogCodec:
    def __init__(self, features: Sequence[Feature]) -> None:
        self._sizes = [feature.size for feature in features]
        self._width = sum(size or 1 for size in self._sizes)
        self._features_end = _FEATURES_START + sum(2 + 3 * n if n else 8 for n in self._sizes)

    def encode_entries(self, messages: Sequence[CatalogTrack], tracks: TrackData) -> list[bytes]:
        """Return an entry for each of `messages`, whose arrays are `tracks`."""
        has_features = np.isfinite(tracks.features[:, :1]).any(axis=1)
        blocks = [
            tracks.metadata.view(np.uint8).reshape(-1, METADATA.itemsize),
            has_features[:, None],
        ]
        column = 0
        for size in self._sizes:
            values = np.nan_to_num(tracks.features[:, column : column + (size or 1)])
            blocks.append(_quantize_rows(values) if size else values.view(np.uint8))
            column += size or 1
        return [
            row[: None if row[METADATA.itemsize] else _FEATURES_START].tobytes()
            + _encode_labels(message)
            for row, message in zip(np.hstack(blocks, dtype=np.uint8), messages, strict=True)
        ]

    def decode_entries(self, entries: Sequence[bytes | None]) -> TrackData:
        """Return the tracks of `entries`, unknown for None."""
        end = self._features_end
        data = b"".join([(entry or b"")[:end].ljust(end, b"\0") for entry in entries])
        rows = np.frombuffer(data, np.uint8).reshape(-1, end)
        # An entry without features has its labels in their position.
        has_features = rows[:, METADATA.itemsize, None] > 0
        features, column, offset = np.empty((len(rows), self._width)), 0, _FEATURES_START
        for size in self._sizes:
            block = rows[:, offset : offset + (2 + 3 * size if size else 8)] * has_features
            values = _dequantize_rows(block) if size else block.view(np.float64)
            features[:, column : column + (size or 1)] = values
            column, offset = column + (size or 1), offset + block.shape[1]
        features[~has_features[:, 0]] = np.nan
        return TrackData(features, rows[:, : METADATA.itemsize].copy().view(METADATA)[:, 0])

    def decode_labels(self, entry: bytes) -> dict[str, str]:
        """Return those of `LABELS` that `entry` has."""
        start = self._features_end if entry[METADATA.itemsize] else _FEATURES_START
        labels = zip(LABELS, orjson.loads(entry[start:]), strict=False)
        return {name: label for name, label in labels if label}


def _encode_labels(message: CatalogTrack) -> bytes:
    labels = [str(message.get(name) or "")[:_MAX_LABEL_LENGTH] for name in LABELS]
    while not labels[-1]:
        labels.pop()
    return orjson.dumps(labels)


def _quantize_rows(values: Floats) -> Bytes:
    exponents = np.frexp(np.abs(values).max(axis=1, keepdims=True))[1].astype(np.int16)
    integers = np.rint(np.ldexp(values, _MANTISSA_BITS - exponents)).clip(
        max=(1 << _MANTISSA_BITS) - 1
    )
    digits = integers.astype("<i4").view(np.uint8).reshape(*values.shape, 4)[:, :, :3]
    return np.hstack((exponents.view(np.uint8), digits.reshape(len(values), 3 * values.shape[1])))


def _dequantize_rows(block: Bytes) -> Floats:
    digits = np.zeros((len(block), (block.shape[1] - 2) // 3, 4), np.uint8)
    digits[:, :, 1:] = block[:, 2:].reshape(*digits.shape[:2], 3)
    exponents = block[:, :2].copy().view(np.int16).astype(np.int32)
    values: Floats = np.ldexp(digits.view("<i4")[:, :, 0].astype(np.float64), exponents - 31)
    return values
