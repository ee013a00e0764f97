"""Training of the network, on synthetic examples."""

import numpy as np
import pytest

from daypart.batch.training.examples import EXAMPLE
from daypart.batch.training.loss import TrainingBatch, compute_gradients, compute_loss
from daypart.batch.training.training import PRIOR_WEIGHTS, train_network
from daypart.ranking.arrays import compute_bounds
from daypart.ranking.signals.compute import HEARD, LINEAR_NAMES, SIGNAL_NAMES, Signals

LIST_COUNT, LIST_LENGTH = 200, 20
PLAYS = SIGNAL_NAMES.index("plays")


def test_the_served_network_applies_a_gated_effect_that_training_learned():
    """The most played track is relevant where gate 0 is set, and elsewhere the least played."""
    rng, lists = np.random.default_rng(0), np.arange(LIST_COUNT)
    examples = np.zeros(LIST_COUNT, EXAMPLE)
    history, gates = examples["history"][:, :LIST_LENGTH], examples["gates"]
    plays = rng.permuted(np.tile([1, 9] + [4] * (LIST_LENGTH - 2), (LIST_COUNT, 1)), axis=1)
    history[..., HEARD], history[..., PLAYS], gates[:, 0] = 1, plays, lists % 2
    expected = np.where(lists % 2, plays.argmax(axis=1), plays.argmin(axis=1))
    examples["gains"][lists, expected] = 1
    examples["sampling_weights"][:, :LIST_LENGTH] = 1  # the rest is padding

    network = train_network(examples, lists, seed=0)

    signals = Signals(
        compute_bounds([LIST_LENGTH] * LIST_COUNT),
        history.reshape(-1, len(SIGNAL_NAMES)),
        gates.copy(),
        np.zeros((len(LINEAR_NAMES), LIST_COUNT * LIST_LENGTH)),
    )
    actual = network.compute_scores(signals).reshape(LIST_COUNT, -1).argmax(axis=1)
    assert actual.tolist() == expected.tolist()
    assert (network.linear >= 0).all()
    for name, prior in PRIOR_WEIGHTS.items():  # these examples have no feedback and no metadata
        assert network.linear[LINEAR_NAMES.index(name)] == pytest.approx([prior, prior])


def test_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    parameters, inputs = (
        [rng.standard_normal(shape, np.float32) for shape in shapes]
        for shapes in ([(5, 4), (3, 4), 4, 4, (2, 2)], [(3, 6, 5), (3, 3), (3, 6, 2)])
    )
    heard, gains = (rng.random((2, 3, 6)) < 0.5).astype(np.float32)
    batch = TrainingBatch(*inputs, heard, gains, 1 + heard)
    for values, gradient in zip(parameters, compute_gradients(parameters, batch), strict=True):
        for index in np.ndindex(values.shape):
            losses = []
            for step in (1e-3, -2e-3, 1e-3):
                values[index] += step
                losses.append(compute_loss(parameters, batch))
            assert gradient[index] == pytest.approx((losses[0] - losses[1]) / 2e-3, abs=0.02)
