"""In-process profiles for replay and the Python API, byte for byte as in Redis."""

from collections.abc import Sequence
from itertools import batched, chain
from typing import NamedTuple

import numpy as np

from daypart.ranking.arrays import Bools, Floats, Ints, compile_kernel, factorize
from daypart.ranking.catalog import TrackTable
from daypart.ranking.context import ABSENT, Condition
from daypart.ranking.profiles.append import APPLIED
from daypart.ranking.profiles.events import EventColumns
from daypart.ranking.profiles.head import add_play, subtract_rows
from daypart.ranking.profiles.profile import (
    RetentionPolicy,
    build_tombstone,
    list_future_identities,
)
from daypart.ranking.profiles.update import Compaction, ProfileUpdate, ResolvedEvents
from daypart.ranking.spec import ProfileSpec
from daypart.schemas.epoch import get_now_ms
from daypart.schemas.profile_format import (
    CODE,
    EMPTY_PROFILE,
    PLAY,
    PLAYS,
    SUMS,
    StoredProfile,
    read_header,
)

_USERS_PER_UPDATE = 256  # bounds the copies that apply_events makes


class Snapshots(NamedTuple):
    """The state at each cut, and the mask of events that were not duplicates."""

    profiles: list[StoredProfile]
    global_sums: list[Floats]
    accepted: Bools


class MemoryProfiles:
    """Every user's profile and the global sums. Both are replaced, never changed in place."""

    def __init__(self, spec: ProfileSpec) -> None:
        self.spec = spec
        self.catalog = TrackTable(spec.features.width)
        self.global_sums: Floats = np.empty((0, SUMS + spec.features.width))
        self.conditions: dict[float, Condition] = {}
        self._profiles: dict[str, StoredProfile] = {}
        self._policy = RetentionPolicy(spec.settings.history, identity_ms=30 * 86_400_000)
        self._catalog_version = 0

    def get_profile(self, user_id: str) -> StoredProfile:
        return self._profiles.get(user_id, EMPTY_PROFILE)

    def complete_profiles(self) -> None:
        """Add the artists and features that `catalog` has gained to the events in the histories."""
        self._catalog_version += 1
        users = [u for u, p in self._profiles.items() if read_header(p.head)["incomplete_count"]]
        for user_ids in batched(users, _USERS_PER_UPDATE, strict=False):
            profiles = dict(enumerate(map(self.get_profile, user_ids)))
            compacted = self._compact_profiles(Compaction(profiles, self.spec.features.width))
            self._replace_profiles({user_ids[i]: profile for i, profile in compacted.items()})

    def erase_user(self, user_id: str) -> None:
        """Erase `user_id`, and ignore their events up to now."""
        now_ms, width = get_now_ms(), self.spec.features.width
        identities = list_future_identities(self.get_profile(user_id), width, now_ms)
        self._replace_profiles({user_id: build_tombstone(now_ms, identities)})

    def apply(self, events: EventColumns) -> Bools:
        """Apply `events` in order, and return the mask of those that were not duplicates."""
        return self.apply_with_snapshots(events, [], np.empty(0, np.int64)).accepted

    def apply_with_snapshots(
        self, events: EventColumns, snapshot_users: Sequence[str], cuts: Ints
    ) -> Snapshots:
        """Apply `events`, and snapshot `snapshot_users[i]` after `events[:cuts[i]]`.

        `cuts` ascend. Users are independent, so round n applies every user's events between their
        own cuts n - 1 and n as one batch.
        """
        self.conditions.update(events.conditions)
        tracks = self.catalog.get_tracks(events.tracks)[0]
        received = np.full(len(events), get_now_ms())
        users, user_indices = factorize(chain(snapshot_users, events.users))
        snapshots, order, bounds, owners, rounds = _build_schedule(user_indices, cuts)
        profiles = [EMPTY_PROFILE] * len(snapshot_users)
        accepted = np.empty(len(events), np.bool_)
        for round_snapshots, start, end in zip(snapshots, rounds, rounds[1:], strict=False):
            for first in range(start, end, _USERS_PER_UPDATE):
                last = min(first + _USERS_PER_UPDATE, end)
                user_ids = [users[owner] for owner in owners[first:last]]
                rows = order[bounds[first] : bounds[last]]
                row_bounds = bounds[first : last + 1] - bounds[first]
                resolved = ResolvedEvents.from_rows(
                    events, rows, tracks.select_rows(rows), received[: len(rows)]
                )
                accepted[rows] = self._update_profiles(user_ids, resolved, row_bounds)
            for snapshot in round_snapshots:
                profiles[snapshot] = self.get_profile(snapshot_users[snapshot])
        features = events.resolve_features(tracks.features, np.arange(len(events)))
        plays = accepted & (events.records["type"] == PLAY)
        global_sums = self._add_plays(events.codes, features, plays, cuts)
        return Snapshots(profiles, global_sums, accepted)

    def _update_profiles(
        self, user_ids: list[str], resolved: ResolvedEvents, bounds: Ints
    ) -> Bools:
        profiles = list(map(self.get_profile, user_ids))
        heads, _, filters, _ = zip(*profiles, strict=True)
        update = ProfileUpdate(self.spec, resolved, bounds, heads, filters)
        compacted = self._compact_profiles(
            update.apply_events(dict(enumerate(profiles)), get_now_ms())
        )
        for i, (user_id, head) in enumerate(zip(user_ids, update.heads, strict=True)):
            self._profiles[user_id] = compacted.get(i) or StoredProfile(head, *profiles[i][1:])
        accepted: Bools = update.outcomes == APPLIED
        return accepted

    def _compact_profiles(self, compaction: Compaction) -> dict[int, StoredProfile]:
        version = self._catalog_version
        tracks = self.catalog.get_tracks(compaction.list_incomplete_tracks(version))[0]
        return compaction.compact_profiles(tracks, version, self._policy, get_now_ms())

    def _replace_profiles(self, profiles: dict[str, StoredProfile]) -> None:
        old_heads = [self.get_profile(user_id).head for user_id in profiles]
        new_heads = [profile.head for profile in profiles.values()]
        changes = subtract_rows(old_heads, new_heads, self.spec.features.width)
        table = self._extend_table(changes[:, CODE])
        table[table[:, CODE].searchsorted(changes[:, CODE]), PLAYS:] += changes[:, PLAYS:-1]
        self.global_sums = table[table[:, PLAYS] > 0]
        self._profiles |= profiles

    def _extend_table(self, codes: Floats) -> Floats:
        """Return a copy of the global sums, sorted by code, that has a row for each of `codes`."""
        table_codes = np.union1d(self.global_sums[:, CODE], codes[codes != ABSENT])
        table = np.zeros((len(table_codes), self.global_sums.shape[1]))
        table[:, CODE] = table_codes
        table[table_codes.searchsorted(self.global_sums[:, CODE])] = self.global_sums
        return table

    def _add_plays(self, codes: Floats, features: Floats, plays: Bools, cuts: Ints) -> list[Floats]:
        """Add `plays` to the global sums, and return the table at each of `cuts`.

        Summation is in event order, so that rounding does not depend on batching.
        """
        plays = plays & ~np.isnan(features[:, :1]).all(axis=1)
        table = self._extend_table(codes[plays])
        rows = np.where(plays[:, None] & (codes != ABSENT), table[:, CODE].searchsorted(codes), -1)
        tables = _accumulate_sums(table, rows, features, cuts)
        self.global_sums = table
        return list(tables)


class _Schedule(NamedTuple):
    """A segment is one user's events in one round."""

    snapshots: list[list[int]]  # the snapshots taken after each round
    order: Ints  # the events by round, then by user
    bounds: Ints  # each segment's offset in `order`
    owners: list[int]  # each segment's user
    rounds: list[int]  # each round's offset among the segments


def _build_schedule(users: Ints, cuts: Ints) -> _Schedule:
    """Group events into rounds. `users` has the snapshots' user indices, then the events'."""
    round_numbers = _assign_rounds(users, cuts)
    snapshots: list[list[int]] = [[] for _ in range(round_numbers.max(initial=0) + 1)]
    for snapshot, round_number in enumerate(round_numbers[: len(cuts)].tolist()):
        snapshots[round_number].append(snapshot)
    segments = (round_numbers * len(users) + users)[len(cuts) :]
    order = np.argsort(segments, kind="stable")
    starts = np.flatnonzero(np.diff(segments[order], prepend=-1))
    rounds, owners = np.divmod(segments[order[starts]], max(len(users), 1))
    ends = rounds.searchsorted(np.arange(len(snapshots) + 1))
    return _Schedule(
        snapshots, order, np.append(starts, len(order)), owners.tolist(), ends.tolist()
    )


@compile_kernel
def _assign_rounds(users: Ints, cuts: Ints) -> Ints:
    """Count the user's earlier snapshots, for each snapshot and then for each event."""
    snapshot_counts = np.zeros(len(users), np.int64)
    round_numbers = np.empty(len(users), np.int64)
    snapshot = 0
    for position in range(len(cuts), len(users) + 1):
        while snapshot < len(cuts) and cuts[snapshot] <= position - len(cuts):
            round_numbers[snapshot] = snapshot_counts[users[snapshot]]
            snapshot_counts[users[snapshot]] += 1
            snapshot += 1
        if position < len(users):
            round_numbers[position] = snapshot_counts[users[position]]
    return round_numbers


@compile_kernel
def _accumulate_sums(table: Floats, rows: Ints, features: Floats, cuts: Ints) -> Floats:
    """Add each event to its `rows` of the table, -1 being none, and copy the table at each cut."""
    copies = np.empty((len(cuts), table.shape[0], table.shape[1]))
    start = 0
    for cut in range(len(cuts) + 1):
        end = cuts[cut] if cut < len(cuts) else len(rows)
        for event in range(start, end):
            for row in rows[event]:
                if row >= 0:
                    add_play(table[row], features[event])
        start = end
        for row in range(table.shape[0] if cut < len(cuts) else 0):
            for column in range(table.shape[1]):
                copies[cut, row, column] = table[row, column]
    return copies
