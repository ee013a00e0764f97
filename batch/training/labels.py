"""Which candidates of a replayed batch the network's scores decide on."""

from daypart.batch.evaluation.replay import ReplayBatch
from daypart.ranking.arrays import Bools
from daypart.ranking.rules.apply import compute_tiers
from daypart.ranking.rules.base import RuleInputs
from daypart.ranking.rules.rule_set import RuleSet
from daypart.schemas.surfaces import Surface

_DEFAULT_RULES = RuleSet.from_surface(Surface(), default_repeat_share=1)


def mark_demoted(batch: ReplayBatch) -> Bools:
    """Return the mask of the candidates that the default rules rank last."""
    rule_sets = [_DEFAULT_RULES] * len(batch.lists.messages)
    return compute_tiers(RuleInputs(batch.lists, batch.tracks.metadata, rule_sets)) > 0
