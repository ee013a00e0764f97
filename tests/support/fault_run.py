"""The fault run: two workers process disordered events and requests while faults are injected.

The seed fixes the messages and the order of the faults, but not their timing.
"""

import random
import time
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import numpy as np
import pandas as pd
from deployment import Deployment
from fault_types import FAULT_TYPES, Faults
from lossy_proxy import LossyProxy
from oracle import check_all_profiles
from response_probe import probe_responses
from services import Kafka, Redis, RedisCluster
from traffic import DAY_MS, TRACKS, build_requests, generate_events, to_keyed_messages

from daypart.batch.training import save_weights
from daypart.ranking.weights import build_upstream_weights

_SESSION_SECONDS = 2
_SLICES = 10  # of a round, so that messages arrive before, during and after its fault
_REQUESTS_PER_SLICE = 10
_REDIS_CONFIG = {"appendonly": "yes", "maxmemory-policy": "volatile-lru"}


def generate_disordered_traffic(count, history, seed):
    """Return distinct events, and messages with duplicates, delays, wrong dates and no keys.

    Six users have half of the events, so most of their duplicates are older than their histories.
    """
    rng = np.random.default_rng(seed)
    busy = count // 4
    light = generate_events(count - 2 * busy, users=4 * count // history, name="light", seed=seed)
    keyed_events = generate_events(busy, users=4, name="keyed", seed=seed)
    unkeyed_events = generate_events(busy, users=2, name="unkeyed", seed=seed)
    events = pd.concat([light, keyed_events, unkeyed_events]).sort_values(
        "timestamp", ignore_index=True
    )
    kinds = events["user_id"].str[0].to_numpy()
    events.loc[rng.random(count) < 0.3, "event_id"] = ""
    events.loc[rng.random(count) < 0.05, "timestamp"] -= 400 * DAY_MS
    events.loc[rng.random(count) < 0.001, "timestamp"] += 60 * 365 * DAY_MS

    repeated = np.flatnonzero(rng.random(count) < 0.05)
    delays = rng.random(len(repeated)) * count / 4
    rows = np.concatenate([np.arange(count), repeated])
    rows = rows[np.argsort(np.concatenate([np.arange(count), repeated + delays]))]
    unkeyed = (kinds[rows] == "u") | (kinds[rows] == "l") & (rng.random(len(rows)) < 0.3)
    messages = to_keyed_messages(events)
    return events, [
        (None, messages[row][1]) if is_unkeyed else messages[row]
        for row, is_unkeyed in zip(rows.tolist(), unkeyed.tolist(), strict=True)
    ]


@contextmanager
def _start_deployment(rng, cluster, settings):
    with ExitStack() as stack:
        kafka = stack.enter_context(Kafka())
        if cluster:
            config = _REDIS_CONFIG | {"cluster-replica-no-failover": "yes"}
            entry = stack.enter_context(RedisCluster(config))
            servers = kafka, None, entry.add_replica(entry.nodes[-1]), *reversed(entry.nodes)
        else:
            replica, primary = (stack.enter_context(Redis(_REDIS_CONFIG)) for _ in range(2))
            entry = stack.enter_context(LossyProxy(primary))
            servers = kafka, entry, replica, primary
        settings |= {"redis": entry.url, "kafka_session_seconds": _SESSION_SECONDS}
        deployment = stack.enter_context(Deployment(kafka.environment, **settings))
        deployment.load_catalog(TRACKS)
        save_weights(build_upstream_weights(), deployment.directory / "weights")
        deployment.run_json("weights", "publish", deployment.directory / "weights", "--force")
        yield deployment, Faults(servers, deployment, rng)


def _plan_faults(rng, rounds, cluster):
    kinds = [kind for kind in FAULT_TYPES if not (cluster and kind is Faults.drop_redis_replies)]
    plan = rng.sample(kinds * rounds, len(kinds) * rounds)
    # Last, because nothing could restore a deleted topic's events after a FLUSHALL.
    return sorted(plan, key=lambda kind: kind is Faults.recreate_events_topic)


def run_faults(count, rounds, seed, history=1024, shards=64, *, cluster=False, log=print):
    """Send `count` events through `rounds` faults of each kind. Any wrong result is an error."""
    rng = random.Random(seed)
    events, messages = generate_disordered_traffic(count, history, seed)
    plan = _plan_faults(rng, rounds, cluster)
    bounds = np.linspace(0, len(messages), len(plan) * _SLICES + 1).astype(int)
    known = generate_events(200, users=1, name="known")
    erased = generate_events(30 * len(plan), users=len(plan), name="erased")
    erased.loc[::3, "timestamp"] += 60 * 365 * DAY_MS  # a device whose clock is fast
    erased_messages, request_ids, invalid_values = to_keyed_messages(erased), set(), set()

    def send_slice(part):
        lists = build_requests(f"r{part}-", _REQUESTS_PER_SLICE, "keyed0")
        request_ids.update(message["request_id"] for _, message in lists)
        invalid_values.add(invalid := b"not JSON %d" % part)
        deployment.produce("recommendations", lists)
        repeats = erased_messages[part % _SLICES :: _SLICES]
        new_messages = messages[bounds[part] : bounds[part + 1]]
        deployment.produce("events", [(None, invalid), *repeats, *new_messages])

    settings = {"history": history, "shards": shards}
    with _start_deployment(rng, cluster, settings) as (deployment, faults):
        deployment.produce("events", [*to_keyed_messages(known), *erased_messages])
        faults.wait_until_stable()
        with ThreadPoolExecutor(1) as sender, probe_responses(faults, "known0") as probe_counts:
            for number, fault in enumerate(plan):
                start_time = time.monotonic()
                parts = range(number * _SLICES, (number + 1) * _SLICES)
                before = rng.randrange(2, _SLICES - 2)
                for part in parts[:before]:
                    send_slice(part)
                with fault(faults):
                    futures = [sender.submit(send_slice, part) for part in parts[before:]]
                for future in futures:
                    future.result()
                faults.wait_until_stable()
                name = fault.__name__.replace("_", " ")
                log(f"{number + 1:3} {name:32} {time.monotonic() - start_time:5.1f} s")

        kept = erased[~erased["user_id"].isin(faults.erased_users)]
        error = check_all_profiles(deployment, pd.concat([events, known, kept]), TRACKS)
        assert not any(deployment.read_profiles(faults.erased_users).values())
        assert deployment.read_responses(faults.group).keys() == request_ids
        letters = deployment.read_json("dead-letters")
        assert {b64decode(letter["value_base64"]) for letter in letters} == invalid_values
        _check_catalog_and_weights(deployment, faults)
    log(
        f"{len(plan)} faults of {len(set(plan))} kinds; {len(messages):,} messages held "
        f"{count:,} events of {events['user_id'].nunique():,} users.\n"
        f"Every count is exact, personal and global. The largest centroid error is {error:.1e}.\n"
        f"All {len(request_ids):,} requests got a response, and all {len(invalid_values):,} "
        "invalid messages became dead letters. The catalogue and the weights are intact.\n"
        f"{probe_counts['degraded']:,} HTTP responses were degraded. None of the other "
        f"{probe_counts['normal']:,} lacked its profile, or had that of one of "
        f"{len(faults.erased_users)} erased users."
    )


def _check_catalog_and_weights(deployment, faults):
    version = build_upstream_weights().version
    results = deployment.run_json("doctor", group=faults.group)
    assert [result for result in results if result["result"] != "ok"] == []
    details = {result["check"]: result["detail"] for result in results}
    assert (details["catalogue"], details["weights"]) == (f"{len(TRACKS)} tracks", version)
    for worker in faults.workers:
        assert worker.rerank(build_requests("last", 1)[0][1])["weights_version"] == version
        assert worker.get_metric("lost_offsets") == 0
