"""Counting the events that Redis lacks and Kafka can't supply again. Counts are upper bounds."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress

from daypart.stream.kafka.decoding import list_topics
from daypart.stream.kafka.protocols import Broker
from daypart.stream.kafka.topics import MissingTopicError
from daypart.stream.recovery.watermarks import Watermarks, parse_holdings
from daypart.stream.store.checkpoints import (
    HELD_PREFIX,
    LOST_PREFIX,
    Checkpoints,
    get_checkpoint_field,
    get_log_origin,
)
from daypart.stream.store.store import Store
from daypart.stream.store.transaction import Transaction, execute_transactions

type States = Sequence[Mapping[str, str]]  # of each shard
_INHERITED_FIELD = LOST_PREFIX + "inherited"
_EXPIRED = "past a topic's retention"
_CAUSES = {
    "log": "from a deleted topic",
    "truncated": "from a partition that lost its end",
    "start": _EXPIRED,
    "archive": "from an archive",
    "migration": "from before the upgrade",
}


def count_recorded_losses(states: States) -> Counter[str]:
    """Return, by field of `states`, the events that a shard is known to have missed."""
    counts = Counter[str]()
    for state in states:
        counts |= Counter({key: int(n) for key, n in state.items() if key.startswith(LOST_PREFIX)})
    return counts


async def count_shortfalls(
    broker: Broker, watermarks: Mapping[str, int], states: States
) -> Counter[str]:
    """Return, by origin, how far a shard is below the `watermarks` that no topic can replay.

    `watermarks` must have been read before `states`.
    """
    shortfalls = Counter[str]()
    for holdings in map(parse_holdings, states):
        for origin, value in watermarks.items():
            # A truncation moves the offset back, but loses nothing that Redis holds.
            held = max(holdings[origin], holdings[origin.replace("log:", "truncated:", 1)])
            if value - held > shortfalls[origin]:
                shortfalls[origin] = value - held
    for topic in {origin.split(":")[1] for origin in shortfalls if origin.startswith("log:")}:
        with suppress(MissingTopicError):
            topic_id, _, ends = await broker.describe_log(topic)
            for partition in ends:
                del shortfalls[get_log_origin(f"offset:{topic}:{partition}", topic_id)]
    return shortfalls


async def count_losses(store: Store, broker: Broker, watermarks: Watermarks) -> Counter[str]:
    """Return the events that `store` has lost, by a description of the cause. Needs no worker."""
    await watermarks.read_topic()
    values, states, losses = watermarks.values, await store.read_states(), Counter[str]()
    watermarks.observe_states(states)
    for field, count in count_recorded_losses(states).items():
        losses["from before the last rebuild" if field == _INHERITED_FIELD else _EXPIRED] += count
    for origin, count in (await count_shortfalls(broker, values, states)).items():
        losses[_CAUSES.get(origin.partition(":")[0], origin)] += count
    losses[_EXPIRED] += await _count_expired_offsets(store, broker, values)
    return +losses


async def accept_losses(
    store: Store, broker: Broker, watermarks: Watermarks, inherited_count: int = 0
) -> None:
    """Make `store` count as complete, but for `inherited_count` events of a previous generation.

    Raise `StaleCheckpointError` if another process has changed the same counts.
    """
    await watermarks.read_topic()
    values, states, transactions = watermarks.values, await store.read_states(), []
    origins = await count_shortfalls(broker, values, states)
    for shard, state in enumerate(states):
        transactions.append(transaction := Transaction(store, shard, ignores_memory_limit=True))
        holdings = parse_holdings(state)
        for origin in origins:
            if (shortfall := values[origin] - holdings[origin]) > 0:
                field = HELD_PREFIX + origin
                transaction.expected[field] = state.get(field, "")
                transaction.state[field] = str(int(state.get(field, 0)) + shortfall)
        transaction.state |= dict.fromkeys(count_recorded_losses([state]), "0")
        transaction.state |= {_INHERITED_FIELD: str(inherited_count)} if inherited_count else {}
    await execute_transactions(transactions)


async def _count_expired_offsets(
    store: Store, broker: Broker, watermarks: Mapping[str, int]
) -> int:
    """Count the offsets that a reader will find deleted when it seeks to the checkpoints."""
    count = 0
    for topic, _ in list_topics(store.settings, "events"):
        topic_id, starts, _ = await broker.describe_log(topic)
        commits = await broker.get_commits(topic, store.settings.get_group_name("profiles"))
        checkpoints = Checkpoints(store, topic, topic_id, starts)
        await checkpoints.load()
        for p, offset in checkpoints.get_min_offsets().items():
            if offset < 0:  # only what some earlier Redis has read is a loss
                origin = get_log_origin(get_checkpoint_field(store, topic, p), topic_id, "start")
                is_committed = p in commits and commits[p].topic_id == topic_id
                offset = -watermarks.get(origin, 0 if is_committed else -starts[p])
            count += max(0, starts[p] - offset)
    return count
