"""Prequential iteration over a log: label each request before applying later events."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from daypart.batch.evaluation.metrics import compute_hits, compute_ndcg
from daypart.batch.evaluation.replay import relevance
from daypart.batch.evaluation.replay.first_stage import TimedRequest
from daypart.batch.evaluation.replay.log import ReplayLog
from daypart.batch.evaluation.replay.relevance import NO_TRACK, LookaheadBuffer
from daypart.batch.evaluation.replay.seen_pairs import SeenPairSet, hash_pairs
from daypart.batch.progress import show_progress
from daypart.ranking.arrays import Bools, Floats, Ints
from daypart.ranking.candidates import CandidateBatch, build_candidate_batch
from daypart.ranking.catalog import TrackData
from daypart.ranking.keys import hash_ids
from daypart.ranking.profiles.events import EventColumns
from daypart.ranking.profiles.memory import MemoryProfiles
from daypart.schemas.profile_format import SKIP

BATCH_LISTS = 256
BATCH_FLOATS = 1 << 21  # in the candidates' features and the copies of the global sums


@dataclass(frozen=True, slots=True)
class ReplayBatch:
    """Requests in time order, as `rerank` takes them, with their relevance labels."""

    lists: CandidateBatch
    tracks: TrackData  # of `lists.lookup_tracks`
    users: Ints  # [lists] keys
    relevant: Bools  # [candidates]
    heard: Bools  # [candidates]: whether the user has played or skipped the track; exact
    relevant_counts: Ints  # [lists]: relevant tracks, candidates or not
    relevant_heard_counts: Ints  # [lists]: those of them with an earlier event

    def compute_ndcg(self, scores: Floats, k: int, mask: Bools | bool = True) -> Floats:
        """Compute each list's NDCG@k under `[candidates]` scores, counting hits within `mask`."""
        hits = compute_hits(scores, self.relevant & mask, self.lists.bounds, k)
        return compute_ndcg(hits, self.relevant_counts, k)


def iterate_batches(log: ReplayLog) -> Iterator[ReplayBatch]:
    """Yield the requests of `log`, each with only the events at or before its timestamp."""
    memory = MemoryProfiles(log.spec)
    memory.catalog = log.catalog
    resolver = log.spec.requests
    surface_rules = {
        name: resolver.get_rules(name, "blend") for name in (None, *log.spec.settings.surfaces)
    }
    ms_per_second = 0 if log.relevance.count_recent else 1000
    lookahead = LookaheadBuffer(
        log.events.iter_frames(relevance.COLUMNS),
        log.relevance,
        ms_per_second * max(rules.cooldown_seconds for rules in surface_rules.values()),
    )
    seen = SeenPairSet()
    for events, requests in _merge_by_time(log, memory):
        times = np.array([time for time, _ in requests], np.int64)
        messages = [message for _, message in requests]
        user_ids = [message["user_id"] for message in messages]
        offsets = events.times.searchsorted(times, "right")
        state = memory.apply_with_snapshots(events, user_ids, offsets)
        accepted = np.flatnonzero(state.accepted & (events.records["type"] <= SKIP))
        seen.add_pairs(hash_pairs(hash_ids(events.users[accepted]), events.tracks[accepted]))
        if not requests:
            continue

        if log.surface:
            for message in messages:
                message["surface"] = log.surface
        lists = build_candidate_batch(
            log.spec, messages, state.profiles, state.global_sums, log.now
        )
        users, offsets = hash_ids(user_ids), accepted.searchsorted(offsets)
        rule_sets = [surface_rules[message.get("surface")] for message in messages]
        cooldowns = np.array([rules.cooldown_seconds for rules in rule_sets], np.float64)
        labels = lookahead.find_relevant_tracks(users, times, ms_per_second * cooldowns)
        label_pairs = hash_pairs(users[:, None], labels).ravel()
        labels_heard = seen.contains_pairs(label_pairs, offsets.repeat(labels.shape[1]))
        labels_heard = labels_heard.reshape(labels.shape)
        # A surface of unheard tracks is not expected to predict repeats.
        is_dropped = labels_heard & np.array([[rules.only_unheard] for rules in rule_sets])
        labels[is_dropped], labels_heard[is_dropped] = NO_TRACK, False
        list_indices = np.arange(len(users)).repeat(np.diff(lists.bounds))
        relevant = np.zeros(len(list_indices), np.bool_)
        for column in labels.T:
            relevant |= column[list_indices] == lists.tracks
        yield ReplayBatch(
            lists,
            log.get_tracks(lists),
            users,
            relevant,
            seen.contains_pairs(
                hash_pairs(users[list_indices], lists.tracks), offsets[list_indices]
            ),
            (labels != NO_TRACK).sum(axis=1),
            labels_heard.sum(axis=1),
        )


def _merge_by_time(
    log: ReplayLog, memory: MemoryProfiles
) -> Iterator[tuple[EventColumns, list[TimedRequest]]]:
    """Yield consecutive runs of events, each with the requests that need no later event."""
    requests = iter(log.requests)
    pending = next(requests, None)
    width = log.spec.features.width + 8
    chunks = (EventColumns.from_frame(log.spec, frame) for frame in log.events.iter_frames())
    remaining = len(log.events)
    with show_progress(description="replaying", total=remaining, unit=" events") as bar:
        for events in chunks if remaining else [EventColumns.from_messages(log.spec, [])]:
            remaining -= len(events)
            # The next chunk may start with this chunk's last timestamp.
            end = events.times[-1] if remaining else np.inf
            batch: list[TimedRequest] = []
            float_count = 0
            while pending and pending[0] < end:
                batch.append(pending)
                float_count += len(pending[1]["candidates"]) * width + memory.global_sums.size
                if len(batch) == BATCH_LISTS or float_count >= BATCH_FLOATS:
                    offset = int(events.times.searchsorted(pending[0], "right"))
                    yield events[:offset], batch
                    bar.update(offset)
                    events, batch, float_count = events[offset:], [], 0
                pending = next(requests, None)
            yield events, batch
            bar.update(len(events))
