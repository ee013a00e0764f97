"""The scorer of every model that is factors plus effects."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from daypart.batch.models.data import Contexts
from daypart.batch.models.estimator import Scorer
from daypart.ranking.arrays import Floats, Floats32, Ints
from daypart.ranking.factor_model.factors import Factors, score_lists
from daypart.ranking.factor_model.slots import Arrays, Slots


@dataclass(frozen=True)
class FactorScorer(Scorer):
    kind = "factors"

    factors: Factors
    slots: Slots

    def score(self, users: Ints, items: Ints, contexts: Contexts) -> Floats:
        weights, weight_rows = self.slots.compute_weights(contexts.distinct)
        bounds = np.arange(len(users) + 1)
        return score_lists(self.factors, weights, users, weight_rows[contexts.codes], bounds, items)

    def score_all_items(self, users: Ints, context: Mapping[str, str]) -> Floats32:
        model = self.factors
        weights, _ = self.slots.compute_weights([context])

        def score_items(users: Ints, lengths: Ints | int, items: Ints) -> Floats:
            bounds = np.append(0, np.cumsum(np.broadcast_to(lengths, len(users))))
            return score_lists(model, weights, users, np.zeros_like(users), bounds, items)

        # Unknown users and items have no factors, so their scores isolate each side's effects.
        # With those as two more factors, the scores are one matrix product.
        unknown_user, unknown_item = len(model.users) - 1, len(model.items) - 1
        all_items = np.arange(unknown_item + 1)
        item_effects = score_items(np.array([unknown_user]), len(all_items), all_items)
        user_effects = score_items(users, 1, np.full(len(users), unknown_item)) - item_effects[-1]
        scale = np.exp(weights.values @ model.log_scales[weights.columns])
        user_matrix = np.column_stack(
            [scale * model.users[users], user_effects, np.ones(len(users))]
        )
        item_matrix = np.ones((unknown_item, user_matrix.shape[1]), np.float32)
        item_matrix[:, :-2], item_matrix[:, -1] = model.items[:-1], item_effects[:-1]
        scores: Floats32 = user_matrix.astype(np.float32) @ item_matrix.T

        lengths, items = model.pairs.rows(users)
        rows = np.repeat(np.arange(len(users)), lengths)
        scores[rows, items] = score_items(users, lengths, items)
        return scores

    def to_arrays(self) -> Arrays:
        return self.factors.to_arrays() | self.slots.to_arrays()

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(Factors.from_arrays(arrays), Slots.from_arrays(arrays))
