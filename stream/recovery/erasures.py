"""Erasure records, and their effect on profiles."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from daypart.ranking.profiles.profile import build_tombstone, list_future_identities
from daypart.schemas.profile_format import read_header
from daypart.stream.kafka.protocols import Batch
from daypart.stream.store.transaction import Transaction

MAX_IDENTITIES = 20_000


class Erasure(BaseModel):
    """A message of the erasures topic, whose key is the user's digest."""

    cutoff_ms: int = Field(ge=0, lt=1 << 62)
    # Of erased events stamped after the cutoff, whose repeats would otherwise count as new.
    identities: list[Annotated[int, Field(ge=-(1 << 63), lt=1 << 63)]] = []


def parse_erasures(batch: Batch) -> dict[bytes, Erasure]:
    """Return the latest valid erasure of each digest in `batch`."""
    erasures: dict[bytes, Erasure] = {}
    for digest, value in zip(batch.keys, batch.values, strict=True):
        try:
            erasure = Erasure.model_validate_json(value or b"")
        except ValidationError:
            continue
        is_digest = (
            digest is not None and len(digest) == 32 and not digest.strip(b"0123456789abcdef")
        )
        if digest and is_digest and erasure.cutoff_ms >= erasures.get(digest, erasure).cutoff_ms:
            erasures[digest] = erasure
    return erasures


async def stage_erasures(transaction: Transaction, erasures: Mapping[bytes, Erasure]) -> None:
    """Make `transaction` replace the profiles of `erasures`, all in its shard, by tombstones."""
    store, records = transaction.store, []
    profiles = await store.read_profiles(list(erasures))
    for (digest, erasure), old in zip(erasures.items(), profiles, strict=True):
        if read_header(old.head)["erased_ms"] >= erasure.cutoff_ms:
            transaction.replace_profile(digest, old, old)  # requires that it is still erased
            continue
        stored = list_future_identities(old, len(store.columns), erasure.cutoff_ms)
        identities = list(dict.fromkeys(erasure.identities + stored))[-MAX_IDENTITIES:]
        transaction.replace_profile(digest, old, build_tombstone(erasure.cutoff_ms, identities))
        records += [digest, erasure.model_copy(update={"identities": identities}).model_dump_json()]
    transaction.add_command("HSET", transaction.keys.erasures, records)
    transaction.add_command("ZREM", transaction.keys.users, records[::2])
    transaction.update_global_sums({})
