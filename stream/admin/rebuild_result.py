"""The counts that a rebuild reports."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from daypart.ranking.profiles.append import AMBIGUOUS, APPLIED, DUPLICATE
from daypart.schemas.profile_format import read_header
from daypart.stream.store.store import Store


@dataclass
class RebuildResult:
    """Event counts by origin, and the time range of the rebuilt profiles."""

    from_file: int = 0
    from_topic: int = 0
    in_both: int = 0  # rows of the file that were already counted
    ignored: int = 0  # rows of the file whose users were erased
    refused: int = 0  # invalid messages in the topics
    first_ms: int | None = None
    last_ms: int | None = None

    def count_file_rows(self, outcomes: NDArray[np.uint8]) -> None:
        """Add the `[events]` write `outcomes` of one chunk of the file."""
        counts = np.bincount(outcomes, minlength=AMBIGUOUS + 1).tolist()
        self.from_file += counts[APPLIED]
        self.in_both += counts[DUPLICATE]
        self.ignored += len(outcomes) - counts[APPLIED] - counts[DUPLICATE]

    async def summarize_profiles(self, store: Store) -> None:
        """Set `from_topic` and the time range from the profiles in `store`."""
        event_count = 0
        for shard in range(len(store.shards)):
            seen = set[bytes]()
            async for page in store.scan_users(shard):
                digests = list(set(page) - seen)
                seen.update(digests)
                for header in map(read_header, await store.read_heads(digests)):
                    if header["event_count"]:
                        event_count += int(header["event_count"])
                        first_ms, last_ms = int(header["earliest_ms"]), int(header["latest_ms"])
                        self.first_ms = min(first_ms, self.first_ms or first_ms)
                        self.last_ms = max(last_ms, self.last_ms or last_ms)
        self.from_topic = event_count - self.from_file
