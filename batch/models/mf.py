"""Biased matrix factorisation, and the training loop that CBMF and the CAMF models share."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
from pydantic import Field

from daypart.batch.models.data import Codes, Interactions, build_sparse
from daypart.batch.models.estimator import MAX_EPOCHS, MAX_FACTORS, Estimator, Scorer
from daypart.batch.models.sgd import CELLS, ITEM, NO_CELL, Parameters, run_epoch, shuffle_into
from daypart.batch.models.terms import Cells, Design, Effects, Owner, Term, build_biases
from daypart.batch.progress import show_progress
from daypart.ranking.arrays import Floats, Floats32, Ints, compute_bounds
from daypart.ranking.factor_model.factors import locate_entries
from daypart.ranking.factor_model.slots import Names
from daypart.schemas.errors import DaypartError

_TARGET_STEPS = 5_000_000  # the target number of SGD steps, which sets the default epoch count
_MIN_EXPANDED_ROWS = 1_000_000  # up to this many plays, counts become rows without scaling
_INITIAL_STD = 0.05
_MAX_PARAMETER = 1e6  # a larger magnitude means that SGD diverged


class BiasedMF(Estimator):
    """Biased matrix factorisation, which ignores context.

        r(u, i) = μ + b_u + b_i + p_u·q_i

    Koren, Bell and Volinsky, "Matrix Factorization Techniques for Recommender Systems", 2009.

    Ratings are standardised, so that one learning rate suits any scale. On plays the loss is BPR's,
    with one uniformly sampled negative per play, and terms that all tracks share cancel.
    """

    name = "mf"
    context_owners: ClassVar[tuple[Owner, ...]] = ()  # each has a term for every dimension

    factors: int = Field(default=32, ge=0, le=MAX_FACTORS)
    epochs: int | None = Field(default=None, ge=1, le=MAX_EPOCHS)
    learning_rate: float | None = Field(default=None, gt=0, le=1)
    regularization: float = Field(default=0.02, ge=0, le=1)
    shrinkage: float = Field(default=1, ge=0, le=1e6)
    bias_shrinkage: float = Field(default=8, ge=0, le=1e6)
    decay: bool = True

    def build_terms(self, dimensions: Names) -> list[Term]:
        """Return the bias terms over `dimensions`, with multiplicative terms last."""
        contextual = [Term(owner, (name,)) for owner in self.context_owners for name in dimensions]
        return [Term("user"), Term("item"), *contextual]

    def compute_baseline(self, design: Design, ratings: Floats) -> tuple[Effects, Floats | float]:
        """Return the mean of the `(rows,)` `ratings`, both as effects and for each row."""
        return build_biases("all", [ratings.mean()]), ratings.mean()

    def finalize_effects(self, learned: list[Effects]) -> list[Effects]:
        """Return the effects to store, given the baseline followed by the learned biases."""
        return learned

    def learn(self, dataset: Interactions, rng: np.random.Generator) -> Scorer:
        dataset = dataset.expand_counts(max(_MIN_EXPANDED_ROWS, 4 * len(dataset)))
        design, ratings = Design(dataset), dataset.ratings
        terms = self.build_terms(tuple(dataset.contexts))
        if ratings is None:
            item_terms = dict.fromkeys(
                term for term in [Term("item"), *terms] if term.owner in {"item", "category"}
            )
            p, q, effects = self._run_sgd(design, list(item_terms), None, 0, rng)
            return design.build_ranking_scorer(effects[0].values, p, q, effects[1:])
        baseline, means = self.compute_baseline(design, ratings)
        std = float(ratings.std()) or 1.0
        targets = np.subtract(ratings, means, out=np.empty(len(dataset), np.float32))
        targets /= std
        del means
        origin = ratings.mean() / std if terms[-1].owner == "scale" else 0
        p, q, effects = self._run_sgd(design, terms, targets, origin, rng)
        for part in effects:
            part.values[:] *= 1 if part.owner == "scale" else std
        return design.build_scorer(self.finalize_effects([baseline, *effects]), p * std, q)

    def _run_sgd(
        self,
        design: Design,
        terms: list[Term],
        targets: Floats32 | None,
        origin: float,
        rng: np.random.Generator,
    ) -> tuple[Floats32, Floats32, list[Effects]]:
        """Learn the user factors, item factors and effects of `terms`; by BPR without `targets`."""
        dataset, cells = design.dataset, [design.find_cells(term) for term in terms]
        offsets = 1 + NO_CELL + compute_bounds(map(len, cells))
        bits = np.zeros(len(dataset), np.int32) if targets is None else targets.view(np.int32)
        indices = (part.codes + np.int32(offsets[k]) for k, part in enumerate(cells))
        rows, draws = np.empty((len(dataset), CELLS + len(cells)), np.int32), rng.random(len(bits))
        shuffle_into(rows, (dataset.users.codes, dataset.items.codes, bits, *indices), draws)
        del bits, draws
        negatives = _sample_negatives(dataset, cells, offsets, rows, rng)

        p = _initialize_factors(len(dataset.users), self.factors, rng)
        q = _initialize_factors(len(dataset.items), self.factors, rng)
        model = Parameters(p, q, np.zeros(offsets[-1], np.float32), np.float32(origin))
        additive = tuple(CELLS + k for k, term in enumerate(terms) if term.owner != "scale")
        scaling = np.arange(additive[-1] + 1, rows.shape[1]) if len(additive) < len(terms) else None
        penalties = self.shrinkage, self.shrinkage, self.bias_shrinkage
        epochs = self.epochs or min(max(_TARGET_STEPS // len(dataset), 20), 100)
        initial_rate = self.learning_rate or (0.1 if targets is None else 0.03)
        for epoch in show_progress(range(epochs), self.name, unit="epoch"):
            rate = np.float32(initial_rate * (1 - self.decay * epoch / epochs))
            sides = (rows, next(negatives)) if targets is None else (rows,)
            for values, penalty in zip(model[:3], penalties, strict=True):
                values /= 1 + rate * penalty
            run_epoch(model, rate, np.float32(self.regularization), sides, additive, scaling)
            if not all(np.abs(values).max(initial=0) < _MAX_PARAMETER for values in model[:3]):
                raise DaypartError(f"{self.name} diverged: set a lower learning_rate")
        biases = np.split(model.biases, offsets[:-1])[1:]
        return p, q, list(map(Cells.to_effects, cells, biases, strict=True))


def _sample_negatives(
    dataset: Interactions, cells: list[Cells], offsets: Ints, rows: Codes, rng: np.random.Generator
) -> Iterator[Codes]:
    """Yield `rows` for each epoch, with uniformly sampled items and their cells in that context."""
    rows, items, lookups = rows.copy(), np.arange(len(dataset.items), dtype=np.int32), []
    for k, part in enumerate(cells[1:], 1):
        owners = items if part.term.owner == "item" else dataset.item_categories
        matrix = build_sparse(part.owners, part.slots, int(owners.max()) + 1)
        lookups.append((matrix, owners, matrix.columns[rows[:, CELLS + k] - offsets[k]]))
    while True:
        rows[:, ITEM] = negatives = rng.integers(len(items), size=len(rows), dtype=np.int32)
        rows[:, CELLS] = offsets[0] + negatives
        for k, (matrix, owners, slots) in enumerate(lookups, 1):
            entries = locate_entries(matrix, owners[negatives], slots)
            rows[:, CELLS + k] = np.where(entries < 0, NO_CELL, offsets[k] + entries)
        yield rows


def _initialize_factors(row_count: int, factor_count: int, rng: np.random.Generator) -> Floats32:
    """Draw `(row_count, factor_count)` normal factors, aligned to a 64-byte cache line."""
    buffer = np.empty(row_count * factor_count + 16, np.float32)
    factors = buffer[-buffer.ctypes.data % 64 // 4 :][: row_count * factor_count]
    rng.standard_normal(dtype=np.float32, out=factors)
    factors *= _INITIAL_STD
    return factors.reshape(row_count, factor_count)
