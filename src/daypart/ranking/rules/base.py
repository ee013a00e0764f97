"""The interface of the rules that drop or demote candidates."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from daypart.ranking.arrays import Bools, Records
from daypart.ranking.candidates import CandidateBatch
from daypart.ranking.rules.rule_set import RuleSet


class RuleInputs(NamedTuple):
    """Everything that a rule may read."""

    batch: CandidateBatch
    metadata: Records  # of METADATA; it starts with a row for each candidate
    rule_sets: Sequence[RuleSet]  # [lists]

    def expand_flags(self, flags: Sequence[bool]) -> Bools:
        """Repeat each of the `[lists]` `flags` for its list's candidates."""
        return np.repeat(flags, np.diff(self.batch.bounds))


class Rule(Protocol):
    def __call__(self, inputs: RuleInputs, /) -> Bools | None:
        """Return the `[candidates]` mask of those it applies to, or None if no list uses it."""
