"""Daypart's own rating model."""

from itertools import product

import numpy as np
from pydantic import Field

from daypart.batch.models.data import Codes, Interactions
from daypart.batch.models.estimator import MAX_EPOCHS, MAX_FACTORS, RATINGS, Estimator, Scorer
from daypart.batch.models.gibbs import FactorSampler, Family
from daypart.batch.models.terms import Cells, Design, Owner, Term, build_biases
from daypart.batch.progress import show_progress
from daypart.ranking.factor_model.slots import Names

_OWNERS: tuple[Owner, ...] = ("all", "user", "item", "pair")
_TARGET_STEPS = 300_000_000  # the target number of row updates, which sets the default sweeps
_MAX_CELLS = 8_000_000


class Shrunk(Estimator):
    """CBMF's embedded context, with every effect shrunk towards the coarser ones below it.

        r(u, i, c) = μ + p_u·q_i + Σ_o (b_o + Σ_d b_o,c_d + b_o,c)

    The owner o is in turn all rows, u, i and the pair (u, i); c_d is the condition in dimension d,
    and c the whole tuple. An effect with few rows stays near zero, so the coarser effects
    dominate. The shrinkage of each kind is learned, so it needs no tuning and an uninformative
    dimension adds little error. The model is the posterior mean, estimated by Gibbs sampling.

    It extends Casillo et al.'s CBMF with the hierarchical priors of Gelman, "Prior Distributions
    for Variance Parameters in Hierarchical Models", 2006.
    """

    name = "shrunk"
    learns = RATINGS

    factors: int = Field(default=8, ge=0, le=MAX_FACTORS)
    epochs: int | None = Field(default=None, ge=1, le=MAX_EPOCHS)

    def learn(self, dataset: Interactions, rng: np.random.Generator) -> Scorer:
        assert dataset.ratings is not None
        design = Design(dataset)
        families = _build_families(design)
        factors = FactorSampler(dataset.users.codes, dataset.items.codes, self.factors)
        samplers: list[Family | FactorSampler] = [*families, factors]
        term_count = sum(len(family.cells) for family in families) + 2 + 2 * self.factors
        sweep_count = self.epochs or min(max(_TARGET_STEPS // (len(dataset) * term_count), 40), 800)
        recorded_sweeps = sweep_count - min(sweep_count // 2, 100)

        mean, std = dataset.ratings.mean(), float(dataset.ratings.std())
        residuals, precision = (dataset.ratings - mean) / (std or 1), 2.0
        for sweep in show_progress(range(sweep_count), self.name, unit="epoch"):
            for sampler in samplers:
                sampler.draw_sample(residuals, precision, rng)
                if sweep >= sweep_count - recorded_sweeps:
                    sampler.record_sample()
            precision = rng.chisquare(len(dataset) + 1) / (float(residuals @ residuals) + 0.1)

        effects, scale = [build_biases("all", [mean])], std / recorded_sweeps
        for family in families:
            for cells, total in zip(family.cells, family.totals, strict=True):
                effects.append(cells.to_effects(total * scale))
        users, items = factors.compute_total()
        return design.build_scorer(effects, users * scale, items)


def _build_families(design: Design) -> list[Family]:
    """Build the term families, coarsest first, omitting terms that would exceed `_MAX_CELLS`."""
    dimensions = tuple(design.dataset.contexts)
    levels: list[list[Names]] = [
        [()],
        [(name,) for name in dimensions],
        [dimensions] * (len(dimensions) > 1),
    ]
    families, remaining_cells = [], _MAX_CELLS
    for owner, level in product(_OWNERS, levels):
        family_cells = []
        for cells in (design.find_cells(Term(owner, names)) for names in level):
            if len(cells) <= remaining_cells:
                family_cells.append(cells)
                remaining_cells -= len(cells)
        if family_cells:
            owners = [_get_precision_owners(design.dataset, cells) for cells in family_cells]
            families.append(Family(family_cells, owners))
    return families


def _get_precision_owners(dataset: Interactions, cells: Cells) -> Codes:
    """Return the user or item whose precision each cell uses. A pair uses its user's."""
    if not cells.term.dimensions:
        return np.zeros(len(cells), np.int32)
    if cells.term.owner != "pair":
        return cells.owners.astype(np.int32)
    return np.searchsorted(dataset.pairs.bounds, cells.owners, "right").astype(np.int32) - 1
