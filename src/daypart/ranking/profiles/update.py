"""Apply a batch of events to profiles, reading only the parts that the events need."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from daypart.ranking.arrays import Bytes, Floats, Ints, Records, compute_bounds
from daypart.ranking.catalog import TrackData
from daypart.ranking.profiles.append import UNVERIFIED, append_events, screen_events
from daypart.ranking.profiles.events import EventColumns
from daypart.ranking.profiles.head import concatenate_parts
from daypart.ranking.profiles.profile import (
    RetentionPolicy,
    compact_profile,
    generate_revision,
    list_incomplete_tracks,
    verify_events,
)
from daypart.ranking.spec import ProfileSpec
from daypart.schemas.profile_format import MAX_TAIL, ZONE_BYTES, StoredProfile


class ResolvedEvents(NamedTuple):
    """What `append_events` reads of some events, including their catalogue data."""

    records: Records
    received: Ints  # the time at which each arrived
    zones: Bytes
    codes: Floats
    features: Floats

    @classmethod
    def from_rows(cls, events: EventColumns, rows: Ints, tracks: TrackData, received: Ints) -> Self:
        """Select `rows` of `events`. `tracks` and `received` have an entry for each of `rows`."""
        records = events.records.take(rows)
        records["artist"] = tracks.metadata["artist"]
        zones = events.zones.take(rows).view(np.uint8).reshape(-1, ZONE_BYTES)
        features = events.resolve_features(tracks.features, rows)
        return cls(records, received, zones, events.codes.take(rows, axis=0), features)


class ProfileUpdate:
    """Applies `events` from `bounds[i]` to `bounds[i + 1]` to the profile with `heads[i]`.

    It does no I/O. The caller reads the whole profiles of `list_required_profiles` and passes them
    to `apply_events`, and then finishes the `Compaction` that this returns.
    """

    def __init__(
        self,
        spec: ProfileSpec,
        events: ResolvedEvents,
        bounds: Ints,
        heads: Sequence[bytes],
        filters: Sequence[bytes],
    ) -> None:
        self._spec, self._events, self._records, self._bounds = spec, events, events.records, bounds
        self.heads, self._packed_heads = heads, concatenate_parts(heads)
        self.outcomes, tail_lengths = screen_events(
            self._packed_heads, filters, self._records, bounds, spec.features.width
        )
        self._is_full = tail_lengths + np.diff(bounds) > MAX_TAIL
        unverified_rows = np.flatnonzero(self.outcomes == UNVERIFIED)
        self._unverified = set((bounds.searchsorted(unverified_rows, "right") - 1).tolist())

    def list_required_profiles(self) -> list[int]:
        """Return the indices of the profiles whose body and identities are needed."""
        return sorted(self._unverified.union(np.flatnonzero(self._is_full).tolist()))

    def apply_events(self, profiles: Mapping[int, StoredProfile], now_ms: int) -> Compaction:
        """Update `heads` and `outcomes`, and return the profiles whose tails have overflowed."""
        spec, events = self._spec, self._events
        for i in self._unverified:
            start, end = self._bounds[i : i + 2]
            unverified = start + np.flatnonzero(self.outcomes[start:end] == UNVERIFIED)
            self.outcomes[unverified] = verify_events(
                profiles[i], self._records[unverified], spec.features.width
            )
        heads, bounds = append_events(
            *self._packed_heads,
            self._records,
            self._bounds,
            self.outcomes,
            events.received,
            events.zones,
            events.codes,
            events.features,
            spec.contexts.clock_codes,
            spec.max_rows,
            generate_revision(),
            now_ms,
        )
        data, old_heads = heads.data, self.heads
        self.heads = [data[start:end].tobytes() for start, end in pairwise(bounds.tolist())]
        overflowed = {
            i: profiles[i]._replace(head=self.heads[i])
            for i in np.flatnonzero(self._is_full).tolist()
            if self.heads[i] != old_heads[i]
        }
        return Compaction(overflowed, spec.features.width)


class Compaction:
    """Completes profiles from the catalogue, and then compacts them."""

    def __init__(self, profiles: Mapping[int, StoredProfile], width: int) -> None:
        self._profiles, self._width = profiles, width
        self._bounds = compute_bounds([])
        self.completed: set[int] = set()

    def list_incomplete_tracks(self, catalog_version: int | None = None) -> Ints:
        """Return the tracks to look up, except for profiles completed from `catalog_version`."""
        parts = [
            list_incomplete_tracks(stored, self._width, catalog_version)
            for stored in self._profiles.values()
        ]
        self._bounds = compute_bounds(map(len, parts))
        return np.concatenate([*parts, np.empty(0, np.int64)])

    def compact_profiles(
        self, tracks: TrackData, catalog_version: int, policy: RetentionPolicy, now_ms: int
    ) -> dict[int, StoredProfile]:
        """Return the new profiles, and add to `completed` those that gained from `tracks`."""
        compacted = {}
        spans = zip(self._profiles.items(), pairwise(self._bounds.tolist()), strict=True)
        for (i, stored), (start, end) in spans:
            compacted[i], has_gained = compact_profile(
                stored, tracks.select_rows(slice(start, end)), policy, now_ms, catalog_version
            )
            if has_gained:
                self.completed.add(i)
        return compacted
