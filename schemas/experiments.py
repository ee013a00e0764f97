"""The configuration of an experiment."""

import math
from typing import Self

from pydantic import Field, model_validator

from daypart.schemas.config_table import ConfigTable, Fraction, Name
from daypart.schemas.surfaces import ScorerChoice


class Arm(ScorerChoice):
    """A share of the users, and what ranks their lists. `None` takes the deployment's value."""

    share: Fraction


class Experiment(ConfigTable):
    """The `[experiment]` table. `name` salts the assignment, and `arms` keep the file's order."""

    name: str = Field(min_length=1, max_length=200)
    arms: dict[Name, Arm] = Field(min_length=1)

    @model_validator(mode="after")
    def _check_shares(self) -> Self:
        total_share = math.fsum(arm.share for arm in self.arms.values())
        if total_share > 1 + 1e-9:
            raise ValueError(f"the arms' shares sum to {total_share:g}, which is more than 1")
        return self
