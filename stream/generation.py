"""Everything in a process that depends on one generation of profiles."""

from math import inf

from xxhash import xxh3_64_intdigest

from daypart.ranking.profiles.profile import RetentionPolicy
from daypart.ranking.profiles.update import Compaction
from daypart.ranking.spec import ProfileSpec
from daypart.schemas.epoch import DAY_MS
from daypart.schemas.profile_format import StoredProfile
from daypart.stream.errors import OutageError, ServiceError
from daypart.stream.kafka.decoding import list_topics
from daypart.stream.kafka.protocols import Broker
from daypart.stream.recovery.follower import Follower
from daypart.stream.recovery.monitor import RecoveryMonitor
from daypart.stream.store.catalog import Catalog
from daypart.stream.store.global_centroids import GlobalCentroids
from daypart.stream.store.store import Store


class Generation:
    def __init__(self, store: Store, broker: Broker) -> None:
        self.store, self.broker = store, broker
        self.spec = ProfileSpec(store.settings)
        self.catalog = Catalog(store)
        self.global_centroids = GlobalCentroids(store, self.spec.contexts.clock_codes.tolist())
        self.follower = Follower(store, broker, self.catalog)
        self.monitor = RecoveryMonitor(store, broker)
        self.policy = RetentionPolicy(store.settings.history, identity_ms=inf)

    async def catch_up(self) -> None:
        """Apply the erasures and the catalogue, and find the shards that lack events."""
        await self.monitor.check_shards()
        await self.monitor.refresh_targets()
        await self.follower.sync_topics()
        await self.monitor.check_shards()

    async def refresh_policy(self) -> None:
        """Keep identities for as long as any events topic keeps its messages."""
        retentions = [self.store.settings.retention_days * DAY_MS]
        for topic, _ in list_topics(self.store.settings, "events"):
            try:
                retentions.append(await self.broker.get_retention_ms(topic))
            except OutageError:
                raise
            except ServiceError:  # another team's topic may hide its configuration
                continue
        self.policy = self.policy._replace(identity_ms=max(retentions))

    async def compact_profiles(
        self, compaction: Compaction, catalog_version: bytes, now_ms: int, *, recheck: bool = False
    ) -> dict[int, StoredProfile]:
        """Finish `compaction`. `recheck` looks up incomplete tracks even if nothing has changed."""
        number = xxh3_64_intdigest(catalog_version) >> 1
        keys = compaction.list_incomplete_tracks(None if recheck else number)
        tracks = await self.catalog.get_tracks(keys, catalog_version, strict=True)
        return compaction.compact_profiles(tracks, number, self.policy, now_ms)
