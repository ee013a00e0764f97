"""From a candidate batch to responses: resolve each request, score, and apply the rules."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import orjson

from daypart.ranking.arrays import Floats
from daypart.ranking.candidates import CandidateBatch
from daypart.ranking.catalog import TrackData
from daypart.ranking.explain import add_explanations
from daypart.ranking.items import ItemColumns
from daypart.ranking.rules.apply import BatchRules, RankedBatch
from daypart.ranking.scorers.base import Scorer, ScoringInputs
from daypart.ranking.scorers.registry import SCORERS
from daypart.ranking.spec import ProfileSpec
from daypart.ranking.weights import Weights
from daypart.schemas.messages import RerankedList


class EncodedResponse(NamedTuple):
    """A response as JSON, with what the served log needs of it."""

    value: bytes
    fields: Mapping[str, Any]  # those of `RerankedList`; "items" may be serialized
    track_ids: list[str]  # of the items


class Reranking:
    """Scores `batch`, whose `lookup_tracks` are `tracks`. The methods then apply the rules.

    `degraded` means that the profiles could not be read, so every list is scored by `upstream`.
    `pinned_weights` maps `spec.requests.pinned_versions` to their weights. The live `weights`
    replace any that it lacks, and such a list has no `arm`.
    """

    def __init__(
        self,
        spec: ProfileSpec,
        batch: CandidateBatch,
        tracks: TrackData,
        weights: Weights,
        *,
        degraded: bool = False,
        pinned_weights: Mapping[str, Weights] | None = None,
    ) -> None:
        self._spec, self._batch, self._tracks, self._degraded = spec, batch, tracks, degraded
        messages, loaded = batch.messages, {weights.version: weights, **(pinned_weights or {})}
        self._requests = [spec.requests.resolve_request(m, loaded, degraded) for m in messages]
        keys = [(r.scorer, r.pinned_version or weights.version) for r in self._requests]
        scorers = {
            key: SCORERS[key[0]](ScoringInputs(batch, tracks, loaded[key[1]], spec.settings))
            for key in set(keys)
        }
        self._scorers = [scorers[key] for key in keys]
        self._scores = (
            self._scorers[0].scores if len(scorers) == 1 else _merge_scores(batch, self._scorers)
        )

    def build_responses(self) -> list[RerankedList]:
        """Return a response for each list."""
        ranked, items = self._rank_lists()
        return [
            self._build_response(i, ranked, items.build_items(i))
            for i in range(len(self._requests))
        ]

    def encode_responses(self) -> list[EncodedResponse]:
        """Return `build_responses` as JSON, without a dictionary for each item."""
        ranked, items = self._rank_lists()
        responses, bounds = [], items.bounds.tolist()
        for i, text in enumerate(items.encode_items()):
            is_explained = self._batch.messages[i].get("explain")
            fields = self._build_response(
                i, ranked, items.build_items(i) if is_explained else orjson.Fragment(text)
            )
            track_ids = items.track_ids[bounds[i] : bounds[i + 1]]
            responses.append(EncodedResponse(orjson.dumps(fields), fields, track_ids))
        return responses

    def _rank_lists(self) -> tuple[RankedBatch, ItemColumns]:
        batch, track_ids = self._batch, self._batch.track_ids
        rule_sets = [request.rules for request in self._requests]
        limits = [message.get("limit") for message in batch.messages]
        ranked = BatchRules(batch, self._tracks.metadata, rule_sets, limits).rank_lists(
            self._scores
        )
        ranked_ids = [track_ids[index] for index in ranked.order.tolist()]
        ranks = batch.original_ranks[ranked.order]
        return ranked, ItemColumns(ranked.bounds, ranked_ids, ranked.scores, ranks)

    def _build_response(self, i: int, ranked: RankedBatch, items: Any) -> RerankedList:
        batch, request, scorer = self._batch, self._requests[i], self._scorers[i]
        message = batch.messages[i]
        response: RerankedList = {
            "request_id": message["request_id"],
            "user_id": message["user_id"],
            "timestamp": f"{np.datetime64(int(batch.times[i]), 'ms')!s}Z",
            "surface": message.get("surface"),
            "arm": request.arm,
            "context": batch.dimensions[i],
            "scorer": request.scorer,
            "profile": scorer.get_profile_kind(i),
            "items": items,
            "weights_version": scorer.weights_version,
            "holdout": request.holdout,
            "degraded": self._degraded,
        }
        if message.get("explain"):
            columns = self._spec.features.columns
            add_explanations(response, columns, batch, self._tracks, scorer, ranked, i)
        return response


def _merge_scores(batch: CandidateBatch, scorers: Sequence[Scorer]) -> Floats:
    segments = zip(scorers, pairwise(batch.bounds.tolist()), strict=True)
    return np.concatenate([[], *(scorer.scores[start:end] for scorer, (start, end) in segments)])
