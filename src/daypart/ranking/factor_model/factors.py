"""Scoring with a trained factor model. The batch job and the worker both score through this."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from daypart.ranking.arrays import Floats, Floats32, Ints, compile_fast_kernel, compile_kernel
from daypart.ranking.factor_model.slots import Arrays, Slots, Sparse
from daypart.ranking.key_index import KeyIndex
from daypart.ranking.keys import SHORT_KEY_BITS, hash_ids, shorten_keys


class Factors(NamedTuple):
    """A model of the form

        score(u, i, c) = exp(Σ w_s·g_s) · (p_u·q_i + Σ w_s·(b_s + b_us + b_is + b_uis))

    where the sums run over the slots s of the context c, with weights w (see `Slots`). Effects are
    stored only where they occur. The last user and the last item represent unknown ones.
    """

    users: Floats32  # p: (users + 1, factors)
    items: Floats32  # q: (items + 1, factors)
    effects: Floats32  # b_s: (slots,)
    log_scales: Floats32  # g_s: (slots,)
    user_effects: Sparse  # b_us: (users + 1, slots)
    item_effects: Sparse  # b_is: (items + 1, slots)
    pairs: Sparse  # (users + 1, items); its entries, in order, are the rows of pair_effects
    pair_effects: Sparse  # b_uis

    def to_arrays(self) -> Arrays:
        arrays: Arrays = {}
        for name, part in self._asdict().items():
            arrays |= part.to_arrays(name) if isinstance(part, Sparse) else {name: part}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        parts: list[Any] = [
            arrays[name] if name in arrays else Sparse.from_arrays(arrays, name)
            for name in cls._fields
        ]
        return cls(*parts)


class ExportedFactors:
    """A trained model as plain arrays, which keeps the `shorten_keys` of its users and tracks."""

    def __init__(self, factors: Factors, slots: Slots, users: Ints, tracks: Ints) -> None:
        self.factors, self.slots = factors, slots
        self.users, self.tracks = shorten_keys(users), shorten_keys(tracks)
        self._user_index, self._user_rows = _index_rows(self.users)
        self._track_index, self._track_rows = _index_rows(self.tracks)

    def to_arrays(self) -> Arrays:
        keys = {"user_keys": self.users, "track_keys": self.tracks}
        return self.factors.to_arrays() | self.slots.to_arrays() | keys

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        keys = (arrays[name] << (64 - SHORT_KEY_BITS) for name in ("user_keys", "track_keys"))
        return cls(Factors.from_arrays(arrays), Slots.from_arrays(arrays), *keys)

    def score(
        self,
        user_ids: Sequence[str],
        contexts: Sequence[Mapping[str, str]],
        bounds: Ints,
        tracks: Ints,
    ) -> Floats:
        """Score `tracks[bounds[k]:bounds[k + 1]]` for the k-th user in the k-th context.

        An unknown track gets NaN. An unknown user gets the non-personalised scores.
        """
        users = self._user_rows[self._user_index.find_rows(shorten_keys(hash_ids(user_ids)))]
        items = self._track_rows[self._track_index.find_rows(shorten_keys(tracks))]
        weights, rows = self.slots.compute_weights(contexts)
        scores = score_lists(self.factors, weights, users, rows, bounds, items)
        scores[items == len(self.tracks)] = np.nan
        return scores


def _index_rows(keys: Ints) -> tuple[KeyIndex, Ints]:
    """Index `keys`, and map index rows to model rows, which differ after a hash collision."""
    index, model_rows = KeyIndex(), np.full(len(keys) + 1, len(keys))
    model_rows[index.add_keys(keys)] = np.arange(len(keys))
    return index, model_rows


@compile_kernel
def _search_columns(columns: NDArray[np.int32], start: int, end: int, column: int) -> int:
    """Return the index of `column` in the sorted `columns[start:end]`, or -1."""
    size = end - start
    if size == 0:
        return -1
    while size > 1:
        half = size >> 1
        start += half * (columns[start + half] <= column)
        size -= half
    return start if columns[start] == column else -1


@compile_kernel
def locate_entries(matrix: Sparse, rows: NDArray[np.integer], columns: NDArray[np.integer]) -> Ints:
    """Return the index of each (`rows[k]`, `columns[k]`) among the entries of `matrix`, or -1."""
    bounds, stored_columns, _ = matrix
    indices = np.empty(len(rows), np.int64)
    for k in range(len(rows)):
        indices[k] = _search_columns(
            stored_columns, bounds[rows[k]], bounds[rows[k] + 1], columns[k]
        )
    return indices


@compile_fast_kernel
def score_lists(
    model: Factors, weights: Sparse, users: Ints, contexts: Ints, bounds: Ints, items: Ints
) -> Floats:
    """Score `items[bounds[k]:bounds[k + 1]]` for `users[k]` in row `contexts[k]` of `weights`."""
    p, q, effects, log_scales, user_effects, item_effects, pairs, pair_effects = model
    _, slots, slot_weights = weights

    # A closure is inlined. A kernel would count references to its arrays at every call.
    def sum_effects(effects: Sparse, row: int, first: int, last: int) -> float:
        """Return the dot product of `effects[row]` and `weights[first:last]`."""
        start, end, total = effects.bounds[row], effects.bounds[row + 1], 0.0
        if end - start < last - first:
            for k in range(start, end):
                entry_index = _search_columns(slots, first, last, effects.columns[k])
                total += effects.values[k] * slot_weights[entry_index] * (entry_index >= 0)
        else:
            for k in range(first, last):
                entry_index = _search_columns(effects.columns, start, end, slots[k])
                total += effects.values[entry_index] * slot_weights[k] * (entry_index >= 0)
        return total

    scores = np.empty(len(items))
    for k in range(len(users)):
        user, first, last = users[k], weights.bounds[contexts[k]], weights.bounds[contexts[k] + 1]
        list_bias, log_scale = sum_effects(user_effects, user, first, last), 0.0
        for entry in range(first, last):
            list_bias += slot_weights[entry] * effects[slots[entry]]
            log_scale += slot_weights[entry] * log_scales[slots[entry]]
        scale = np.exp(log_scale)
        for index in range(bounds[k], bounds[k + 1]):
            item = items[index]
            affinity = np.float32(0)
            for factor in range(p.shape[1]):
                affinity += p[user, factor] * q[item, factor]
            total = list_bias + affinity + sum_effects(item_effects, item, first, last)
            pair = _search_columns(pairs.columns, pairs.bounds[user], pairs.bounds[user + 1], item)
            if pair >= 0:
                total += sum_effects(pair_effects, pair, first, last)
            scores[index] = scale * total
    return scores
