"""Contextual Bias Matrix Factorization."""

import numpy as np

from daypart.batch.models.mf import BiasedMF
from daypart.batch.models.terms import Design, Effects, Term
from daypart.ranking.arrays import Floats
from daypart.ranking.factor_model.slots import FIRST_LEVEL, UNSEEN, Names


class CBMF(BiasedMF):
    """Matrix factorisation with a mean and biases for each embedded context c, the whole tuple of
    a row's conditions.

        r(u, i, c) = mean_c + b_uc + b_ic + p_u·q_i                                       (Eq. 10)

    A user or item with no rating in c takes the mean of the biases that c has (Eqs. 11 and 12).
    Where a dimension is not given, the prediction is the mean over the contexts that occurred with
    the other conditions (Eq. 9), and in a context that never occurred it is the mean over all.

    On plays it ranks by b_i + b_ic + p_u·q_i, and a track never played in c has no b_ic.

    Casillo et al., "Context Aware Recommender Systems: A Novel Approach Based on Matrix
    Factorization and Contextual Bias", 2022.
    """

    name = "cbmf"

    def build_terms(self, dimensions: Names) -> list[Term]:
        return [Term("user", dimensions), Term("item", dimensions)]

    def compute_baseline(self, design: Design, ratings: Floats) -> tuple[Effects, Floats]:
        contexts = design.find_cells(Term("all", tuple(design.dataset.contexts)))
        codes = contexts.codes.astype(np.intp)
        means = np.bincount(codes, ratings) / np.bincount(codes)
        return contexts.to_effects(means), means[codes]

    def finalize_effects(self, learned_effects: list[Effects]) -> list[Effects]:
        means, *biases = learned_effects
        effects = [means]
        for bias in biases:
            # Store offsets from the context's mean bias, so a missing bias equals that mean.
            contexts = bias.slots - means.slots[0]
            mean_biases = np.bincount(contexts, bias.values) / np.bincount(contexts)
            effects.append(means._replace(values=mean_biases))
            effects.append(bias._replace(values=bias.values - mean_biases[contexts]))
        if means.slots[0] >= FIRST_LEVEL:
            effects += [_average_over_contexts(part, len(means.slots)) for part in effects]
        return effects


def _average_over_contexts(effects: Effects, context_count: int) -> Effects:
    """Average each owner's `effects` over all contexts, as the fallback for unseen contexts."""
    means = np.bincount(effects.owners, effects.values) / context_count
    return Effects(effects.owner, np.arange(len(means)), np.full(len(means), UNSEEN), means)
