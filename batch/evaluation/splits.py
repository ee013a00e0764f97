"""Train/test splits."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import numpy as np
import pandas as pd
from pydantic import TypeAdapter, ValidationError

from daypart.ranking.arrays import Bools, Ints
from daypart.ranking.context import to_epoch_ms
from daypart.schemas.errors import DaypartError
from daypart.schemas.messages import Timestamp

MAX_FOLDS = 100
_TEST_SHARE = 0.2


@dataclass(frozen=True, eq=False)
class Fold:
    name: str
    train: Bools
    test: Bools


class Split(NamedTuple):
    description: str
    folds: list[Fold]
    period: tuple[int, int] | None = None  # a time split's test period, in epoch milliseconds


def index_groups(rows: pd.DataFrame, keys: list[str]) -> Ints:
    """Return each row's index among the distinct values of the columns `keys`, by first use."""
    if not keys:
        return np.zeros(len(rows), np.int64)
    return np.asarray(rows.groupby(keys, sort=False).ngroup(), np.int64)


def normalize_fold_name(text: str) -> str:
    """Strip the `.0` that an integer column with missing values gains when it is saved."""
    return text.removesuffix(".0")


def split_randomly(rows: pd.DataFrame, count: int = 5, seed: int = 0) -> Split:
    """Split into `count` random folds. A user's plays of one track share one, to avoid leakage."""
    units = np.arange(len(rows)) if "rating" in rows else index_groups(rows, ["user_id", "item_id"])
    max_count = min(int(units.max()) + 1, MAX_FOLDS)
    if not 2 <= count <= max_count:
        raise DaypartError(f"{count} folds: use at least 2, and for these rows at most {max_count}")
    if seed < 0:
        raise DaypartError("seed can't be negative")
    assignment = np.random.default_rng(seed).permutation(units.max() + 1)[units] % count
    folds = [Fold(str(n + 1), assignment != n, assignment == n) for n in range(count)]
    return Split(f"{count} random folds", folds)


def split_by_column(rows: pd.DataFrame, column: str) -> Split:
    """Split into the folds that `column` names. Rows with an empty value are in neither set."""
    codes, texts = pd.factorize(rows[column])
    merged, names = pd.factorize(texts.map(normalize_fold_name))
    codes, used = merged[codes], (rows[column] != "").to_numpy()
    named = sorted((len(name), name, code) for code, name in enumerate(names) if name)
    if not 2 <= len(named) <= MAX_FOLDS:
        raise DaypartError(
            f"the column {column!r} must name 2 to {MAX_FOLDS} folds, not {len(named):,}"
        )
    folds = [Fold(name, used & (codes != code), codes == code) for _, name, code in named]
    return Split(f"{len(folds)} folds from the column {column}", folds)


def split_by_time(rows: pd.DataFrame, since: datetime | str | None = None) -> Split:
    """Test on the rows from `since` on; by default, on the latest fifth."""
    try:
        start_time = TypeAdapter(Timestamp | None).validate_python(since)
    except ValidationError:
        raise DaypartError(f"--since {since!r} is not a time such as 2024-07-01") from None
    if "timestamp" not in rows:
        raise DaypartError("a time split needs a timestamp column")
    times = rows["timestamp"].to_numpy()
    default_start = np.quantile(times, 1 - _TEST_SHARE, method="higher")
    start = to_epoch_ms(start_time) if start_time else int(default_start)
    start_text = f"{np.datetime64(start, 'ms').astype('datetime64[m]')}Z"
    test = times >= start
    if test.all() or not test.any():
        raise DaypartError(f"no rows are {'before' if test.all() else 'after'} {start_text}")
    return Split(f"tested from {start_text}", [Fold("", ~test, test)], (start, int(times.max())))
