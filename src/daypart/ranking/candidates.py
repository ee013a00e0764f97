"""A batch of requests as flat arrays, with each user's profile as of the request's time."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from daypart.ranking.arrays import Bools, Floats, Ints, compile_kernel, compute_bounds
from daypart.ranking.context import to_epoch_ms, to_local_ms
from daypart.ranking.key_index import factorize_keys
from daypart.ranking.keys import hash_ids
from daypart.ranking.profiles.events import get_message_zone
from daypart.ranking.profiles.head import select_sums
from daypart.ranking.profiles.history import Feedback, Histories, decode_profiles
from daypart.ranking.spec import ProfileSpec
from daypart.schemas.messages import Recommendation
from daypart.schemas.profile_format import StoredProfile, read_zone

RECENT = 8  # the number of latest events whose features are looked up


class Candidates(NamedTuple):
    """The part of a `CandidateBatch` that needs no profile."""

    bounds: Ints
    track_ids: list[str]
    original_ranks: Ints
    tracks: Ints
    upstream: Floats
    pins: Ints


class CandidateBatch(NamedTuple):
    """List i has the candidates `bounds[i]:bounds[i + 1]`."""

    messages: Sequence[Recommendation]
    profiles: Sequence[StoredProfile]
    dimensions: list[dict[str, str]]
    times: Ints  # epoch milliseconds
    local_times: Ints
    codes: Floats  # [lists, 1 + contexts]: the conditions that hold

    bounds: Ints
    track_ids: list[str]  # distinct within a list
    original_ranks: Ints
    tracks: Ints
    upstream: Floats  # NaN where no score was given
    pins: Ints  # 0 where none was given
    heard: Bools  # whether the user has ever played or skipped the track

    history: Histories
    feedback: Feedback

    # [lists, 1 + contexts, 1 + width]: plays and sums, overall and then in each context
    personal: Floats
    global_sums: Floats

    # The tracks whose catalogue data is needed: the candidates, then RECENT per list, latest first
    lookup_tracks: Ints


def build_candidate_batch(
    spec: ProfileSpec,
    messages: Sequence[Recommendation],
    profiles: Sequence[StoredProfile],
    global_sums: Sequence[Floats],
    now_ms: int,
    candidates: Candidates | None = None,
) -> CandidateBatch:
    """Join each of `messages` with its serialized profile and its table of `global_sums`.

    `now_ms` is the time of messages without a timestamp. `candidates` are those of `messages`, if
    they have been extracted already.
    """
    timestamps = [message.get("timestamp") for message in messages]
    times = np.array([to_epoch_ms(time) if time else now_ms for time in timestamps], np.int64)
    zones = [
        get_message_zone(message.get("time_zone"), timestamp) or read_zone(profile.head)
        for message, timestamp, profile in zip(messages, timestamps, profiles, strict=True)
    ]
    local_times = to_local_ms(times, zones, spec.settings.time_zone)
    columns = spec.contexts.extract_columns([message.get("context") for message in messages])
    contexts, context_indices, codes = spec.contexts.resolve(local_times, columns)

    shape = (*codes.shape, 1 + spec.features.width)
    personal, selected_global_sums = np.zeros(shape), np.zeros(shape)
    for i, table in enumerate(global_sums):
        select_sums(table, codes[i], selected_global_sums[i])

    candidates = candidates or extract_candidates(messages)
    tracks, bounds = candidates.tracks, candidates.bounds
    history, feedback, heard = decode_profiles(
        profiles, times, tracks, bounds, codes, personal, spec.settings.history, now_ms
    )
    return CandidateBatch(
        messages,
        profiles,
        [contexts[index].dimensions for index in context_indices.tolist()],
        times,
        local_times,
        codes,
        *candidates,
        heard,
        history,
        feedback,
        personal,
        selected_global_sums,
        _list_lookup_tracks(tracks, history.tracks, history.bounds),
    )


def extract_candidates(messages: Sequence[Recommendation]) -> Candidates:
    """Return the first occurrence of each track in each of `messages`, as columns."""
    lists = [message["candidates"] for message in messages]
    entries = list(chain.from_iterable(lists))
    track_ids = [entry["track_id"] for entry in entries]
    tracks = hash_ids(track_ids)
    upstream = np.array([entry.get("score") for entry in entries], np.float64)
    bounds, indices, ranks = _find_distinct(tracks, compute_bounds(map(len, lists)))
    if len(indices) < len(tracks):
        track_ids = [track_ids[index] for index in indices.tolist()]
        tracks, upstream = tracks[indices], upstream[indices]
    pins = np.zeros(len(tracks), np.int64)
    for i, candidates in enumerate(lists):
        if pinned := [candidate for candidate in candidates if "pin" in candidate]:
            # A duplicated track takes its first pin.
            by_track = {c["track_id"]: c["pin"] for c in reversed(pinned) if c["pin"]}
            items = slice(*bounds[i : i + 2])
            pins[items] = [by_track.get(track_id, 0) for track_id in track_ids[items]]
    return Candidates(bounds, track_ids, ranks, tracks, upstream, pins)


@compile_kernel
def _find_distinct(tracks: Ints, bounds: Ints) -> tuple[Ints, Ints, Ints]:
    """Return the bounds, indices and ranks of the first occurrences in each list of `tracks`."""
    distinct_bounds, count = np.zeros(len(bounds), np.int64), 0
    indices, ranks = np.empty(len(tracks), np.int64), np.empty(len(tracks), np.int64)
    for i in range(len(bounds) - 1):
        for position, row in enumerate(factorize_keys(tracks[bounds[i] : bounds[i + 1]])[0]):
            indices[count], ranks[count] = bounds[i] + position, position + 1
            count += row == count - distinct_bounds[i]
        distinct_bounds[i + 1] = count
    return distinct_bounds, indices[:count], ranks[:count]


@compile_kernel
def _list_lookup_tracks(candidates: Ints, history: Ints, bounds: Ints) -> Ints:
    tracks = np.zeros(len(candidates) + RECENT * (len(bounds) - 1), np.int64)
    for i in range(len(candidates)):
        tracks[i] = candidates[i]
    for i in range(len(bounds) - 1):
        for lag in range(min(bounds[i + 1] - bounds[i], RECENT)):
            tracks[len(candidates) + RECENT * i + lag] = history[bounds[i + 1] - 1 - lag]
    return tracks
