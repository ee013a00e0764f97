"""The model interfaces: an `Estimator` learns a `Scorer`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict

from daypart.batch.models.data import Contexts, Interactions
from daypart.ranking.arrays import Floats, Floats32, Ints
from daypart.ranking.factor_model.slots import Arrays

RATINGS = frozenset({"ratings"})

MAX_FACTORS = 1_024
MAX_EPOCHS = 100_000


class Scorer(ABC):
    """Learned parameters. Users and items are indices; one past the last means unknown."""

    kind: ClassVar[str]

    @abstractmethod
    def score(self, users: Ints, items: Ints, contexts: Contexts) -> Floats:
        """Return the `(rows,)` scores of `(rows,)` `users` and `items` in their `contexts`."""

    @abstractmethod
    def score_all_items(self, users: Ints, context: Mapping[str, str]) -> Floats32:
        """Return the `(users, items)` scores of every known item in one `context`."""

    @abstractmethod
    def to_arrays(self) -> Arrays:
        """Return the parameters, by their names in `model.npz`."""

    @classmethod
    @abstractmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Restore a scorer from the `arrays` that `to_arrays` returned."""


class Trial(NamedTuple):
    """One candidate's validation result."""

    model: str
    settings: dict[str, Any]
    metric: str
    value: float


class Estimator(BaseModel):
    """A training algorithm. Its fields are the settings that `--set` overrides."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    name: ClassVar[str]
    learns: ClassVar[frozenset[str]] = RATINGS | {"plays"}
    is_ranking_only: ClassVar[bool] = False  # if so, ratings at or above the mean count as plays
    exports: ClassVar[bool] = True

    @property
    def category_column(self) -> str | None:
        """The name of the item category column that it requires, if any."""
        return None

    def select_estimator(
        self, rows: pd.DataFrame, contexts: Sequence[str], seed: int
    ) -> tuple[Estimator, list[Trial]]:
        """Return the estimator to train on `rows`, and the trials that selected it."""
        return self, []

    def learn(self, dataset: Interactions, rng: np.random.Generator) -> Scorer:
        """Learn a scorer from `dataset`, with `rng` as the only source of randomness."""
        raise NotImplementedError
