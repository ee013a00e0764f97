"""Publishing, rolling back and listing the workers' weights."""

import asyncio

from daypart.ranking.resolution import RequestResolver
from daypart.ranking.weights import Weights, load_shipped_weights
from daypart.schemas.errors import DaypartError
from daypart.schemas.settings import Settings
from daypart.stream.kafka.broker import KafkaBroker
from daypart.stream.weights import WeightsEntry, WeightsRegistry


async def list_weights(settings: Settings) -> list[WeightsEntry]:
    """Return the published versions, the one in use first."""
    return await (await _open_registry(settings)).read_stack()


async def load_live_weights(settings: Settings) -> Weights:
    """Return the weights that workers use."""
    registry = await _open_registry(settings)
    if not (stack := await registry.read_stack()):
        return load_shipped_weights()
    return await asyncio.to_thread(Weights.from_bytes, await registry.download_weights(stack[0]))


async def publish_weights(
    settings: Settings, weights: Weights, replaced_version: str | None = None
) -> list[WeightsEntry]:
    """Publish `weights`, unless `replaced_version` is given and no longer in use. List versions."""
    registry = await _open_registry(settings)
    stack = await registry.read_stack()
    live_version = stack[0].version if stack else load_shipped_weights().version
    if replaced_version not in {None, live_version}:
        raise DaypartError(
            f"nothing was published, because the weights in use changed from {replaced_version} "
            f"to {live_version} during the fit"
        )
    details = {"validation_ndcg": weights.validation_ndcg, "fitted_until": weights.fitted_until}
    pinned_versions = RequestResolver(settings).pinned_versions
    await registry.publish_weights(weights.version, weights.to_bytes(), details, pinned_versions)
    return await registry.read_stack()


async def roll_back_weights(settings: Settings, version: str | None) -> list[WeightsEntry]:
    """Go back to `version`, which may be the shipped one, or to the previous one. List versions."""
    registry = await _open_registry(settings)
    pinned_versions = RequestResolver(settings).pinned_versions
    if version == load_shipped_weights().version:
        await registry.write_stack([], pinned_versions)
    else:
        await registry.roll_back_weights(version, pinned_versions)
    return await registry.read_stack()


async def _open_registry(settings: Settings) -> WeightsRegistry:
    broker = KafkaBroker(settings)
    await broker.create_topics()
    return WeightsRegistry(broker)
