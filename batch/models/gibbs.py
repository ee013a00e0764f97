"""Gibbs sampling of effects and of their prior variances."""

import numpy as np

from daypart.batch.models.data import Codes
from daypart.batch.models.terms import Cells
from daypart.ranking.arrays import Floats, Floats32, compile_fast_kernel

# Priors, for ratings of unit variance.
_DEFAULT_SCALE = 0.3  # of the half-normal prior on the std of a family's only term
_MIN_SCALE = 0.03  # keeps a family's learned scale from collapsing to zero
_OWNER_DEGREES_OF_FREEDOM = 6.0  # lower values let effect sizes vary more between owners
_NO_COVARIATE = np.empty(0)


class Family:
    """Terms of one kind, such as user × each dimension, that share a hyperprior.

    A cell's prior is Normal(0, std² / owner precision). Each term's std is half-normal with the
    family's scale. Each owner has its own precision, since sensitivity to context varies.
    """

    def __init__(self, cells: list[Cells], owners: list[Codes]) -> None:
        self.cells, self._owners = cells, owners
        self._values = [np.zeros(len(part)) for part in cells]
        self._means = [np.zeros(len(part)) for part in cells]
        self.totals = [np.zeros(len(part), np.float32) for part in cells]
        self._stds = np.full(len(cells), 0.1)
        self._scale = _DEFAULT_SCALE
        self._cell_counts = np.bincount(np.concatenate(owners))
        self._owner_precisions = np.ones(len(self._cell_counts))

    def draw_sample(self, residuals: Floats, precision: float, rng: np.random.Generator) -> None:
        """Resample each term given the noise `precision`, updating the `(rows,)` `residuals`."""
        squares = np.zeros(len(self._owner_precisions))
        for k, (cells, owners) in enumerate(zip(self.cells, self._owners, strict=True)):
            self._stds[k] = _sample_term(
                (cells.codes, cells.codes, _NO_COVARIATE),
                (self._values[k], self._means[k], owners, self._owner_precisions, squares),
                (self._stds[k], self._scale, precision),
                residuals,
                _draw_variates(len(cells), rng),
            )
        if len(self.cells) > 1:
            self._scale = _sample_scale(self._stds, rng)
        if len(squares) > 1:
            draws = rng.chisquare(_OWNER_DEGREES_OF_FREEDOM + self._cell_counts)
            self._owner_precisions = draws / (_OWNER_DEGREES_OF_FREEDOM + squares)

    def record_sample(self) -> None:
        """Accumulate the conditional means, which have lower variance than the draws."""
        for total, means in zip(self.totals, self._means, strict=True):
            total += means


class FactorSampler:
    """User and item factors. Given one side, each factor of the other is sampled as a term.

    Two extra factors have one side fixed: user activity and item popularity. They model how an
    item's rating varies with activity, and a user's preference for popular items.
    """

    def __init__(self, users: Codes, items: Codes, factor_count: int) -> None:
        self._codes = users, items
        self._values = [np.zeros((2 + factor_count, codes.max() + 1)) for codes in self._codes]
        for side, codes in enumerate(self._codes):
            activity = np.log(np.bincount(codes))  # 0 for one row, as for a cold start
            self._values[side][side] = activity / max(activity[codes].std(), 1)
        self._stds = np.full((2, 2 + factor_count), _DEFAULT_SCALE)
        self._scale = _DEFAULT_SCALE
        self._recorded: list[list[Floats32]] = [[], []]

    def draw_sample(self, residuals: Floats, precision: float, rng: np.random.Generator) -> None:
        for side, values in enumerate(self._values):
            owners, other_values = np.zeros(values.shape[1], np.int32), self._values[1 - side]
            for k in (1 - side, *range(2, len(values))):
                self._stds[side, k] = _sample_term(
                    (self._codes[side], self._codes[1 - side], other_values[k]),
                    (values[k], np.empty(len(owners)), owners, np.ones(1), np.zeros(1)),
                    (self._stds[side, k], self._scale if k > 1 else _DEFAULT_SCALE, precision),
                    residuals,
                    _draw_variates(len(owners), rng),
                )
        self._scale = _sample_scale(self._stds[:, 2:].ravel(), rng)

    def record_sample(self) -> None:
        for recorded, values in zip(self._recorded, self._values, strict=True):
            recorded.append(values.T.astype(np.float32))
        if len(self._recorded[0]) > 4:
            self._recorded = [[side] for side in self.compute_total()]

    def compute_total(self) -> tuple[Floats32, Floats32]:
        """Return factors of the sum of the recorded products, truncated to rank 2 + 4 × factors.

        Factors are identified only up to rotation, so they can't be averaged across samples.
        """
        user_q, user_r = np.linalg.qr(np.hstack(self._recorded[0]))
        item_q, item_r = np.linalg.qr(np.hstack(self._recorded[1]))
        u, singular_values, v = np.linalg.svd(user_r @ item_r.T, full_matrices=False)
        rank = 4 * self._stds.shape[1] - 6
        return user_q @ (u[:, :rank] * singular_values[:rank]), item_q @ v[:rank].T


def _sample_scale(stds: Floats, rng: np.random.Generator) -> float:
    return float(np.sqrt((_MIN_SCALE**2 + stds @ stds) / rng.chisquare(len(stds) + 1)))


def _draw_variates(cell_count: int, rng: np.random.Generator) -> tuple[Floats, float, float]:
    return rng.standard_normal(cell_count + 1), rng.chisquare(max(cell_count - 1, 1)), rng.random()


@compile_fast_kernel
def _sample_term(
    rows: tuple[Codes, Codes, Floats],
    cells: tuple[Floats, Floats, Codes, Floats, Floats],
    prior: tuple[float, float, float],
    residuals: Floats,
    draws: tuple[Floats, float, float],
) -> float:
    """Draw a term's values, update `residuals` in place, and return the term's new std.

    Row r gets `values[codes[r]]`, times `covariates[other_codes[r]]` if there are any. Each owner's
    sum of squared values, in units of std², is added to `squares`.

    The std is drawn twice: as a multiplier of standardised values, which mixes well when cells
    have few rows, and then from the values themselves, which does when they have many.
    """
    codes, other_codes, covariates = rows
    values, means, owners, owner_precisions, squares = cells
    std, scale, precision = prior
    normals, chi_square, uniform = draws

    statistics = np.zeros((len(values), 2))
    for row in range(len(codes)):
        x = covariates[other_codes[row]] if len(covariates) else 1.0
        statistics[codes[row], 0] += x * residuals[row]
        statistics[codes[row], 1] += x * x

    standardized = np.empty(len(values))
    weight, weighted_sum, sum_of_squares = 1 / scale**2, 0.0, 0.0
    for cell in range(len(values)):
        count = precision * statistics[cell, 1]
        total = precision * statistics[cell, 0] + count * values[cell]
        posterior_std = 1 / np.sqrt(owner_precisions[owners[cell]] + std**2 * count)
        z = standardized[cell] = (std * total * posterior_std + normals[cell]) * posterior_std
        means[cell] = total * (std * posterior_std) ** 2
        weight += count * z * z
        weighted_sum += total * z
        sum_of_squares += owner_precisions[owners[cell]] * z * z
    multiplier = weighted_sum / weight + normals[-1] / np.sqrt(weight)
    std = abs(multiplier)
    proposal = std * np.sqrt(sum_of_squares / chi_square)
    if len(values) > 1 and np.log(uniform) < (std**2 - proposal**2) / (2 * scale**2):
        std = proposal

    deltas = np.empty(len(values))
    for cell in range(len(values)):
        deltas[cell] = multiplier * standardized[cell] - values[cell]
        values[cell] += deltas[cell]
        squares[owners[cell]] += (values[cell] / std) ** 2
    for row in range(len(codes)):
        x = covariates[other_codes[row]] if len(covariates) else 1.0
        residuals[row] -= x * deltas[codes[row]]
    return float(std)
