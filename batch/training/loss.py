"""The listwise softmax loss of a batch of training lists, and its gradients by autograd."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import autograd
import autograd.numpy as anp
import numpy as np
from autograd.extend import defvjp_argnums, primitive

from daypart.ranking.arrays import Floats32, Ints, Records, compile_fast_kernel
from daypart.ranking.scorers.network import compute_linear_term, saturate_input, sum_responses


class TrainingBatch(NamedTuple):
    """Fields of some `EXAMPLE`s, with the network's inputs saturated and standardised."""

    signals: Floats32  # [lists, candidates, signals]
    gates: Floats32  # [lists, gates]
    linear: Floats32  # [lists, candidates, linear signals]
    heard: Floats32  # [lists, candidates], like the next two
    gains: Floats32
    sampling_weights: Floats32


@compile_fast_kernel
def gather_inputs(
    examples: Records, rows: Ints, halves: Floats32, centers: Floats32, factors: Floats32
) -> Floats32:
    """Return `TrainingBatch.signals` for `examples[rows]`. `halves` and `factors` are by list."""
    candidate_count, signal_count = examples[0]["history"].shape
    inputs = np.empty((len(rows), candidate_count, signal_count), np.float32)
    for i in range(len(rows)):
        values = examples[rows[i]]["history"]
        for item in range(candidate_count):
            for j in range(signal_count):
                saturated = saturate_input(values[item, j], halves[i, j])
                inputs[i, item, j] = (saturated - centers[j]) * factors[i, j]
    return inputs


def compute_loss(parameters: Sequence[Floats32], batch: TrainingBatch) -> Any:
    """Return the mean cross-entropy between each list's gains and the softmax of its scores.

    `parameters` are the `hidden`, `gate_hidden`, `bias`, `output` and `linear` of a `Network`.
    """
    hidden, gate_hidden, bias, output, linear = parameters
    signals, gains, counts = batch.signals, batch.gains, batch.sampling_weights
    drive = (signals.reshape(gains.size, -1) @ hidden).reshape(*gains.shape, -1)
    scores = _sum_responses(drive, batch.gates @ gate_hidden + bias, output)
    # The term is linear in the weights, so the signals can be summed first.
    sums = batch.linear.reshape(gains.size, -1) @ linear
    terms = compute_linear_term(1, batch.heard.ravel(), sums[:, 0], sums[:, 1])
    scores = scores + terms.reshape(gains.shape) - np.float32(1e9) * (counts == 0)
    scores = scores - autograd.tracer.getval(scores).max(axis=1, keepdims=True)
    log_totals = anp.log((anp.exp(scores) * counts).sum(axis=1, keepdims=True))
    return (gains * (log_totals - scores)).sum() / len(gains)


compute_gradients = autograd.grad(compute_loss)


# A primitive, because autograd's own derivative makes ten passes over the activations.
@primitive  # type: ignore[untyped-decorator]
def _sum_responses(drive: Floats32, baselines: Floats32, output: Floats32) -> Floats32:
    scores = np.empty(drive.shape[:2])
    for i in range(len(scores)):
        sum_responses(drive[i], baselines[i], output, scores[i])
    return scores.astype(np.float32)


def _build_vjp(
    _: Any, scores: Floats32, args: tuple[Floats32, ...], kwargs: Any
) -> Callable[..., Any]:
    return lambda errors: _backpropagate_errors(np.ascontiguousarray(errors, np.float32), *args)


defvjp_argnums(_sum_responses, _build_vjp)


@compile_fast_kernel
def _backpropagate_errors(
    errors: Floats32, drive: Floats32, baselines: Floats32, output: Floats32
) -> tuple[Floats32, Floats32, Floats32]:
    """Return the gradients of `_sum_responses`'s arguments. Each list's `errors` sum to zero."""
    by_drive = np.empty(drive.shape, np.float32)
    by_baseline, by_output = np.zeros(baselines.shape, np.float32), np.zeros_like(output)
    active_errors = np.empty_like(output)
    for i in range(len(errors)):
        for item in range(errors.shape[1]):
            error = errors[i, item]
            for unit in range(len(output)):  # separate loops, so that each vectorizes
                active_errors[unit] = error * (drive[i, item, unit] + baselines[i, unit] > 0)
            for unit in range(len(output)):
                by_drive[i, item, unit] = active_errors[unit] * output[unit]
            for unit in range(len(output)):
                by_baseline[i, unit] += active_errors[unit] * output[unit]
            for unit in range(len(output)):
                by_output[unit] += active_errors[unit] * (drive[i, item, unit] + baselines[i, unit])
    return by_drive, by_baseline, by_output
