"""The catalogue in Redis, and a worker's cache of it."""

import random
from collections.abc import Iterator, Mapping
from hashlib import sha256
from itertools import chain

import numpy as np

from daypart.ranking.arrays import Ints
from daypart.ranking.catalog import METADATA, TrackData, TrackTable
from daypart.ranking.features import FeatureSet
from daypart.ranking.keys import hash_ids, shorten_keys
from daypart.schemas.messages import CatalogTrack
from daypart.stream.errors import OutageError
from daypart.stream.store.catalog_format import CatalogCodec
from daypart.stream.store.connection import TIMEOUT_SECONDS
from daypart.stream.store.store import Store
from daypart.stream.store.transaction import Transaction

_NUMBERS_PER_ROUND_TRIP = 200_000


class Catalog:
    """A track's shard follows from its short key, as in format 1.

    Format 1 stored no track IDs, so its entries can't be converted. They stay in their own hashes,
    and serve for each track until it is loaded again with features.
    """

    def __init__(self, store: Store) -> None:
        self._store, self._width = store, len(store.columns)
        self._features, self._codec = (
            FeatureSet(store.settings),
            CatalogCodec(store.settings.feature_specs),
        )
        name = sha256(f"{','.join(store.schema.features)}/{len(store.shards)}".encode()).hexdigest()
        self._format_1_keys = [
            keys.shard_prefix + b"tracks:" + name[:8].encode() for keys in store.shards
        ]
        # The table doubles as it grows, and its index takes 32 bytes a track.
        track_bytes = 8 * self._width + METADATA.itemsize + 32
        self._capacity = (store.settings.catalog_cache_mb << 19) // track_bytes
        self._cache = TrackTable(self._width)
        self._version: bytes | None = None

    def stage_changes(self, changes: Mapping[str, CatalogTrack | None]) -> list[Transaction]:
        """Return a transaction for every shard that stores `changes`. None deletes a track."""
        transactions = [Transaction(self._store, shard) for shard in range(len(self._store.shards))]
        messages = [message for message in changes.values() if message]
        tracks = TrackData.from_messages(self._features, messages)
        encoded = iter(self._codec.encode_entries(messages, tracks))
        lacks_features = np.zeros(len(changes), np.bool_)
        lacks_features[list(map(bool, changes.values()))] = np.isnan(tracks.features).any(axis=1)
        entries = [message and next(encoded) for message in changes.values()]
        keys = hash_ids(changes)
        for shard, rows in self._group_by_shard(keys):
            transaction = transactions[shard]
            pairs = list(
                zip(_pack_keys(keys[rows]), map(entries.__getitem__, rows.tolist()), strict=True)
            )
            transaction.add_command(
                "HSET", transaction.keys.tracks, list(chain(*(p for p in pairs if p[1])))
            )
            transaction.add_command(
                "HDEL", transaction.keys.tracks, [key for key, entry in pairs if not entry]
            )
            superseded = shorten_keys(keys[rows[~lacks_features[rows]]]).tolist()
            transaction.add_command("HDEL", self._format_1_keys[shard], superseded)
        return transactions

    async def count_tracks(self) -> tuple[int, int]:
        """Return the number of tracks, and how many of them have only a format-1 entry."""
        keys = [*self._format_1_keys, *(keys.tracks for keys in self._store.shards)]
        counts = await self._store.redis.execute_pipeline(("HLEN", key) for key in keys)
        return sum(counts), sum(counts[: len(self._format_1_keys)])

    async def read_version(self, timeout_seconds: float = TIMEOUT_SECONDS) -> bytes:
        """Return the catalogue's version. Raise `OutageError` while it is being restored."""
        key = random.choice(self._store.shards).catalog_version
        version: bytes | None = await self._store.redis.execute_command(
            "GET", key, timeout_seconds=timeout_seconds
        )
        if version is None:
            raise OutageError("the catalogue is being restored from Kafka")
        return version

    async def read_labels(self, keys: Ints) -> list[dict[str, str]]:
        """Return the IDs and names of each of `keys`, empty for an unknown track."""
        entries, _ = await self._read_entries(keys, TIMEOUT_SECONDS)
        return [self._codec.decode_labels(entry) if entry else {} for entry in entries]

    def get_cached_tracks(self, keys: Ints) -> TrackData:
        return self._cache.get_tracks(keys)[0]

    async def cache_tracks(self, keys: Ints, version: bytes) -> None:
        """Read at once the tracks that many strict calls of `get_tracks` will ask for."""
        await self.get_tracks(self._get_cache(version).list_absent(keys), version, strict=True)

    async def get_tracks(
        self,
        keys: Ints,
        version: bytes | None,
        timeout_seconds: float = TIMEOUT_SECONDS,
        *,
        strict: bool = False,
    ) -> TrackData:
        """Return the tracks of `keys` in the catalogue's `version`.

        If a shard has another version, nothing is cached and `strict` raises `OutageError`.
        """
        cache = self._get_cache(version)
        tracks, is_absent = cache.get_tracks(keys)
        if not is_absent.any():
            return tracks
        missing, indices = np.unique(keys[is_absent], return_inverse=True)
        fetched, step = (
            TrackData.create_unknown(len(missing), self._width),
            _NUMBERS_PER_ROUND_TRIP // (self._width + 8),
        )
        for start in range(0, len(missing), step):
            rows = slice(start, start + step)
            part, versions = await self._fetch_tracks(missing[rows], timeout_seconds)
            fetched.assign_rows(rows, part)
            if versions == {version}:
                cache.put_tracks(missing[rows], part)
            elif strict:
                raise OutageError("the catalogue is changing, or being restored from Kafka")
        tracks.assign_rows(is_absent, fetched.select_rows(indices))
        return tracks

    def _get_cache(self, version: bytes | None) -> TrackTable:
        if version != self._version or len(self._cache) > self._capacity:
            self._cache, self._version = TrackTable(self._width), version
        return self._cache

    async def _fetch_tracks(
        self, keys: Ints, timeout_seconds: float
    ) -> tuple[TrackData, set[bytes | None]]:
        entries, versions = await self._read_entries(keys, timeout_seconds)
        tracks = self._codec.decode_entries(entries)
        unknown = np.flatnonzero(np.isnan(tracks.features[:, :1]).any(axis=1))
        groups = [(shard, unknown[rows]) for shard, rows in self._group_by_shard(keys[unknown])]
        commands = [
            ("HMGET", self._format_1_keys[shard], *shorten_keys(keys[rows]).tolist())
            for shard, rows in groups
        ]
        replies = (
            await self._store.redis.execute_pipeline(commands, timeout_seconds) if commands else []
        )
        for (_, rows), vectors in zip(groups, replies, strict=True):
            for row, vector in zip(rows.tolist(), vectors, strict=True):
                if vector:
                    tracks.features[row], tracks.metadata["is_known"][row] = (
                        np.frombuffer(vector),
                        True,
                    )
        return tracks, versions

    async def _read_entries(
        self, keys: Ints, timeout_seconds: float
    ) -> tuple[list[bytes | None], set[bytes | None]]:
        groups, commands = list(self._group_by_shard(keys)), []
        for shard, rows in groups:
            shard_keys = self._store.shards[shard]
            commands += [
                ("GET", shard_keys.catalog_version),
                ("HMGET", shard_keys.tracks, *_pack_keys(keys[rows])),
            ]
        replies = await self._store.redis.execute_pipeline(commands, timeout_seconds)
        entries = np.empty(len(keys), object)
        for (_, rows), reply in zip(groups, replies[1::2], strict=True):
            entries[rows] = np.array(reply, object)
        return entries.tolist(), set(replies[::2])

    def _group_by_shard(self, keys: Ints) -> Iterator[tuple[int, Ints]]:
        shards = shorten_keys(keys) % len(self._store.shards)
        order = np.argsort(shards, kind="stable")
        present, starts = np.unique(shards[order], return_index=True)
        return zip(present.tolist(), np.split(order, starts[1:]), strict=False)


def _pack_keys(keys: Ints) -> list[bytes]:
    packed: list[bytes] = keys.view("V8").tolist()
    return packed
