"""The rules, by the names under which responses report their effects."""

from daypart.ranking.rules import demotions, filters
from daypart.ranking.rules.base import Rule
from daypart.ranking.rules.ordering import RANK_RULE_NAMES
from daypart.schemas.messages import FilterName

# A dropped candidate is reported under the first of these that matches it.
FILTERS: dict[FilterName, Rule] = {
    "exclude": filters.match_excluded,
    "explicit": filters.match_explicit,
    "explicit_unknown": filters.match_unknown,
    "only_unheard": filters.match_heard,
}
# Each of these outweighs all before it.
DEMOTIONS: dict[str, Rule] = {
    "cooldown": demotions.match_cooldown,
    "dislike": demotions.match_disliked,
}

FILTER_NAMES = tuple(FILTERS)
ADJUSTMENT_NAMES = (*RANK_RULE_NAMES, *DEMOTIONS)  # the rules that change a candidate's score
