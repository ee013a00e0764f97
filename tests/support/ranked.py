"""Rank through the real profile and candidate code, from a plain list of events."""

import orjson

from daypart.ranking.candidates import build_candidate_batch
from daypart.ranking.catalog import TrackData
from daypart.ranking.keys import hash_ids
from daypart.ranking.profiles.events import EventColumns
from daypart.ranking.profiles.memory import MemoryProfiles
from daypart.ranking.rerank import Reranking
from daypart.ranking.spec import ProfileSpec
from daypart.ranking.weights import load_shipped_weights
from daypart.schemas.messages import EVENT, RECOMMENDATION
from daypart.schemas.settings import RankingSettings

HOUR, DAY = 3_600, 86_400
NOW = 1_709_712_000  # 2024-03-06 08:00 UTC


def build_session(tracks, ago=0, user="ann", skipped=()):
    """Build events of 200 seconds each, of which the last ends `ago` seconds before NOW."""
    tracks = list(tracks)
    return [
        {
            "user_id": user,
            "track_id": track,
            "timestamp": NOW - ago - 200 * (len(tracks) - 1 - index),
            "ms_played": 1_000 if track in skipped else 200_000,
        }
        for index, track in enumerate(tracks)
    ]


def build_request(tracks, scores=None, user="ann", **fields):
    scores = scores or [None] * len(tracks)
    candidates = [{"track_id": t, "score": s} for t, s in zip(tracks, scores, strict=True)]
    message = {"request_id": "r", "user_id": user, "timestamp": NOW, "candidates": candidates}
    return RECOMMENDATION.validate_python(message | fields)


def get_track_order(response):
    return [item["track_id"] for item in response["items"]]


class RankingHarness:
    def __init__(self, events=(), vectors=None, **settings):
        width = len(next(iter(vectors.values()))) if vectors else 0
        features = tuple(f"f{column}" for column in range(width))
        self.spec = ProfileSpec(RankingSettings(features=features, **settings))
        self.memory = MemoryProfiles(self.spec)
        if vectors:
            tracks = TrackData.create_unknown(len(vectors), width)
            tracks.features[:] = list(vectors.values())
            self.memory.catalog.put_tracks(hash_ids(vectors), tracks)
        if events:
            messages = [EVENT.validate_python(event) for event in events]
            self.memory.apply(EventColumns.from_messages(self.spec, messages))

    def build_inputs(self, *messages):
        profiles = [self.memory.get_profile(message["user_id"]) for message in messages]
        global_sums = [self.memory.global_sums] * len(messages)
        batch = build_candidate_batch(self.spec, messages, profiles, global_sums, NOW * 1000)
        return batch, self.memory.catalog.get_tracks(batch.lookup_tracks)[0]

    def rerank_batch(self, *messages, weights=None, **options):
        reranking = Reranking(
            self.spec, *self.build_inputs(*messages), weights or load_shipped_weights(), **options
        )
        responses = reranking.build_responses()
        assert [r.value for r in reranking.encode_responses()] == list(map(orjson.dumps, responses))
        return responses

    def rerank_one(self, message, **options):
        return self.rerank_batch(message, **options)[0]
