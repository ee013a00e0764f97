"""Resolve which scorer, weights and rules rank a request."""

from collections.abc import Container
from typing import NamedTuple

from daypart.ranking.assignment import assign_arm, is_held_out
from daypart.ranking.rules.rule_set import NO_RULES, RuleSet
from daypart.schemas.experiments import Arm
from daypart.schemas.messages import Recommendation, ScorerName
from daypart.schemas.settings import RankingSettings
from daypart.schemas.surfaces import Surface


class ResolvedRequest(NamedTuple):
    """What ranks one list."""

    scorer: ScorerName
    pinned_version: str | None  # None means the live weights
    rules: RuleSet
    arm: str | None
    holdout: bool


class RequestResolver:
    """Applies the holdout, the surfaces and the experiment of `settings` to requests."""

    def __init__(self, settings: RankingSettings) -> None:
        self._settings = settings
        self._surfaces: dict[str | None, Surface] = {None: Surface()}
        self._surfaces.update(settings.surfaces.items())
        self._rules = {
            name: RuleSet.from_surface(surface, settings.repeat_share)
            for name, surface in self._surfaces.items()
        }
        arms = settings.experiment.arms.values() if settings.experiment else ()
        tables: list[Surface | Arm] = [*settings.surfaces.values(), *arms]
        self.pinned_versions = {table.weights for table in tables if table.weights}

    def get_rules(self, surface_name: str | None, scorer: ScorerName) -> RuleSet:
        """Return a named surface's rules. With no surface, only `blend` has rules."""
        return self._rules[surface_name] if surface_name or scorer == "blend" else NO_RULES

    def resolve_request(
        self, message: Recommendation, loaded_versions: Container[str], degraded: bool
    ) -> ResolvedRequest:
        """Resolve `message`, whose surface must be configured.

        The first of these chooses the scorer: degradation or the holdout, the message, its surface,
        the user's arm, and the settings. Live weights replace a version that is not among
        `loaded_versions`. `arm` is set only if the arm's own scorer and weights rank the list.
        """
        settings, surface_name = self._settings, message.get("surface")
        holdout = is_held_out(message["user_id"], settings.holdout)
        scorer = "upstream" if holdout or degraded else _get_requested_scorer(message)
        table: Surface | Arm = self._surfaces[surface_name]
        arm = None
        if settings.experiment and not (scorer or table.scorer or table.weights):
            arm = assign_arm(message["user_id"], settings.experiment)
            table = settings.experiment.arms[arm] if arm else table
        scorer = scorer or table.scorer or ("blend" if table.weights else settings.scorer)
        version = table.weights if scorer == "blend" else None
        if version and version not in loaded_versions:
            version = arm = None
        return ResolvedRequest(scorer, version, self.get_rules(surface_name, scorer), arm, holdout)


def _get_requested_scorer(message: Recommendation) -> ScorerName | None:
    has_centroid_options = message.get("lambda") is not None or message.get("opposite") is not None
    return message.get("scorer") or ("personal" if has_centroid_options else None)
