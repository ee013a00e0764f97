"""Collecting the chunks of a batch of events, and finding their users' shards."""

from collections import defaultdict
from dataclasses import replace
from itertools import count, islice

import numpy as np

from daypart.ranking.profiles.events import EventColumns
from daypart.stream.store.keys import hash_user_id
from daypart.stream.store.store import Store


class EventBuffer:
    """Events whose `users` are indices into `digests` and `shards`.

    Each chunk's strings are freed while they are still in the CPU cache.
    """

    def __init__(self, store: Store) -> None:
        self._store, self._chunks = store, list[EventColumns]()
        self._indices: dict[str, int] = defaultdict(count().__next__)
        self.digests: list[bytes] = []
        self.shards: list[int] = []

    def add_events(self, events: EventColumns) -> None:
        indices = self._indices
        users = np.fromiter(map(indices.__getitem__, events.users.tolist()), np.int64, len(events))
        self._chunks.append(replace(events, users=users))
        new_ids = list(islice(reversed(indices), len(indices) - len(self.digests)))
        digests = list(map(hash_user_id, reversed(new_ids)))
        self.digests += digests
        self.shards += map(self._store.get_shard, digests)

    def take_events(self) -> EventColumns:
        """Remove and return all events. At least one chunk must have been added."""
        chunks, self._chunks = self._chunks, []
        return EventColumns.from_parts(chunks)
