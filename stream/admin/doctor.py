"""Checks of a deployment. Each reports what it found and, if that is a problem, the fix."""

from collections.abc import AsyncIterator
from typing import Literal, NamedTuple

from daypart.schemas.errors import DaypartError
from daypart.schemas.profile_format import FORMAT
from daypart.schemas.settings import Settings
from daypart.stream.admin.connect import open_generation
from daypart.stream.kafka.broker import KafkaBroker
from daypart.stream.kafka.decoding import list_topics
from daypart.stream.kafka.protocols import Topic, resolve_topic_name
from daypart.stream.kafka.topics import COMPACTED, MissingTopicError
from daypart.stream.recovery.losses import accept_losses, count_losses
from daypart.stream.recovery.monitor import RecoveryMonitor
from daypart.stream.recovery.watermarks import Watermarks
from daypart.stream.store.catalog import Catalog
from daypart.stream.store.checkpoints import Checkpoints
from daypart.stream.store.connection import Connection
from daypart.stream.store.layout import LayoutStore
from daypart.stream.store.store import Store, find_unsafe_policy
from daypart.stream.store.transaction import StaleCheckpointError
from daypart.stream.weights import WeightsRegistry


class CheckResult(NamedTuple):
    check: str
    result: Literal["ok", "warning", "failed"]
    detail: str


async def run_checks(settings: Settings) -> list[CheckResult]:
    """Check Redis, Kafka and, if both work, whether Redis holds what Kafka has delivered."""
    broker = KafkaBroker(settings)
    async with Connection(settings) as redis:
        results = await _collect_results(
            "redis", _check_redis(redis, settings), "Check DAYPART_REDIS"
        )
    results += await _collect_results(
        "kafka", _check_kafka(settings, broker), "Check DAYPART_KAFKA*"
    )
    if not any(
        check in {"redis", "format", "kafka", "topic"} and result == "failed"
        for check, result, _ in results
    ):
        async with Store.open_stored(settings) as store:
            results += await _collect_results("events", _check_contents(store, broker), "Try again")
    return results


async def connect_and_accept_losses(settings: Settings) -> None:
    """Stop reporting the events that the profiles have lost so far. No profile changes."""
    async with open_generation(settings) as generation:
        store, broker = generation.store, generation.broker
        try:
            for topic, _ in list_topics(settings, "events"):  # as a worker would, if none runs
                topic_id, starts, _ = await broker.describe_log(topic)
                checkpoints = Checkpoints(store, topic, topic_id, starts)
                await checkpoints.load()
                await checkpoints.record_losses(starts, starts)
            await accept_losses(store, broker, Watermarks(broker, settings))
        except StaleCheckpointError:
            raise DaypartError("the loss changed while it was being accepted; try again") from None


async def _collect_results(
    name: str, checks: AsyncIterator[CheckResult], fix: str
) -> list[CheckResult]:
    results = []
    try:
        async for result in checks:
            results.append(result)
    except DaypartError as error:
        results.append(CheckResult(name, "failed", f"{error}. {fix}."))
    return results


async def _check_redis(redis: Connection, settings: Settings) -> AsyncIterator[CheckResult]:
    nodes = await redis.execute_on_primaries("INFO")
    version = nodes[0].get("redis_version", "unknown")
    yield CheckResult("redis", "ok", f"{redis.address}, version {version}, primaries: {len(nodes)}")
    if policy := await find_unsafe_policy(redis):
        fix = "Set maxmemory-policy to noeviction or a volatile policy."
        yield CheckResult("eviction", "failed", f"Under {policy}, Redis may drop profiles. {fix}")
    if any(0 < 0.9 * node.get("maxmemory", 0) < node.get("used_memory", 0) for node in nodes):
        yield CheckResult(
            "memory", "warning", "Redis is over 90% full. Raise maxmemory, or add nodes."
        )
    layouts = LayoutStore(redis, settings)
    try:
        layout = await layouts.read_layout()
        if layout:
            layout.accept_settings(settings)
    except DaypartError as error:
        yield CheckResult("format", "failed", f"{error}.")
        return
    detail = f"version {layout.format}" if layout else "nothing is stored yet"
    is_old = layout and layout.format < FORMAT
    yield CheckResult(
        "format", "ok", detail + (", which the first worker migrates" if is_old else "")
    )
    if await layouts.read_lease():
        yield CheckResult("rebuild", "ok", "a rebuild is running")


async def _check_kafka(settings: Settings, broker: KafkaBroker) -> AsyncIterator[CheckResult]:
    for topic in (*Topic, *(source.topic for source in settings.sources)):
        name = resolve_topic_name(settings.prefix, topic)
        try:
            description = await broker.topics.describe_topic(name)
        except MissingTopicError as error:
            yield CheckResult("topic", "failed", f"{error}.")
            continue
        yield CheckResult("topic", "ok", f"{name}, partitions: {description.partitions}")
        is_compacted = isinstance(topic, Topic) and topic in COMPACTED
        if is_compacted and (await broker.topics.get_config(name))["cleanup.policy"] != "compact":
            fix = "Set its cleanup.policy to compact."
            yield CheckResult(
                "retention", "failed", f"Kafka will delete what {name} records. {fix}"
            )


async def _check_contents(store: Store, broker: KafkaBroker) -> AsyncIterator[CheckResult]:
    size, format_1_count = await Catalog(store).count_tracks()
    if format_1_count:
        fix = "Run `daypart catalog load FILE`, so that Kafka can restore them."
        yield CheckResult(
            "catalogue", "warning", f"{format_1_count:,} tracks are only in Redis. {fix}"
        )
    elif size or not store.columns:
        yield CheckResult("catalogue", "ok", f"{size:,} tracks")
    else:
        fix = "Run `daypart catalog load FILE`, unless the events carry features."
        yield CheckResult("catalogue", "warning", f"It is empty. {fix}")
    stack = await WeightsRegistry(broker).read_stack()
    yield CheckResult("weights", "ok", stack[0].version if stack else "shipped")
    if getattr(store.schema, "format", FORMAT) == FORMAT:
        async for result in _check_events(store, broker):
            yield result


async def _check_events(store: Store, broker: KafkaBroker) -> AsyncIterator[CheckResult]:
    monitor, lag, is_consumed = RecoveryMonitor(store, broker), 0, False
    await monitor.refresh_targets()
    await monitor.check_shards()
    for topic, _ in list_topics(store.settings, "events"):
        topic_id, starts, ends = await broker.describe_log(topic)
        commits = await broker.get_commits(topic, store.settings.get_group_name("profiles"))
        checkpoints = Checkpoints(store, topic, topic_id, ends)
        await checkpoints.load()
        for p, offset in checkpoints.get_min_offsets().items():
            lag += max(0, ends[p] - max(starts[p], offset))
        is_consumed |= any(c.offset for c in commits.values() if c.topic_id == topic_id)
    yield CheckResult("lag", "ok", f"{lag:,} events are waiting")
    if losses := await count_losses(store, broker, Watermarks(broker, store.settings)):
        causes = ", ".join(f"{count:,} {cause}" for cause, count in losses.most_common())
        detail = (
            f"Profiles lack up to {losses.total():,} events that Kafka no longer holds: {causes}. "
            "Restore a later backup, or run `daypart rebuild --events FILE` with an archive. "
            "To go on without them, run `daypart doctor --accept-loss`."
        )
        yield CheckResult("events", "failed", detail)
    elif monitor.recovering and is_consumed:
        detail = f"{len(monitor.recovering)} shards are behind Kafka. Running workers restore them."
        yield CheckResult("events", "warning", detail)
