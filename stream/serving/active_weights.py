"""The weights that a worker ranks with."""

import asyncio
import logging

from daypart.ranking.spec import ProfileSpec
from daypart.ranking.weights import Weights, load_shipped_weights
from daypart.schemas.errors import DaypartError
from daypart.schemas.settings import Settings
from daypart.stream.serving.warmup import warm_up
from daypart.stream.weights import WeightsEntry, WeightsRegistry

log = logging.getLogger(__name__)


class ActiveWeights:
    """`current` is the top of the published stack. `pinned` has what surfaces and arms name."""

    def __init__(self, registry: WeightsRegistry, settings: Settings) -> None:
        self._registry, self._spec = registry, ProfileSpec(settings)
        self._pinned_versions = self._spec.requests.pinned_versions
        self._shipped = self.current = load_shipped_weights()
        self.pinned = {self._shipped.version: self._shipped}
        self._loaded: dict[str, Weights | None] = {}  # None for invalid weights

    async def refresh_weights(self) -> None:
        """Load what has been published since the last call, and switch to it."""
        entries = await self._registry.read_entries()
        stack = [entry for entry in entries if not entry.is_rolled_back]
        needed = {
            e.version: e for e in entries if e in stack[:1] or e.version in self._pinned_versions
        }
        self._loaded = {
            version: self._loaded[version]
            if version in self._loaded
            else await self._load_weights(entry)
            for version, entry in needed.items()
        }
        current = (self._loaded[stack[0].version] or self.current) if stack else self._shipped
        if current is not self.current:
            log.info("ranking with weights %s", current.version)
        self.current = current
        self.pinned = {
            weights.version: weights
            for weights in (self._shipped, *self._loaded.values())
            if weights
        }

    async def _load_weights(self, entry: WeightsEntry) -> Weights | None:
        blob = await self._registry.download_weights(entry)
        try:
            weights = await asyncio.to_thread(Weights.from_bytes, blob)
        except DaypartError as error:
            log.error("the published weights %s are invalid: %s", entry.version, error)
            return None
        # Statistics and an attached model use kernels that the shipped weights do not.
        await asyncio.to_thread(warm_up, self._spec, weights)
        return weights
