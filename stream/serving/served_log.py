"""The served log: a sample of the requests and their responses, written fire-and-forget."""

import time
from collections.abc import Callable, Sequence
from typing import cast

import orjson
from xxhash import xxh3_64_intdigest

from daypart.ranking.rerank import EncodedResponse
from daypart.schemas.messages import Recommendation
from daypart.schemas.served import LOGGED_TRACK_COUNT, ServedList
from daypart.schemas.settings import Settings
from daypart.stream.kafka.protocols import Broker, Topic
from daypart.stream.observability.metrics import Metrics

_HASH_SEED = 0x5E47ED  # makes the sample independent of the holdout and the arms
_TARGET_UTILIZATION = 0.8  # of the rate limit, so that the hard limit is seldom reached
_UNLOGGED_KEY = "is_unlogged"  # validation removes unknown keys, so no client can set it


def mark_unlogged(request: Recommendation) -> Recommendation:
    """Return a copy of `request` that the served log skips, as no listener gets its response."""
    return cast("Recommendation", {**request, _UNLOGGED_KEY: True})


class ServedLog:
    """Samples by user. Above `served_per_second` it samples fewer users, whatever their arms."""

    def __init__(
        self,
        settings: Settings,
        broker: Broker,
        metrics: Metrics,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._settings, self._broker, self._metrics, self._clock = settings, broker, metrics, clock
        self._experiment_name = settings.experiment.name if settings.experiment else None
        self._window_seconds = max(1.0, 1 / settings.served_per_second)
        self._window_start, self._response_count = clock(), 0
        self._start_window(self._window_start, 0)

    def log_responses(
        self, requests: Sequence[Recommendation], responses: Sequence[EncodedResponse]
    ) -> None:
        """Offer the sampled ones of `responses` to the topic. Never blocks."""
        now = self._clock()
        if (elapsed_seconds := now - self._window_start) >= self._window_seconds:
            self._start_window(now, self._response_count / elapsed_seconds)
        self._response_count += len(responses)
        logged_count = dropped_count = 0
        for request, response in zip(requests, responses, strict=True):
            key = request["user_id"].encode()
            user_hash = xxh3_64_intdigest(key, _HASH_SEED)
            if user_hash >= self._settings.served_sample * 2**64 or _UNLOGGED_KEY in request:
                continue
            if (
                user_hash < self._hash_limit
                and logged_count < self._remaining_count
                and self._offer_response(key, request, response)
            ):
                logged_count += 1
            else:
                dropped_count += 1
        self._remaining_count -= logged_count
        if logged_count:
            self._metrics.served_logged.inc(logged_count)
        if dropped_count:
            self._metrics.served_dropped.inc(dropped_count)

    def _start_window(self, now: float, responses_per_second: float) -> None:
        rate_limit = self._settings.served_per_second
        user_share = _TARGET_UTILIZATION * rate_limit / max(responses_per_second, 1e-9)
        self._hash_limit = user_share * 2**64
        self._remaining_count = round(rate_limit * self._window_seconds)
        self._window_start, self._response_count = now, 0

    def _offer_response(
        self, key: bytes, request: Recommendation, response: EncodedResponse
    ) -> bool:
        fields = response.fields
        message: ServedList = {
            "request": request,
            "timestamp": fields["timestamp"],
            "track_ids": response.track_ids[:LOGGED_TRACK_COUNT],
            "experiment": self._experiment_name if fields["arm"] else None,
            "arm": fields["arm"],
            "scorer": fields["scorer"],
            "weights_version": fields["weights_version"],
            "holdout": fields["holdout"],
            "degraded": fields["degraded"],
        }
        try:
            value = orjson.dumps(message)
        except orjson.JSONEncodeError:  # an integer of more than 64 bits, in `context` or `limit`
            return False
        return self._broker.offer_message(Topic.SERVED, key, value)
