"""Compute every signal for a batch of lists."""

from typing import Any, NamedTuple

import numpy as np

from daypart.ranking.arrays import (
    Bools,
    Floats,
    Floats32,
    Ints,
    Records,
    compile_fast_kernel,
    compile_helper,
)
from daypart.ranking.signals import gates, habits, sequence  # noqa: F401, imported to register
from daypart.ranking.signals.artists import ARTIST_GATES, ARTIST_SIGNALS, fill_artist_signals
from daypart.ranking.signals.collaborative import COLLABORATIVE_SIGNALS, fill_collaborative_signals
from daypart.ranking.signals.linear import LINEAR_NAMES, SignalInputs, compute_linear_signals
from daypart.ranking.signals.numbering import Numbering, number_items
from daypart.ranking.signals.registry import GATES, SIGNALS
from daypart.ranking.signals.timeline import EVENT, annotate_history
from daypart.ranking.statistics import ItemTable, Keys

__all__ = ["GATE_NAMES", "HEARD", "LINEAR_NAMES", "SIGNAL_NAMES", "Signals", "compute_signals"]

LIST_SIGNALS = ["ever_heard", "list_position", "list_score"]
_FIRST_COLUMN = SIGNALS.reserve_columns(*LIST_SIGNALS, *ARTIST_SIGNALS, *COLLABORATIVE_SIGNALS)
_FIRST_GATE = GATES.reserve_columns(*ARTIST_GATES)
_ARTIST_COLUMN = _FIRST_COLUMN + len(LIST_SIGNALS)
_COLLABORATIVE_COLUMN = _ARTIST_COLUMN + len(ARTIST_SIGNALS)
_LISTENERS_COLUMN = SIGNALS.names.index("track_popularity_listeners")
_ALL_LISTS = np.empty(0, np.bool_)
_UPSTREAM_SCORE = LINEAR_NAMES.index("upstream_score")

SIGNAL_NAMES, GATE_NAMES = SIGNALS.names, GATES.names
HEARD = SIGNAL_NAMES.index("heard")
_fill_registered_signals, _fill_registered_gates = (
    SIGNALS.combine_kernels(),
    GATES.combine_kernels(),
)


class Signals(NamedTuple):
    """List i has the candidates `bounds[i]:bounds[i + 1]`."""

    bounds: Ints
    history: Floats32  # [candidates, SIGNAL_NAMES]
    gates: Floats32  # [lists, GATE_NAMES]
    linear: Floats  # [LINEAR_NAMES, candidates]

    @property
    def heard(self) -> Bools:
        """The mask of candidates that are in their user's history."""
        return self.history[:, HEARD] > 0


def compute_signals(inputs: SignalInputs, selected: Bools | None = None) -> Signals:
    """Compute all signals. With no history, only the upstream and feedback signals are non-zero.

    The network's inputs stay zero for the lists outside the mask `selected`.
    """
    batch = inputs.batch
    linear = compute_linear_signals(inputs)
    signals = Signals(
        batch.bounds,
        np.zeros((len(batch.tracks), len(SIGNAL_NAMES)), np.float32),
        np.zeros((len(batch.times), len(GATE_NAMES)), np.float32),
        linear,
    )
    history, (track_table, artist_table, _) = batch.history, inputs.statistics
    # Plain tuples, whose types numba resolves faster than those of named ones.
    _fill_signals(
        (batch.bounds, batch.times, batch.tracks, batch.heard, inputs.tracks.metadata),
        (history.bounds, history.tracks, history.artists, history.times, history.skipped),
        (tuple(track_table), tuple(artist_table)),
        _ALL_LISTS if selected is None else selected,
        tuple(signals[1:]),
    )
    return signals


@compile_fast_kernel
def _fill_signals(lists: Any, histories: Any, statistics: Any, selected: Bools, out: Any) -> None:
    """Fill the network's inputs for each `selected` list that has candidates and a history."""
    bounds, times_ms, track_keys, ever_heard, metadata = lists
    history_bounds, history_tracks, history_artists, history_times, skipped = histories
    track_table, artist_table = ItemTable(*statistics[0]), ItemTable(*statistics[1])
    for i in range(len(times_ms)):
        items = slice(bounds[i], bounds[i + 1])
        past = slice(history_bounds[i], history_bounds[i + 1])
        table, gate_values, times = out[0][items], out[1][i], history_times[past]
        if not (len(table) and len(times) and (len(selected) == 0 or selected[i])):
            continue
        tracks = number_items(track_keys[items], history_tracks[past])
        artists = _number_artists(metadata[items], history_artists[past])
        events = np.empty(len(times), EVENT)
        hits = annotate_history(tracks, times, skipped[past], times_ms[i] // 1000, events)
        if len(hits):
            _fill_registered_signals(events, hits, table)
        _fill_registered_gates(events, hits, gate_values)
        if len(artists.keys) > 1:
            fill_artist_signals(events, artists, table, _ARTIST_COLUMN, gate_values[_FIRST_GATE:])
        if len(track_table.keys) > 1:
            fill_collaborative_signals(
                events, tracks, artists, track_table, artist_table, table, _COLLABORATIVE_COLUMN
            )
        _fill_list_signals(ever_heard[items], artists, out[2][_UPSTREAM_SCORE][items], table)


@compile_helper
def _number_artists(metadata: Records, history: Keys) -> Numbering:
    keys = np.empty(len(metadata) + len(history), np.int64)
    for i in range(len(metadata)):
        keys[i] = np.int64(metadata[i]["artist"]) << 32
    history_keys = keys[len(metadata) :]
    for i in range(len(history)):
        history_keys[i] = np.int64(history[i]) << 32
    return number_items(keys[: len(metadata)], history_keys)


@compile_helper
def _fill_list_signals(
    ever_heard: Bools, artists: Numbering, upstream_scores: Floats, table: Floats32
) -> None:
    for rank in range(len(table)):
        # A track about which nothing is known has no input, and so keeps its upstream order.
        if ever_heard[rank] or artists.candidates[rank] or table[rank, _LISTENERS_COLUMN]:
            table[rank, _FIRST_COLUMN] = ever_heard[rank]
            table[rank, _FIRST_COLUMN + 1] = 1 / (1 + rank / 10)
            table[rank, _FIRST_COLUMN + 2] = upstream_scores[rank] * upstream_scores[rank]
