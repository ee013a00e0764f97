"""Signals that enter the score linearly, with weights that are never negative."""

from collections.abc import Callable, Container
from typing import NamedTuple

import numpy as np

from daypart.ranking.arrays import Floats, Ints, compile_kernel
from daypart.ranking.candidates import CandidateBatch
from daypart.ranking.catalog import TrackData
from daypart.ranking.factor_model.factors import ExportedFactors
from daypart.ranking.signals.feedback import FEEDBACK_SIGNALS, compute_feedback_signals
from daypart.ranking.signals.metadata import METADATA_SIGNALS, fill_metadata_signals
from daypart.ranking.signals.sound import SOUND
from daypart.ranking.similarity import compute_relevance
from daypart.ranking.statistics import Statistics, build_empty_statistics, widen_keys
from daypart.schemas.profile_format import NEVER, read_header


class SignalInputs(NamedTuple):
    """Everything that a signal may read."""

    batch: CandidateBatch
    tracks: TrackData  # of `batch.lookup_tracks`
    model: ExportedFactors | None
    statistics: Statistics = build_empty_statistics()
    unused: Container[str] = ()  # linear signals with no weight, which may be left at zero
    fitted_width: int | None = None  # the number of features that the weights were fitted with


def _fill_upstream(inputs: SignalInputs, out: Floats) -> None:
    """Neither signal increases along a list, so they keep its order."""
    _compute_upstream_signals(inputs.batch.upstream, inputs.batch.bounds, out)


def _fill_sound(inputs: SignalInputs, out: Floats) -> None:
    batch, features = inputs.batch, inputs.tracks.features
    is_used = not all(map(inputs.unused.__contains__, SOUND))
    if is_used and not np.isnan(features[:, :1]).all():
        for row, (name, compute_signal) in enumerate(SOUND.items()):
            if name not in inputs.unused:
                out[row] = compute_signal(batch, features)
        # `moment_sound` is a sum over the features, so its noise grows with their number.
        if inputs.fitted_width and inputs.fitted_width < features.shape[1]:
            out[list(SOUND).index("moment_sound")] *= inputs.fitted_width / features.shape[1]
        _clear_lists_without_history(out, batch.bounds, batch.history.bounds)


def _fill_model(inputs: SignalInputs, out: Floats) -> None:
    batch = inputs.batch
    if inputs.model is not None and "model" not in inputs.unused:
        # The model may predate an erasure, so an erased user is unknown to it. No ID is empty.
        users = [
            message["user_id"] if read_header(profile.head)["erased_ms"] == NEVER else ""
            for message, profile in zip(batch.messages, batch.profiles, strict=True)
        ]
        scores = inputs.model.score(users, batch.dimensions, batch.bounds, batch.tracks)
        out[0] = _standardize_scores(scores, batch.bounds)
        _clear_lists_without_history(out, batch.bounds, batch.history.bounds)


def _fill_metadata(inputs: SignalInputs, out: Floats) -> None:
    batch, history = inputs.batch, inputs.batch.history
    metadata = inputs.tracks.metadata
    fill_metadata_signals(
        metadata, batch.bounds, batch.times, history.bounds, history.times, history.skipped, out
    )


def _fill_feedback(inputs: SignalInputs, out: Floats) -> None:
    batch, history = inputs.batch, inputs.batch.history
    bounds, records = batch.feedback
    for i in np.flatnonzero(np.diff(bounds)).tolist() if len(records) else ():
        items, events = slice(*batch.bounds[i : i + 2]), slice(*history.bounds[i : i + 2])
        out[:, items] = compute_feedback_signals(
            records[bounds[i] : bounds[i + 1]],
            batch.times[i] // 1000,
            batch.tracks[items],
            widen_keys(inputs.tracks.metadata["artist"][items]),
            history.tracks[events],
            history.times[events],
        )


# Each function fills a zeroed `[names, candidates]` array.
LINEAR: dict[tuple[str, ...], Callable[[SignalInputs, Floats], None]] = {
    ("upstream_rank", "upstream_score"): _fill_upstream,
    tuple(SOUND): _fill_sound,
    ("model",): _fill_model,
    METADATA_SIGNALS: _fill_metadata,
    FEEDBACK_SIGNALS: _fill_feedback,
}
LINEAR_NAMES = [name for names in LINEAR for name in names]


def compute_linear_signals(inputs: SignalInputs) -> Floats:
    """Return the `[LINEAR_NAMES, candidates]` values."""
    values, row = np.zeros((len(LINEAR_NAMES), len(inputs.batch.tracks))), 0
    for names, fill_signals in LINEAR.items():
        fill_signals(inputs, values[row : row + len(names)])
        row += len(names)
    return values


@compile_kernel
def _compute_upstream_signals(upstream: Floats, bounds: Ints, out: Floats) -> None:
    """Write minus the log of the rank, and the root of the running minimum of the paper's Rec."""
    relevance = compute_relevance(upstream, bounds)
    for i in range(len(bounds) - 1):
        minimum = 1.0
        for item in range(bounds[i], bounds[i + 1]):
            minimum = min(minimum, relevance[item])
            out[0, item], out[1, item] = 0.0 - np.log(1.0 + item - bounds[i]), np.sqrt(minimum)


@compile_kernel
def _clear_lists_without_history(values: Floats, bounds: Ints, history_bounds: Ints) -> None:
    for i in range(len(bounds) - 1):
        if history_bounds[i] == history_bounds[i + 1]:
            for row in range(len(values)):
                for item in range(bounds[i], bounds[i + 1]):
                    values[row, item] = 0


@compile_kernel
def _standardize_scores(scores: Floats, bounds: Ints) -> Floats:
    """Return z-scores within each list, clipped to ±3. NaN becomes 0."""
    values = np.zeros(len(scores))
    for i in range(len(bounds) - 1):
        count, mean, squares = 0, 0.0, 0.0
        for score in scores[bounds[i] : bounds[i + 1]]:
            if np.isfinite(score):
                count += 1
                delta = score - mean
                mean += delta / count
                squares += delta * (score - mean)
        for item in range(bounds[i], bounds[i + 1]):
            if squares > 0 and np.isfinite(scores[item]):
                values[item] = max(-3.0, min((scores[item] - mean) / np.sqrt(squares / count), 3.0))
    return values
