"""Model directories: metadata in `model.json` and arrays in `model.npz`, with no pickles."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pandas as pd

from daypart.batch.files import open_output
from daypart.batch.models.ease import EaseScorer
from daypart.batch.models.estimator import Scorer, Trial
from daypart.batch.models.factor_scorer import FactorScorer
from daypart.batch.models.recommender import Recommender, TrainingResult
from daypart.batch.models.registry import create
from daypart.batch.models.splitting import SplitScorer
from daypart.ranking.factor_model.slots import Arrays, Sparse
from daypart.schemas.errors import DaypartError

FORMAT, VERSION = "daypart-model", 1
_METADATA, _ARRAYS = "model.json", "model.npz"
_SCORERS: list[type[Scorer]] = [FactorScorer, EaseScorer, SplitScorer]


def check_destination(directory: Path) -> None:
    """Raise `DaypartError` unless `directory` is absent, empty or a model directory."""
    if directory.exists() and not directory.is_dir():
        raise DaypartError(f"{directory} is a file, and a model needs a directory")
    if directory.exists() and any(directory.iterdir()) and _read_metadata(directory) is None:
        raise DaypartError(f"{directory} is not empty and is not a model directory: choose another")


def save(model: Recommender, directory: Path | str) -> None:
    """Write `model` to a new or empty `directory`, or atomically replace the model there."""
    directory, trained = Path(directory), model.trained
    check_destination(directory)
    metadata = {
        "format": FORMAT,
        "version": VERSION,
        "model": trained.method.name,
        "settings": trained.method.model_dump(mode="json"),
        "seed": model.seed,
        "contexts": trained.contexts,
        "rows": trained.rows,
        "users": len(trained.users),
        "items": len(trained.items),
        "rating_range": trained.rating_range,
        "trials": [trial._asdict() for trial in trained.trials],
    }
    # The arrays include the metadata, so that one rename replaces the whole model.
    names = {key: getattr(trained, key).tolist() for key in ("users", "items", "untrained_users")}
    header = orjson.dumps(metadata | names | {"scorer": trained.scorer.kind})
    arrays = trained.scorer.to_arrays() | trained.seen.to_arrays("seen")
    directory.mkdir(parents=True, exist_ok=True)
    with open_output(directory / _METADATA) as text, open_output(directory / _ARRAYS) as file:
        text.write(orjson.dumps(metadata, option=orjson.OPT_INDENT_2) + b"\n")
        np.savez(file, allow_pickle=False, header=np.frombuffer(header, np.uint8), **arrays)


def load(directory: Path | str) -> Recommender:
    """Load the model that `save` wrote to `directory`."""
    directory = Path(directory)
    metadata = _read_metadata(directory)
    if metadata is None:
        raise DaypartError(f"{directory} is not a model directory: create one with `daypart train`")
    if metadata.get("version") != VERSION:
        raise DaypartError(
            f"{directory} holds a model of format version {metadata.get('version')!r}, and this "
            f"Daypart reads version {VERSION}: train it again"
        )
    try:
        with (directory / _ARRAYS).open("rb") as file, np.lib.npyio.NpzFile(file) as stored:
            return _restore_model(dict(stored))
    except FileNotFoundError, EOFError, KeyError, ValueError, zipfile.BadZipFile:
        raise DaypartError(f"{directory / _ARRAYS} is missing or corrupt: retrain") from None


def _restore_model(arrays: Arrays) -> Recommender:
    header = orjson.loads(arrays["header"].tobytes())
    estimator = create(header["model"], header["settings"]).method
    trained = TrainingResult(
        method=estimator,
        trials=[Trial(**trial) for trial in header["trials"]],
        rows=header["rows"],
        contexts=header["contexts"],
        rating_range=header["rating_range"] and tuple(header["rating_range"]),
        users=pd.Index(header["users"], dtype="str"),
        items=pd.Index(header["items"], dtype="str"),
        untrained_users=pd.Index(header.get("untrained_users", []), dtype="str"),
        seen=Sparse.from_arrays(arrays, "seen"),
        scorer={scorer.kind: scorer for scorer in _SCORERS}[header["scorer"]].from_arrays(arrays),
    )
    return Recommender(estimator, header["seed"], trained)


def _read_metadata(directory: Path) -> dict[str, Any] | None:
    try:
        metadata = orjson.loads((directory / _METADATA).read_bytes())
    except FileNotFoundError, NotADirectoryError, orjson.JSONDecodeError:
        return None
    is_model = isinstance(metadata, dict) and metadata.get("format") == FORMAT
    return metadata if is_model else None
