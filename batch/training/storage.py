"""Weights directories. One file holds everything, so that replacing it is atomic."""

from pathlib import Path

from daypart.batch.files import open_output
from daypart.ranking.weights import Weights
from daypart.schemas.errors import DaypartError

FILE_NAME = "weights.daypart"


def check_destination(directory: Path | str) -> None:
    """Raise `DaypartError` unless `directory` is absent, empty or a weights directory."""
    directory = Path(directory)
    existing = next(path for path in (directory, *directory.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise DaypartError(f"{directory} is a file, or is under one, and weights need a directory")
    if directory.exists() and any(directory.iterdir()) and not (directory / FILE_NAME).is_file():
        raise DaypartError(f"{directory} is not empty and is not a weights directory")


def save_weights(weights: Weights, directory: Path | str) -> None:
    """Write `weights` to `directory`, replacing any earlier weights."""
    check_destination(directory)
    Path(directory).mkdir(parents=True, exist_ok=True)
    with open_output(Path(directory, FILE_NAME)) as file:
        file.write(weights.to_bytes())


def load_weights(directory: Path | str) -> Weights:
    """Read the weights in `directory`."""
    path = Path(directory, FILE_NAME)
    if not path.is_file():
        raise DaypartError(f"{directory} is not a weights directory: make one with `daypart fit`")
    try:
        return Weights.from_bytes(path.read_bytes())
    except DaypartError as error:
        raise DaypartError(f"{path}: {error}") from None
