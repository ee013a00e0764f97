"""Model selection on a validation split."""

from collections.abc import Sequence

import pandas as pd

from daypart.batch.models.camf import CAMFCUCI
from daypart.batch.models.cbmf import CBMF
from daypart.batch.models.ease import EASE, MAX_ITEMS, get_gram_size
from daypart.batch.models.estimator import Estimator, Trial
from daypart.batch.models.implicit_models import ALS
from daypart.batch.models.popularity import Popularity
from daypart.batch.models.shrunk import Shrunk
from daypart.batch.models.validation import MIN_ROWS, Validation
from daypart.batch.progress import show_progress

_MAX_GRAM_SIZE = 8_000  # the largest Gram matrix side for which EASE is a candidate


class Auto(Estimator):
    """Evaluates candidate estimators on a held-out fifth of the rows and selects the best. A
    candidate must beat the best so far by two standard errors, which limits selection by chance.
    """

    name = "auto"

    def select_estimator(
        self, rows: pd.DataFrame, contexts: Sequence[str], seed: int
    ) -> tuple[Estimator, list[Trial]]:
        estimators = list_candidates(rows)
        if len(rows) < MIN_ROWS:
            return estimators[0], []
        validation = Validation(rows, contexts, seed)
        best_estimator, best_result, trials = estimators[0], None, []
        for estimator in show_progress(estimators, self.name, unit="model"):
            result = validation.evaluate(estimator, contexts)
            if best_result is None or result.is_better_than(best_result, standard_errors=2):
                best_estimator, best_result = estimator, result
            settings = estimator.model_dump(exclude_unset=True)
            trials.append(Trial(estimator.name, settings, validation.metric, result.value))
        return best_estimator, trials


def list_candidates(rows: pd.DataFrame) -> list[Estimator]:
    """Return the estimators to evaluate on `rows`, the most likely winner first."""
    if "rating" in rows:
        return [Shrunk(factors=0), Shrunk(factors=8), CAMFCUCI(), CBMF()]
    user_count, item_count = rows["user_id"].nunique(), rows["item_id"].nunique()
    estimators: list[Estimator] = []
    if item_count <= MAX_ITEMS and get_gram_size(user_count, item_count) <= _MAX_GRAM_SIZE:
        estimators += [EASE(), EASE(regularization=20)]
        estimators += [EASE(regularization=value, popularity_penalty=0) for value in (100, 500)]
    estimators += [
        ALS(),
        ALS(regularization=5, alpha=1),
        ALS(regularization=100, alpha=20),
        CBMF(),
        CBMF(regularization=0.005, bias_shrinkage=30),
    ]
    return [*estimators, Popularity()]
