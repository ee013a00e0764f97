"""Compiling the numba kernels in advance, so that requests are not delayed."""

from itertools import product
from typing import get_args

from daypart.ranking.candidates import build_candidate_batch
from daypart.ranking.catalog import TrackData
from daypart.ranking.keys import hash_ids
from daypart.ranking.profiles.events import EventColumns
from daypart.ranking.profiles.memory import MemoryProfiles
from daypart.ranking.rerank import Reranking
from daypart.ranking.spec import ProfileSpec
from daypart.ranking.weights import Weights
from daypart.schemas.messages import EVENT, RECOMMENDATION, ScorerName
from daypart.schemas.profile_format import MAX_TAIL

_TRACKS = ["a", "b"]


def warm_up_profiles(spec: ProfileSpec) -> MemoryProfiles:
    """Ingest a few events of the user "u", and return the profiles."""
    profiles = MemoryProfiles(spec)
    # Kernels for sound and feedback run only if there are features and a like.
    track_data = TrackData.create_unknown(2, spec.features.width)
    track_data.features[:] = 0.5
    profiles.catalog.put_tracks(hash_ids(_TRACKS), track_data)
    plays = [{"user_id": "u", "track_id": track, "timestamp": 1} for track in _TRACKS]
    events = [EVENT.validate_python(plays[0] | {"timestamp": -i}) for i in range(MAX_TAIL + 1)]
    events.append(EVENT.validate_python(plays[1] | {"type": "like"}))
    for _ in range(2):  # the second time as duplicates
        profiles.apply(EventColumns.from_messages(spec, events))
    profiles.complete_profiles()
    return profiles


def warm_up(spec: ProfileSpec, weights: Weights) -> None:
    """Ingest a few events, and re-rank with every scorer and `weights`."""
    profiles = warm_up_profiles(spec)
    profile, global_sums = profiles.get_profile("u"), profiles.global_sums
    lists = [{"track_id": track} for track in _TRACKS], [{"track_id": "without features"}]
    for candidates, scorer, explain in product(lists, get_args(ScorerName), (False, True)):
        request = {"request_id": "r", "user_id": "u", "candidates": candidates}
        message = RECOMMENDATION.validate_python(request | {"scorer": scorer, "explain": explain})
        batch = build_candidate_batch(spec, [message], [profile], [global_sums], 2_000)
        tracks = profiles.catalog.get_tracks(batch.lookup_tracks)[0]
        Reranking(spec, batch, tracks, weights).encode_responses()
