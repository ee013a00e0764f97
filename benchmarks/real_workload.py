"""Real listening events as a workload."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from benchmarks.results import require
from benchmarks.workload import Message, Workload


@dataclass(frozen=True)
class RealWorkload(Workload):
    """The events and artists in `directory`. The tracks' features are synthetic."""

    directory: str = ""

    def __str__(self) -> str:
        return f"real events of {self.events['user_id'].nunique():,} users, new profiles"

    @cached_property
    def events(self) -> pd.DataFrame:
        return self._read_table("events")

    def list_tracks(self) -> pd.DataFrame:
        return self._read_table("tracks")[["track_id", "artist_id"]]

    def generate_events(self, count: int, id_offset: int = 0) -> Iterator[Message]:
        events = self.events[id_offset : id_offset + count]
        lines = events.to_json(orient="records", lines=True).splitlines()
        return zip(events["user_id"].tolist(), lines, strict=True)

    def _read_table(self, name: str) -> pd.DataFrame:
        paths = sorted(Path(self.directory).glob(f"{name}.csv*"))
        require(paths, f"{self.directory} has no {name}.csv or {name}.csv.gz")
        return pd.read_csv(paths[0], dtype={"user_id": str, "track_id": str, "artist_id": str})
