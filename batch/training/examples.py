"""A bounded, seeded sample of labelled training lists."""

import numpy as np

from daypart.batch.evaluation.replay import ReplayBatch
from daypart.batch.training.reuse import REUSED_ID
from daypart.ranking.arrays import Bools, Floats, Ints
from daypart.ranking.signals.compute import GATE_NAMES, LINEAR_NAMES, SIGNAL_NAMES, Signals

MAX_LISTS = 24_000  # about 1 GB
MAX_CANDIDATES = 100  # candidates sampled per list
NDCG_CUTOFF = 10

_IDEAL_GAINS = np.cumsum(1 / np.log2(np.arange(NDCG_CUTOFF) + 2))

EXAMPLE = np.dtype(
    [
        ("time", np.int64),
        ("user", np.int64),
        ("history", np.float32, (MAX_CANDIDATES, len(SIGNAL_NAMES))),
        ("gates", np.float32, len(GATE_NAMES)),
        ("linear", np.float32, (MAX_CANDIDATES, len(LINEAR_NAMES))),
        ("gains", np.float32, MAX_CANDIDATES),  # what a candidate adds to NDCG at rank 1
        # In candidates; 0 for padding, and for a candidate that does not compete
        ("sampling_weights", np.float32, MAX_CANDIDATES),
        ("is_copy", np.int32),  # 1 for a reused list; four bytes keep the floats aligned
    ]
)


class ReservoirSample:
    """A reservoir sample of the lists with a relevant track. The others have zero gradient."""

    def __init__(self, random: np.random.Generator, max_lists: int = MAX_LISTS) -> None:
        self._rng = random
        self._examples = np.zeros(max_lists, EXAMPLE)
        self.seen_count = 0

    @property
    def examples(self) -> np.ndarray:
        return self._examples[: self.seen_count]

    def assign_slots(self, offered: Bools) -> Ints:
        """Return the index in `examples` of each list that the mask `offered` adds, else -1."""
        counts = self.seen_count + offered.cumsum()
        self.seen_count, size = int(counts[-1]), len(self._examples)
        slots = np.where(counts > size, self._rng.integers(np.maximum(counts, 1)), counts - 1)
        return np.where(offered & (slots < size), slots, -1)

    def put_lists(self, batch: ReplayBatch, signals: Signals, slots: Ints, eligible: Bools) -> None:
        """Store each list whose slot is not -1. Only candidates in the mask `eligible` compete."""
        bounds, heard, relevant = signals.bounds, signals.heard, batch.relevant & eligible
        for i in np.flatnonzero(slots >= 0).tolist():
            items = slice(bounds[i], bounds[i + 1])
            indices, sampling_weights = self._sample_candidates(relevant[items], heard[items])
            rows, size = items.start + indices, len(indices)
            self._examples[slots[i]] = 0
            example = self._examples[slots[i]]
            example["time"], example["user"] = batch.lists.times[i], batch.users[i]
            example["is_copy"] = batch.lists.messages[i]["request_id"] == REUSED_ID
            example["history"][:size], example["gates"] = signals.history[rows], signals.gates[i]
            example["linear"][:size] = signals.linear[:, rows].T
            relevant_count = batch.relevant_counts[i]
            if not batch.heard[items][eligible[items]].any():  # a list for discovery
                relevant_count -= batch.relevant_heard_counts[i]
            ideal_gain = _IDEAL_GAINS[min(relevant_count, NDCG_CUTOFF) - 1]
            example["gains"][:size] = relevant[rows] / ideal_gain
            example["sampling_weights"][:size] = sampling_weights * eligible[rows]

    def _sample_candidates(self, relevant: Bools, heard: Bools) -> tuple[Ints, Floats]:
        """Select candidates by priority sampling (Duffield, Lund and Thorup 2007), with weights."""
        indices = np.arange(len(relevant))
        if len(indices) <= MAX_CANDIDATES:
            return indices, np.ones(len(indices))
        weights = 1e9 * relevant + heard + 1 / np.sqrt(1 + indices)
        priorities = weights / (1 - self._rng.random(len(indices)))
        order = np.argsort(-priorities)
        return order[:MAX_CANDIDATES], np.maximum(
            1, priorities[order[MAX_CANDIDATES]] / weights[order[:MAX_CANDIDATES]]
        )
