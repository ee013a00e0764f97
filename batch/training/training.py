"""Train the network with a listwise softmax loss, AdamW, dropout and weight averaging."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from daypart.batch.progress import show_progress
from daypart.batch.training.loss import TrainingBatch, compute_gradients, gather_inputs
from daypart.ranking.arrays import Floats32, Ints, Records
from daypart.ranking.scorers import network
from daypart.ranking.signals.compute import GATE_NAMES, HEARD, LINEAR_NAMES, SIGNAL_NAMES

UNITS = 64
EPOCHS = 8
MIN_STEPS, MAX_STEPS = 300, 3_500
BATCH_LISTS = 32
LEARNING_RATE = 4e-3
WEIGHT_DECAY = 0.3
DROPOUT_BY_LIST_COUNT = {2_000: 0.15, 8_000: 0.1, 20_000: 0.05}  # interpolated
UNKNOWN_TRACK_SHARE = 0.2  # of lists, trained without track statistics, which go stale in service
AVERAGING_RATE = 0.01
# An input saturates to 1/2 at this multiple of its non-zero mean.
SIGNAL_HALF_IN_MEANS, GATE_HALF_IN_MEANS = 8.0, 3.0
LINEAR_SCALE = 3.0  # the linear signals are not standardised, and so need larger steps
MIN_RANK_WEIGHT = 0.01  # so that the upstream order breaks ties
# The weights that these linear signals keep unless the log contradicts them, in log odds.
PRIOR_WEIGHTS = {
    "same_album": 0.5,
    "same_genre": 0.3,
    "liked": 1.0,
    "in_playlist": 0.7,
    "liked_artist": 0.6,
    "impressions": 0.4,
}

_PRIORS = np.array([[PRIOR_WEIGHTS.get(name, 0)] for name in LINEAR_NAMES], np.float32)
_TRACK_STATISTICS = np.array([name.startswith(("transition_", "track_")) for name in SIGNAL_NAMES])


class _Parameters(NamedTuple):
    hidden: Floats32
    gate_hidden: Floats32
    bias: Floats32
    output: Floats32
    linear: Floats32  # the difference from `_PRIORS`, over `LINEAR_SCALE`


class _InputScaler:
    """Saturates inputs as the network does, and standardises them for the optimiser."""

    def __init__(self, rows: Floats32, half_in_means: float, dropout: float) -> None:
        self._dropout = dropout
        means = rows.sum(axis=0, dtype=np.float64) / np.maximum((rows > 0).sum(axis=0), 1)
        self.halves = np.where(means > 1e-6, half_in_means * means, 1).astype(np.float32)
        saturated = network.saturate_inputs(rows, self.halves)
        deviations = saturated.std(axis=0, dtype=np.float64)
        self.centers = saturated.mean(axis=0, dtype=np.float64).astype(np.float32)
        # A constant input is scaled to zero, or it would keep its random initial weights.
        self.factors = ((deviations > 1e-6) / (deviations + 0.01)).astype(np.float32)

    def sample_factors(self, rng: np.random.Generator) -> Floats32:
        """Return `[BATCH_LISTS, inputs]` factors, with one dropout mask for each list."""
        mask = rng.random((BATCH_LISTS, len(self.halves))) >= self._dropout
        return self.factors * mask / np.float32(1 - self._dropout)


def train_network(
    examples: Records, rows: Ints, seed: int, excluded: Collection[str] = ()
) -> network.Network:
    """Fit a network to `examples[rows]`, whose dtype is `examples.EXAMPLE`.

    The signals and gates named in `excluded` get no weight.
    """
    rng = np.random.default_rng(seed)
    dropout = np.interp(len(rows), [*DROPOUT_BY_LIST_COUNT], [*DROPOUT_BY_LIST_COUNT.values()])
    subset = examples.take(rng.permutation(rows)[:1_000])
    signals = subset["history"][subset["sampling_weights"] > 0]
    signals[:, np.isin(SIGNAL_NAMES, list(excluded))] = 0
    signal_scaler = _InputScaler(signals, SIGNAL_HALF_IN_MEANS, dropout)
    gates = subset["gates"] * ~np.isin(GATE_NAMES, list(excluded))
    gate_scaler = _InputScaler(gates, GATE_HALF_IN_MEANS, dropout)
    is_used = ~np.isin(LINEAR_NAMES, list(excluded))
    parameters = _initialize_parameters(rng, len(signal_scaler.halves), len(gate_scaler.halves))
    states = [np.stack((0 * values, 0 * values, values)) for values in parameters]
    step_count = min(max(EPOCHS * len(rows) // BATCH_LISTS, MIN_STEPS), MAX_STEPS)
    epochs = [rng.permutation(rows) for _ in range(step_count * BATCH_LISTS // len(rows) + 1)]
    batches = np.concatenate(epochs)[: step_count * BATCH_LISTS].reshape(step_count, BATCH_LISTS)
    for step, batch_rows in enumerate(show_progress(batches, "fitting", unit=" steps"), 1):
        is_dropped = (rng.random((BATCH_LISTS, 1)) < UNKNOWN_TRACK_SHARE) & _TRACK_STATISTICS
        halves = np.where(is_dropped, np.float32(np.inf), signal_scaler.halves)
        factors = signal_scaler.sample_factors(rng)
        gates = network.saturate_inputs(examples["gates"][batch_rows], gate_scaler.halves)
        batch = TrainingBatch(
            gather_inputs(examples, batch_rows, halves, signal_scaler.centers, factors),
            (gates - gate_scaler.centers) * gate_scaler.sample_factors(rng),
            examples["linear"][batch_rows] * is_used,
            examples["history"][batch_rows, :, HEARD],
            examples["gains"][batch_rows],
            examples["sampling_weights"][batch_rows],
        )
        linear = _PRIORS + LINEAR_SCALE * parameters.linear
        *gradients, linear_gradient = compute_gradients((*parameters[:-1], linear), batch)
        gradients.append(LINEAR_SCALE * linear_gradient)
        # AdamW. autograd's own Adam has no weight decay, schedule or projection.
        rate = LEARNING_RATE * min(1, step / 20) * (1 - 0.9 * step / step_count)
        for values, gradient, state in zip(parameters, gradients, states, strict=True):
            mean, square, average = state
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient * gradient - square)
            values *= 1 - rate * WEIGHT_DECAY
            values -= rate * mean / (np.sqrt(square / (1 - 0.99**step)) + 1e-8)
            average += max(AVERAGING_RATE, 3 / (step + 2)) * (values - average)
        np.maximum(parameters.linear, -_PRIORS / LINEAR_SCALE, out=parameters.linear)
    averages = _Parameters(*(average for _, _, average in states))
    return _build_network(averages, signal_scaler, gate_scaler)


def _initialize_parameters(
    rng: np.random.Generator, signal_count: int, gate_count: int
) -> _Parameters:
    deviation = 0.7 / np.sqrt(signal_count + gate_count)
    arrays = (
        rng.normal(0, deviation, (signal_count, UNITS)),
        rng.normal(0, deviation, (gate_count, UNITS)),
        np.zeros(UNITS),
        rng.normal(0, deviation, UNITS),
        np.zeros((len(LINEAR_NAMES), 2)),
    )
    return _Parameters(*(array.astype(np.float32) for array in arrays))


def _build_network(
    parameters: _Parameters, signals: _InputScaler, gates: _InputScaler
) -> network.Network:
    """Absorb the standardisation of the inputs into the weights."""
    hidden = parameters.hidden * signals.factors[:, None]
    gate_hidden = parameters.gate_hidden * gates.factors[:, None]
    bias = parameters.bias - signals.centers @ hidden - gates.centers @ gate_hidden
    linear = np.maximum(_PRIORS + parameters.linear * np.float32(LINEAR_SCALE), 0)
    rank = LINEAR_NAMES.index("upstream_rank")
    linear[rank] = np.maximum(linear[rank], MIN_RANK_WEIGHT)
    return network.Network(
        signals.halves, hidden, gates.halves, gate_hidden, bias, parameters.output, linear
    )
