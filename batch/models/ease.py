"""EASE, a linear item-to-item model with a closed form."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from pydantic import Field

from daypart.batch.models.data import TIE_WEIGHT, Contexts, Interactions, to_scipy
from daypart.batch.models.estimator import Estimator, Scorer
from daypart.batch.models.terms import Design, build_biases
from daypart.batch.progress import show_progress
from daypart.ranking.arrays import Floats, Floats32, Ints, compile_kernel
from daypart.ranking.factor_model.slots import Arrays, Sparse
from daypart.schemas.errors import DaypartError

MAX_ITEMS = 25_000  # the weights take 4 × items² bytes: 2.5 GB here
_BLOCK_SIZE = 512


@dataclass(frozen=True)
class EaseScorer(Scorer):
    kind = "ease"

    played: Sparse  # (users + 1, items), each item with its weight w
    weights: Floats32  # (items, items)
    tie_breakers: Floats32  # (items,)

    def score(self, users: Ints, items: Ints, contexts: Contexts) -> Floats:
        return _sum_weights(self.played, self.weights, self.tie_breakers, users, items)

    def score_all_items(self, users: Ints, context: Mapping[str, str]) -> Floats32:
        scores: Floats32 = to_scipy(self.played, len(self.tie_breakers))[users] @ self.weights
        scores += self.tie_breakers
        return scores

    def to_arrays(self) -> Arrays:
        arrays = {"weights": self.weights, "ties": self.tie_breakers}
        return arrays | self.played.to_arrays("played")

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(Sparse.from_arrays(arrays, "played"), arrays["weights"], arrays["ties"])


class EASE(Estimator):
    """Each track's score is a weighted sum over the user's other tracks. It ignores context.

        score(u, i) = h_i · Σ_j played_uj · B_ji · w_j / w_i
        B = I − P / diag(P),  P = (YᵀY + λI)⁻¹

    Y is the matrix of binary plays, with active users and popular tracks down-weighted:
    Y_ui = played_ui · √v_u · w_i, where v_u ∝ tracks_u^−user_damping and
    w_i ∝ listeners_i^−item_damping. Likewise h_i ∝ listeners_i^−popularity_penalty. With all three
    exponents 0 it is the original. It takes at most 25,000 items.

    Steck, "Embarrassingly Shallow Autoencoders for Sparse Data", 2019.
    """

    name = "ease"
    is_ranking_only = True
    exports = False

    regularization: float = Field(default=100, gt=0, le=1e9)
    user_damping: float = Field(default=0.5, ge=0, le=1)
    item_damping: float = Field(default=0.25, ge=0, le=1)
    popularity_penalty: float = Field(default=0.15, ge=0, le=1)

    def learn(self, dataset: Interactions, rng: np.random.Generator) -> Scorer:
        item_count = len(dataset.items)
        if item_count > MAX_ITEMS:
            raise DaypartError(f"ease takes at most {MAX_ITEMS:,} items, not {item_count}: try als")
        pairs = dataset.pairs
        v = _compute_damping(np.diff(pairs.bounds[:-1]), self.user_damping)
        listener_counts = np.bincount(pairs.columns, minlength=item_count)
        w = _compute_damping(listener_counts, self.item_damping)
        penalties = _compute_damping(listener_counts, self.popularity_penalty)
        played = pairs._replace(values=w[pairs.columns])
        damped = to_scipy(played, item_count)[:-1].multiply(np.sqrt(v)[:, None]).tocsr()
        tie_breakers = TIE_WEIGHT * dataset.log_plays
        if get_gram_size(len(dataset.users), item_count) == item_count:
            weights = self._invert_gram(damped.T.tocsr())
            weights *= penalties / (-weights.diagonal() * w)
            np.fill_diagonal(weights, 0)
            return EaseScorer(played, weights, tie_breakers.astype(np.float32))

        # With few users, Woodbury's identity gives B as factors with one dimension per user:
        # B = (YᵀW − diag(d)) / (1 − d), where W = (YYᵀ + λI)⁻¹Y and d = diag(YᵀW).
        item_factors = damped.T @ self._invert_gram(damped)
        d = np.asarray(damped.T.multiply(item_factors).sum(axis=1)).ravel()
        denominator = np.maximum(1 - d, 1e-6)
        user_factors = (damped @ damped.T).toarray() / np.sqrt(v)[:, None]
        item_factors *= (penalties / (denominator * w))[:, None]
        self_scores = (-d * penalties / denominator)[pairs.columns]
        effects = [build_biases("pair", self_scores), build_biases("item", tie_breakers)]
        return Design(dataset).build_scorer(effects, user_factors, item_factors)

    def _invert_gram(self, rows: Any) -> Floats32:
        """Compute (rows · rowsᵀ + λI)⁻¹ in place. LAPACK operates on the transposed view."""
        from scipy.linalg import lapack

        size, columns = rows.shape[0], rows.T.tocsr()
        gram = np.empty((size, size), np.float32)
        blocks = [slice(start, start + _BLOCK_SIZE) for start in range(0, size, _BLOCK_SIZE)]
        for block in show_progress(blocks, self.name):
            (rows[block] @ columns).toarray(out=gram[block])
        gram.flat[:: size + 1] += self.regularization
        _, error_code = lapack.spotrf(gram.T, lower=True, overwrite_a=True)
        if error_code:
            raise DaypartError("ease: the Gram matrix is singular; increase regularization")
        lapack.spotri(gram.T, lower=True, overwrite_c=True)
        for block in blocks:  # only the upper triangle was filled
            gram[block.stop :, block] = gram[block, block.stop :].T
            gram[block, block] += np.triu(gram[block, block], 1).T
        return gram


def get_gram_size(user_count: int, item_count: int) -> int:
    """Return the side of the Gram matrix that EASE inverts, at a cost cubic in it."""
    return user_count if 4 * user_count <= item_count else item_count


def _compute_damping(counts: Ints, exponent: float) -> Floats32:
    weights: Floats = np.maximum(counts, 1) ** -float(exponent)
    weights /= weights.mean()
    return weights.astype(np.float32)


@compile_kernel
def _sum_weights(
    played: Sparse, weights: Floats32, tie_breakers: Floats32, users: Ints, items: Ints
) -> Floats:
    scores = np.zeros(len(users))
    for row in range(len(users)):
        if items[row] < len(tie_breakers):
            scores[row] = tie_breakers[items[row]]
            for entry in range(played.bounds[users[row]], played.bounds[users[row] + 1]):
                scores[row] += played.values[entry] * weights[played.columns[entry], items[row]]
    return scores
