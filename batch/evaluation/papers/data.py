"""The data directory, and the published figures."""

from pathlib import Path
from typing import Any

import orjson

from daypart.batch.files import ReadOptions
from daypart.schemas.errors import DaypartError
from daypart.schemas.settings import RankingSettings

PUBLISHED: dict[str, Any] = orjson.loads(Path(__file__).with_name("published.json").read_bytes())
SETTINGS = RankingSettings.model_construct()  # ignores the environment
OPTIONS = ReadOptions(report=lambda _: None)


class DataDirectory:
    """Finds files by name, up to two levels deep, and records the missing names."""

    def __init__(self, path: Path) -> None:
        if not path.is_dir():
            raise DaypartError(f"{path} is not a directory")
        self.path = path
        self.missing: dict[str, None] = {}

    def find_file(self, name: str, sibling: Path | None = None) -> Path | None:
        """Return the path of `name` or `name.gz`, searching only beside `sibling` if given."""
        root, depths = (sibling.parent, [""]) if sibling else (self.path, ["", "*/", "*/*/"])
        patterns = [f"{depth}{name}{suffix}" for depth in depths for suffix in ("", ".gz")]
        match = next((path for pattern in patterns for path in sorted(root.glob(pattern))), None)
        if match is None:
            self.missing[name] = None
        return match
