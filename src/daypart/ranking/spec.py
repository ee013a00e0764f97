"""The structure of a profile, as determined by the settings."""

from functools import cached_property

from pydantic import TypeAdapter

from daypart.ranking.context import ContextResolver
from daypart.ranking.features import FeatureSet
from daypart.ranking.resolution import RequestResolver
from daypart.schemas.messages import Recommendation
from daypart.schemas.settings import RankingSettings
from daypart.schemas.surfaces import build_request_adapter


class ProfileSpec:
    """The settings, with their feature set, and their context and request resolvers."""

    def __init__(self, settings: RankingSettings) -> None:
        self.settings = settings
        self.requests = RequestResolver(settings)
        self.features = FeatureSet(settings)
        self.contexts = ContextResolver(settings)
        # The clock's conditions always have a row, so that no other value can displace them.
        self.max_rows = len(self.contexts.clock_codes) + settings.context_values * len(
            settings.contexts
        )

    @cached_property
    def request_adapter(self) -> TypeAdapter[Recommendation]:
        """The validator of requests, which rejects a surface that is not configured."""
        return build_request_adapter(frozenset(self.settings.surfaces))
