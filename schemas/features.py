"""The entries of `DAYPART_FEATURES`."""

import re
from typing import NamedTuple, Self

SPOTIFY_RANGES = {
    "acousticness": (0.0, 1.0),
    "danceability": (0.0, 1.0),
    "energy": (0.0, 1.0),
    "instrumentalness": (0.0, 1.0),
    "liveness": (0.0, 1.0),
    "loudness": (-40.0, 0.0),
    "speechiness": (0.0, 1.0),
    "tempo": (0.0, 220.0),
    "valence": (0.0, 1.0),
}
_NUMBER = r"-?[0-9]+(?:\.[0-9]+)?"
_FEATURE = re.compile(rf"(\w+)(?:\[([1-9][0-9]{{0,3}})\]|:({_NUMBER}):({_NUMBER}))?")


class Feature(NamedTuple):
    """A named number, or an embedding of `size` numbers. A `range` is scaled onto [0, 1]."""

    name: str
    size: int | None
    range: tuple[float, float] | None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse `text`, which is `name`, `name:low:high` or `name[size]`."""
        match = _FEATURE.fullmatch(text)
        if not match or (match[3] and float(match[3]) >= float(match[4])):
            raise ValueError(f"{text!r} is not `name`, `name:low:high` or `name[size]`")
        name, size, low, high = match.groups()
        if size:
            return cls(name, int(size), None)
        return cls(name, None, (float(low), float(high)) if low else SPOTIFY_RANGES.get(name))

    @property
    def columns(self) -> list[str]:
        """The column name of each of its values."""
        return [f"{self.name}_{i}" for i in range(self.size)] if self.size else [self.name]
