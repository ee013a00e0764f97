"""The `items` of responses, from columns: as dictionaries, or straight to JSON."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import orjson

from daypart.ranking.arrays import Bytes, Floats, Ints, compile_inline, compile_kernel
from daypart.schemas.messages import RankedItem

_QUOTE, _BACKSLASH, _COMMA, _ARRAY_START, _ARRAY_END, _OBJECT_END = b'"\\,[]}'
_TRACK_KEY, _SCORE_KEY, _RANK_KEY = (
    tuple(map(np.uint8, key)) for key in (b'{"track_id":', b',"score":', b',"original_rank":')
)
_KEY_BYTES = len(_TRACK_KEY + _SCORE_KEY + _RANK_KEY)
_ONE = np.uint64(1)  # offsets are unsigned, so that numba need not wrap negative ones


class ItemColumns(NamedTuple):
    """List i has the items `bounds[i]:bounds[i + 1]`, best first."""

    bounds: Ints
    track_ids: list[str]
    scores: Floats
    original_ranks: Ints

    def build_items(self, i: int) -> list[RankedItem]:
        """Return the items of list `i`."""
        items = slice(*self.bounds[i : i + 2].tolist())
        rows = zip(
            self.track_ids[items],
            self.scores[items].tolist(),
            self.original_ranks[items].tolist(),
            strict=True,
        )
        return [{"track_id": id_, "score": score, "original_rank": n} for id_, score, n in rows]

    def encode_items(self) -> list[bytes]:
        """Return each list's items as JSON. orjson writes the columns, and a kernel zips them."""
        ids, scores, ranks = (
            orjson.dumps(column, option=orjson.OPT_SERIALIZE_NUMPY) for column in self[1:]
        )
        text, text_bounds = _zip_arrays(ids, scores, ranks, self.bounds)
        return [text.data[start:end].tobytes() for start, end in pairwise(text_bounds.tolist())]


@compile_kernel
def _zip_arrays(ids: bytes, scores: bytes, ranks: bytes, bounds: Ints) -> tuple[Bytes, Ints]:
    size = len(ids) + len(scores) + len(ranks) + _KEY_BYTES * bounds[-1] + 2 * len(bounds)
    out, out_bounds = np.empty(size, np.uint8), np.zeros(len(bounds), np.int64)
    offset, id_offset, score_offset, rank_offset = np.uint64(0), _ONE, _ONE, _ONE
    for i in range(len(bounds) - 1):
        for item in range(bounds[i], bounds[i + 1]):
            out[offset] = _COMMA if item > bounds[i] else _ARRAY_START
            offset = _write_key(_TRACK_KEY, out, offset + _ONE)
            id_offset, offset = _copy_string(ids, id_offset, out, offset)
            offset = _write_key(_SCORE_KEY, out, offset)
            score_offset, offset = _copy_number(scores, score_offset, out, offset)
            offset = _write_key(_RANK_KEY, out, offset)
            rank_offset, offset = _copy_number(ranks, rank_offset, out, offset)
            out[offset], offset = _OBJECT_END, offset + _ONE
        if bounds[i] == bounds[i + 1]:
            out[offset], offset = _ARRAY_START, offset + _ONE
        out[offset], offset = _ARRAY_END, offset + _ONE
        out_bounds[i + 1] = offset
    return out, out_bounds


@compile_inline
def _write_key(key: tuple[np.uint8, ...], out: Bytes, offset: np.uint64) -> np.uint64:
    for i in range(len(key)):
        out[offset + np.uint64(i)] = key[i]
    return offset + np.uint64(len(key))


@compile_inline
def _copy_string(
    array: bytes, start: np.uint64, out: Bytes, offset: np.uint64
) -> tuple[np.uint64, np.uint64]:
    """Copy the element at `start`. Return the next element's start, and the next `offset`."""
    out[offset], byte = _QUOTE, 0
    while byte != _QUOTE:
        start, offset = start + _ONE, offset + _ONE
        out[offset] = byte = array[start]
        if byte == _BACKSLASH:
            start, offset = start + _ONE, offset + _ONE
            out[offset] = array[start]
    return start + _ONE + _ONE, offset + _ONE


@compile_inline
def _copy_number(
    array: bytes, start: np.uint64, out: Bytes, offset: np.uint64
) -> tuple[np.uint64, np.uint64]:
    while array[start] != _COMMA and array[start] != _ARRAY_END:
        out[offset] = array[start]
        start, offset = start + _ONE, offset + _ONE
    return start + _ONE, offset
