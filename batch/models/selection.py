"""Context selection: which dimensions help a model, as in the CBMF paper's Tables 6, 7 and 10."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from daypart.batch.models.auto import Auto, list_candidates
from daypart.batch.models.cbmf import CBMF
from daypart.batch.models.data import is_liked
from daypart.batch.models.feedback import drop_skips
from daypart.batch.models.recommender import Recommender
from daypart.batch.models.validation import MIN_ROWS, Validation
from daypart.batch.progress import show_progress
from daypart.ranking.factor_model.slots import Names
from daypart.schemas.errors import DaypartError

_HELD_OUT_ROWS = 5_000  # enough to resolve differences between dimensions


class Selection(NamedTuple):
    """The selected dimensions, and the validation metric of every evaluated subset."""

    selected: Names
    metric: str
    values: dict[Names, float]


def select_contexts(model: Recommender, rows: pd.DataFrame, contexts: Sequence[str]) -> Selection:
    """Select among `contexts` by greedy forward selection on a validation split of `rows`.

    Dimensions are added in order of individual gain, if they help by one standard error.
    """
    rows, estimator = drop_skips(rows), model.method
    if estimator.is_ranking_only and "rating" in rows:
        rows = rows[is_liked(rows["rating"].to_numpy())].drop(columns="rating")
    if not contexts or len(rows) < MIN_ROWS:
        raise DaypartError(f"context selection requires contexts and at least {MIN_ROWS} rows")
    if isinstance(estimator, Auto):
        estimator = list_candidates(rows)[0] if "rating" in rows else CBMF()
    validation = Validation(rows, contexts, model.seed, _HELD_OUT_ROWS)
    results = {
        names: validation.evaluate(estimator, names)
        for names in show_progress([(), *((name,) for name in contexts)], "single contexts")
    }
    selected: Names = ()
    ranked = sorted(contexts, key=lambda name: -results[name,].gains.mean())
    # Add each dimension in turn, and finally all of them at once.
    for added in show_progress([*([name] for name in ranked), ranked], "combined contexts"):
        names = tuple(name for name in contexts if name in (*selected, *added))
        if names not in results:
            results[names] = validation.evaluate(estimator, names)
        if results[names].is_better_than(results[selected]):
            selected = names
    return Selection(selected, validation.metric, {key: results[key].value for key in results})
