"""The memory of a worker, and of Redis for each user and track."""

import time
from collections.abc import Iterator
from statistics import mean

import numpy as np
import pandas as pd

from benchmarks.consumers import run_contender
from benchmarks.real_workload import RealWorkload
from benchmarks.results import DAYPART, RELEASE, Measurements, RunOptions, Table
from benchmarks.testbed import Testbed, open_testbed, open_testbeds
from benchmarks.workload import TASTE_COUNT, TRACK_COUNT, Workload, format_user_id
from daypart.ranking.catalog import TrackData
from daypart.ranking.profiles.identities import build_filter
from daypart.ranking.profiles.profile import RetentionPolicy, compact_profile
from daypart.schemas.epoch import DAY_MS
from daypart.schemas.profile_format import StoredProfile
from daypart.schemas.settings import Settings
from daypart.stream.store.keys import PART_SUFFIXES
from scripts.services import Kafka

RETENTION_DAYS = Settings.model_fields["retention_days"].default


def measure_memory(kafka: Kafka, options: RunOptions) -> Iterator[Table]:
    """Measure Redis's memory for each user and track, beside the release."""
    table = Table("Redis's mean MEMORY USAGE, in bytes")
    for embedding in (0, 128):
        workload = Workload(users=TASTE_COUNT, full=True, embedding=embedding)
        with open_testbeds(kafka, workload, options, RELEASE) as testbeds:
            for name, testbed in testbeds.items():
                sizes = {
                    "a user": _measure_user(testbed, list(map(format_user_id, range(TASTE_COUNT)))),
                    "a track": _sum_memory(testbed, testbed.redis.keys("*:tracks*")) / TRACK_COUNT,
                }
                table.add_row({"Input": str(workload), "Contender": name}, [sizes])
    if options.events_directory:
        _add_real_rows(table, kafka, options)
    yield table


def _add_real_rows(table: Table, kafka: Kafka, options: RunOptions) -> None:
    workload = RealWorkload(directory=options.events_directory)
    events = workload.events[: options.scale_size(len(workload.events))]
    times = pd.to_datetime(events["timestamp"])
    ages = times.groupby(events["user_id"]).transform("max") - times
    recent_counts = (ages < pd.Timedelta(days=RETENTION_DAYS)).groupby(events["user_id"]).sum()
    user_ids = recent_counts.index.tolist()

    def add_row(state: str, name: str) -> None:
        sizes = {"a user": _measure_user(testbeds[name], user_ids)}
        table.add_row({"Input": f"{len(user_ids)} real users, {state}", "Contender": name}, [sizes])

    with open_testbeds(kafka, workload, options, RELEASE) as testbeds:
        for name, testbed in testbeds.items():
            testbed.ingest_events(workload.generate_events(len(events)))
            add_row("just after loading", name)
        testbed = testbeds[DAYPART]
        profiles = {
            keys[0]: StoredProfile(*(testbed.redis.get(keys[0] + s) or b"" for s in PART_SUFFIXES))
            for keys in testbed.list_user_keys(user_ids)
        }
        for (key, profile), count in zip(profiles.items(), recent_counts, strict=True):
            packed = np.frombuffer(profile.identities, np.int64)[-count:]
            recent = StoredProfile(*profile[:2], build_filter(packed), packed.tobytes())
            _write_profile(testbed, key, recent)
        add_row(f"with the identities of their last {RETENTION_DAYS} days", DAYPART)
        for key, profile in profiles.items():
            _write_profile(testbed, key, _expire_identities(profile, workload))
        add_row("after the identities have expired", DAYPART)


def _expire_identities(profile: StoredProfile, workload: Workload) -> StoredProfile:
    """Compact `profile` as maintenance would, with the clock moved past the retention."""
    policy = RetentionPolicy(workload.settings.history, RETENTION_DAYS * DAY_MS)
    no_tracks = TrackData.create_unknown(0, len(workload.settings.feature_columns))
    now_ms = time.time_ns() // 1_000_000
    for day_count in (0, RETENTION_DAYS + 2):  # the tail's retention starts at its compaction
        profile, _ = compact_profile(profile, no_tracks, policy, now_ms + day_count * DAY_MS)
    return profile


def _write_profile(testbed: Testbed, key: bytes, profile: StoredProfile) -> None:
    for suffix, part in zip(PART_SUFFIXES, profile, strict=True):
        testbed.redis.set(key + suffix, part) if part else testbed.redis.delete(key + suffix)


def _sum_memory(testbed: Testbed, keys: list[bytes]) -> int:
    return sum(testbed.redis.memory_usage(key, samples=0) for key in keys)


def _measure_user(testbed: Testbed, user_ids: list[str]) -> float:
    """Return the mean bytes of a user's keys, and of their share of the shards' user indexes."""
    index_bytes = _sum_memory(testbed, testbed.redis.keys("*:users"))
    sizes = [_sum_memory(testbed, keys) for keys in testbed.list_user_keys(user_ids)]
    return mean(sizes) + index_bytes / len(user_ids)


def measure_worker_memory(kafka: Kafka, options: RunOptions) -> Iterator[Table]:
    """Measure a worker's memory over a long backlog."""
    count = options.scale_size(5_000_000)
    table = Table(f"A worker's resident memory while it drains {count:,} events (one run)")
    with open_testbed(kafka, Workload(users=100_000)) as testbed:
        testbed.produce_messages("events", testbed.workload.generate_events(count))
        table.add_row({"Input": str(testbed.workload)}, [_sample_memory(testbed, count, options)])
    yield table


def _sample_memory(testbed: Testbed, event_count: int, options: RunOptions) -> Measurements:
    samples = []

    def is_drained() -> bool:
        committed = testbed.count_committed(group, "events")
        samples.append((committed, worker.usage.memory_info().rss / 1e6))
        return committed == event_count

    with run_contender(testbed, "events", DAYPART, options) as (worker, group):
        worker.wait_until(is_drained, interval_seconds=0.1)
    committed_counts, sizes = np.array(samples).T
    measurements = {
        f"MB at {fraction:.0%}": sizes[np.searchsorted(committed_counts, fraction * event_count)]
        for fraction in (0.1, 0.25, 0.5, 0.75, 0.95)
    }
    return measurements | {"peak MB": sizes.max()}
