"""Which published versions the registry keeps."""

import pytest

from daypart.ranking.weights import build_upstream_weights, load_shipped_weights
from daypart.schemas.errors import DaypartError
from daypart.schemas.settings import Settings
from daypart.stream.kafka.memory import MemoryBroker
from daypart.stream.kafka.protocols import Topic
from daypart.stream.serving.active_weights import ActiveWeights
from daypart.stream.weights import KEPT_VERSIONS, WeightsRegistry

VERSIONS = [f"v{number}" for number in range(KEPT_VERSIONS + 3)]


@pytest.fixture
def broker():
    return MemoryBroker()


@pytest.fixture
def registry(broker):
    return WeightsRegistry(broker)


async def list_stack(registry):
    return [entry.version for entry in await registry.read_stack()]


async def list_stored_versions(broker, registry):
    """Return the versions that can be pinned, and assert that compaction leaves exactly those."""
    versions = [entry.version for entry in await registry.read_entries()]
    chunks = filter(None, dict(broker.get_topic(Topic.WEIGHTS_DATA).messages).values())
    assert sorted(chunk.decode() for chunk in chunks) == sorted(versions)
    return versions


async def test_publishing_keeps_the_latest_versions_and_the_pinned_ones(broker, registry):
    for version in VERSIONS:
        await registry.publish_weights(version, version.encode(), pinned_versions={"v1"})
    expected = [*reversed(VERSIONS[-KEPT_VERSIONS:]), "v1"]
    assert await list_stack(registry) == await list_stored_versions(broker, registry) == expected


async def test_a_rollback_keeps_the_version_even_if_it_does_not_know_the_pins(broker, registry):
    for version in VERSIONS[:3]:
        await registry.publish_weights(version, version.encode())
    for expected_stack in ["v1", "v0"], ["v0"], []:
        await registry.roll_back_weights()
        assert await list_stack(registry) == expected_stack
        assert sorted(await list_stored_versions(broker, registry)) == VERSIONS[:3]
    with pytest.raises(DaypartError, match="were rolled back"):
        await registry.roll_back_weights("v2")
    await registry.publish_weights("v2", b"v2")
    assert await list_stack(registry) == ["v2"]
    assert sorted(await list_stored_versions(broker, registry)) == VERSIONS[:3]


async def test_rolled_back_versions_are_bounded_but_for_the_pinned_ones(broker, registry):
    for version in VERSIONS:
        await registry.publish_weights(version, version.encode(), pinned_versions={"v1"})
        await registry.roll_back_weights(pinned_versions={"v1"})
    expected = [*reversed(VERSIONS[-KEPT_VERSIONS:]), "v1"]
    assert await list_stored_versions(broker, registry) == expected


async def test_a_worker_loads_a_pinned_version_that_was_rolled_back(registry):
    weights = build_upstream_weights()
    await registry.publish_weights(weights.version, weights.to_bytes())
    await registry.roll_back_weights()
    active = ActiveWeights(registry, Settings(surfaces={"radio": {"weights": weights.version}}))
    await active.refresh_weights()
    assert active.current.version == load_shipped_weights().version
    assert weights.version in active.pinned
