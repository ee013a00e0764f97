"""Re-ranking requests from the live profiles, or in degraded mode when those can't be read."""

import asyncio
import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import numpy as np

from daypart.ranking.candidates import CandidateBatch, build_candidate_batch, extract_candidates
from daypart.ranking.catalog import TrackData
from daypart.ranking.rerank import EncodedResponse, Reranking
from daypart.schemas.epoch import get_now_ms
from daypart.schemas.messages import Recommendation
from daypart.schemas.profile_format import EMPTY_HEAD, EMPTY_PROFILE, StoredProfile
from daypart.stream.errors import ServiceError
from daypart.stream.generation import Generation
from daypart.stream.observability.metrics import Metrics
from daypart.stream.serving.active_weights import ActiveWeights
from daypart.stream.serving.queue import RequestQueue
from daypart.stream.serving.served_log import ServedLog
from daypart.stream.store.keys import BODY, hash_user_id

log = logging.getLogger(__name__)
_NO_SUMS = np.empty((0, 1))
# Scoring is half of the work and releases the GIL, so it overlaps the next chunks' I/O and parsing.
RANKING_THREADS = 2
_MIN_THREADED_CANDIDATES = 800  # for fewer, the switch of threads costs more than it gains


class Reranker:
    def __init__(
        self,
        generation: Generation,
        weights: ActiveWeights,
        metrics: Metrics,
        served_log: ServedLog,
    ) -> None:
        self._served_log, self._executor = served_log, ThreadPoolExecutor(RANKING_THREADS, "rank")
        self.generation, self.weights, self._metrics = generation, weights, metrics
        self._timeout_seconds = generation.store.settings.redis_timeout_ms / 1000
        self._chunk_count = 0  # in progress; a lone one has nothing to overlap
        self.submit_request = RequestQueue(self.rerank_requests).submit_request
        self.is_redis_up = False  # while False, requests skip Redis; the worker's monitor resets it

    async def rerank_requests(self, requests: Sequence[Recommendation]) -> list[EncodedResponse]:
        """Return one response per request, for one chunk from `split_by_candidate_count`."""
        self._chunk_count += 1
        try:
            responses = await self._compute_responses(requests)
        finally:
            self._chunk_count -= 1
        # After two turns of the event loop, by when an HTTP handler has sent its response.
        call_soon = asyncio.get_running_loop().call_soon
        call_soon(call_soon, self._served_log.log_responses, requests, responses)
        return responses

    async def _compute_responses(self, requests: Sequence[Recommendation]) -> list[EncodedResponse]:
        generation, responses = self.generation, dict[int, EncodedResponse]()
        if self.is_redis_up:
            try:
                responses = await self._rerank_from_profiles(generation, requests)
            except ServiceError as error:
                log.warning("serving degraded responses in the upstream order: %s", error)
                self.is_redis_up = False
        self._metrics.requests.inc(len(requests))
        if len(responses) == len(requests):
            return list(responses.values())
        degraded = [i for i in range(len(requests)) if i not in responses]
        self._metrics.degraded.inc(len(degraded))
        responses |= zip(
            degraded,
            await self._rerank_degraded(generation, [requests[i] for i in degraded]),
            strict=True,
        )
        return [responses[i] for i in range(len(requests))]

    async def _rerank_from_profiles(
        self, generation: Generation, requests: Sequence[Recommendation]
    ) -> dict[int, EncodedResponse]:
        """Return responses by index, except for users whose shards are recovering."""
        loop = asyncio.get_running_loop()
        read = asyncio.Task(self._read_profiles(generation, requests), loop=loop, eager_start=True)
        candidates = extract_candidates(requests)  # while Redis responds
        version, profiles = await read
        if not profiles:
            return {}
        if len(profiles) < len(requests):
            requests = [requests[i] for i in profiles]
            candidates = extract_candidates(requests)
        centroids = generation.global_centroids
        while True:
            sums = [await centroids.get_table(self._timeout_seconds)] * len(requests)
            batch = build_candidate_batch(
                generation.spec, requests, list(profiles.values()), sums, get_now_ms(), candidates
            )
            has_context = any(request.get("context") for request in requests)
            if not (has_context and centroids.track_codes(batch.codes)):
                break
        tracks = await generation.catalog.get_tracks(
            batch.lookup_tracks, version, self._timeout_seconds
        )
        responses = await self._rank_batch(generation, batch, tracks)
        return dict(zip(profiles, responses, strict=True))

    async def _read_profiles(
        self, generation: Generation, requests: Sequence[Recommendation]
    ) -> tuple[bytes | None, dict[int, StoredProfile]]:
        store, monitor, shards, keys = generation.store, generation.monitor, [], list[bytes]()
        for request in requests:
            shards.append(shard := store.get_shard(digest := hash_user_id(request["user_id"])))
            head_key = store.shards[shard].profile_prefix + digest
            keys += store.shards[shard].revision, head_key, head_key + BODY
        floors = [monitor.revisions[shard] for shard in shards]
        keys.append(store.shards[shards[0]].catalog_version)
        values = await store.redis.get_values(keys, self._timeout_seconds)
        return values[-1], {
            i: StoredProfile(values[3 * i + 1] or EMPTY_HEAD, values[3 * i + 2] or b"")
            for i, shard in enumerate(shards)
            if monitor.check_revision(shard, values[3 * i], floors[i])
        }

    async def _rerank_degraded(
        self, generation: Generation, requests: Sequence[Recommendation]
    ) -> list[EncodedResponse]:
        count, catalog = len(requests), generation.catalog
        batch = build_candidate_batch(
            generation.spec, requests, [EMPTY_PROFILE] * count, [_NO_SUMS] * count, get_now_ms()
        )
        tracks = catalog.get_cached_tracks(batch.lookup_tracks)
        if self.is_redis_up and any(request.get("surface") for request in requests):
            with suppress(ServiceError):  # a surface's rules may need tracks that are not cached
                version = await catalog.read_version(self._timeout_seconds)
                tracks = await catalog.get_tracks(
                    batch.lookup_tracks, version, self._timeout_seconds
                )
        return await self._rank_batch(generation, batch, tracks, degraded=True)

    async def _rank_batch(
        self,
        generation: Generation,
        batch: CandidateBatch,
        tracks: TrackData,
        *,
        degraded: bool = False,
    ) -> list[EncodedResponse]:
        inputs = generation.spec, batch, tracks, self.weights.current
        score_lists = partial(
            Reranking, *inputs, degraded=degraded, pinned_weights=self.weights.pinned
        )
        if self._chunk_count == 1 or len(batch.tracks) < _MIN_THREADED_CANDIDATES:
            return score_lists().encode_responses()
        # Only the scoring: Python objects are slow to move between the cores' caches.
        reranking = await asyncio.get_running_loop().run_in_executor(self._executor, score_lists)
        return reranking.encode_responses()
