"""The network that maps signals to scores, and its attribution of a score to the signals.

    score = a·l + v·(relu(W·s(x) + U·s(g) + b) − relu(U·s(g) + b)),    s(x) = x / (x + half)

with x the track's network signals, g the listener's gates and l the linear signals. The second
term is exactly zero for a track whose x is zero. `a` has one value for the tracks in the history,
and one for the rest.

Training runs the same functions as serving.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from daypart.ranking.arrays import Floats, Floats32, compile_fast_kernel
from daypart.ranking.signals.compute import HEARD, Signals

_MAX_UNTHREADED_PRODUCTS = 1 << 18  # beyond this OpenBLAS wakes threads, which then spin


class Network(NamedTuple):
    halves: Floats32  # [signals]
    hidden: Floats32  # W: [signals, units]
    gate_halves: Floats32  # [gates]
    gate_hidden: Floats32  # U: [gates, units]
    bias: Floats32  # b: [units]
    output: Floats32  # v: [units]
    linear: Floats32  # a: [linear signals, 2], never played and then heard

    def compute_scores(self, signals: Signals) -> Floats:
        """Return the `[candidates]` scores of all lists in `signals`."""
        return _compute_scores(tuple(self), tuple(signals))

    def compute_contributions(self, signals: Signals, i: int) -> Floats:
        """Return `[candidates of list i, linear + history signals]` terms that sum to the scores.

        Each unit's response is split in proportion to its inputs, which for one hidden layer is
        integrated gradients (Sundararajan, Taly and Yan 2017) from x = 0.
        """
        items = slice(*signals.bounds[i : i + 2])
        inputs = saturate_inputs(signals.history[items], self.halves)
        gates = saturate_inputs(signals.gates[i : i + 1], self.gate_halves)
        drive = (inputs @ self.hidden).astype(np.float64)
        responses = compute_response(drive, gates @ self.gate_hidden + self.bias)
        slopes = self.output * responses / np.where(drive == 0, 1, drive)
        heard = signals.history[items, HEARD, None]
        linear = compute_linear_term(signals.linear[:, items].T, heard, *self.linear.T)
        return np.hstack((linear, inputs * (slopes @ self.hidden.T)))


@register_jitable  # type: ignore[untyped-decorator]
def compute_linear_term(value: Any, heard: Any, unheard_weight: Any, heard_weight: Any) -> Any:
    """Return a·l for a linear signal's `value`. `heard` is 0 or 1."""
    return value * (unheard_weight * (np.float32(1) - heard) + heard_weight * heard)


@register_jitable  # type: ignore[untyped-decorator]
def compute_response(drive: Any, baseline: Any) -> Any:
    """Return a hidden unit's response to `drive`, W·s(x), at `baseline`, U·s(g) + b."""
    activation = drive + baseline
    return activation * (activation > 0) - baseline * (baseline > 0)


@register_jitable  # type: ignore[untyped-decorator]
def saturate_input(value: Any, half: Any) -> Any:
    """Return s(x) for x = `value`."""
    return value / (value + half)


@compile_fast_kernel
def saturate_inputs(values: Floats32, halves: Floats32) -> Floats32:
    """Map `[rows, signals]` `values` into [0, 1), so that no input is far from the fitted range."""
    saturated = np.empty(values.shape, np.float32)
    for row in range(len(values)):
        for column in range(len(halves)):
            saturated[row, column] = saturate_input(values[row, column], halves[column])
    return saturated


@compile_fast_kernel
def sum_responses(drive: Floats32, baseline: Floats32, output: Floats32, scores: Floats) -> None:
    """Write the network's term of one list's `scores`, from its `[candidates, units]` `drive`."""
    for item in range(len(scores)):
        total = np.float32(0)
        for unit in range(len(output)):
            total += output[unit] * compute_response(drive[item, unit], baseline[unit])
        scores[item] = total


@compile_fast_kernel
def _compute_scores(network: Any, signals: Any) -> Floats:
    halves, hidden, gate_halves, gate_hidden, bias, output, weights = network
    bounds, history, gates, linear = signals
    scores, gates = np.zeros(len(history)), saturate_inputs(gates, gate_halves)
    # One list at a time, so that rounding does not depend on the rest of the batch.
    for i in range(len(gates) if len(bias) else 0):
        baseline = bias.copy()
        for gate in range(len(gate_halves)):
            for unit in range(len(bias)):
                baseline[unit] += gates[i, gate] * gate_hidden[gate, unit]
        block_size = max(_MAX_UNTHREADED_PRODUCTS // hidden.size, 1)
        for start in range(bounds[i], bounds[i + 1], block_size):
            end = min(start + block_size, bounds[i + 1])
            drive = np.dot(saturate_inputs(history[start:end], halves), hidden)
            sum_responses(drive, baseline, output, scores[start:end])
    for item in range(len(scores)):
        score, heard = scores[item], history[item, HEARD]
        for signal in range(len(linear)):
            unheard_weight, heard_weight = weights[signal, 0], weights[signal, 1]
            score += compute_linear_term(linear[signal, item], heard, unheard_weight, heard_weight)
        scores[item] = score
    return scores
