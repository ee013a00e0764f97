"""The default contexts of `evaluate`: the columns that describe a row's situation."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from daypart.batch.files import ReadOptions, ReadReport, Source, carskit, nested, values
from daypart.batch.files.layouts import find_timestamp, read_rows
from daypart.batch.files.rows import Rows

_MAX_CONDITIONS = 25  # the hours of a day, and the empty cell
_EVENT_FIELDS = ("user_id", "track_id", "timestamp", "time_zone", "event_id", "ms_played")
_MIN_ROWS_PER_CONDITION = 5
_MAX_CONDITION_LENGTH, _MAX_CONDITION_WORDS = 40, 4
_MAX_EXPLAINED_VARIANCE = 0.5  # of the ratings; a column that explains more restates them
_MIN_VARIATION = 0.1  # within a group, relative to a shuffled column's
# Words in a column's name that mark an identifier, free text, a split or the row's outcome.
_EXCLUDED_WORDS = re.compile(
    r"(session|user|item|track)?ids?|[gu]uid|ur[il]|ip|e?mail|title|text|comments?|reviews?|notes?"
    r"|folds?|split|train|test|label|target|outcome|ratings?|rated|scores?|stars?|feedback|end"
    r"|skip\w*|(dis|un)?like[ds]?|loved?|favou?rite\w*|saved|thumbs?|complet\w+|finish\w*"
    r"|click\w*|played|listened"
)


def list_candidate_contexts(source: Source, options: ReadOptions) -> list[str]:
    """List the columns of the first chunk of `source` that hold conditions, and `time_of_day`."""
    with ReadReport(source, replace(options, skip_bad_rows=True, report=lambda _: None)) as report:
        for rows in carskit.convert_to_compact(read_rows(report, ())):
            nested.expand_objects(rows, "context")
            clock = ["time_of_day"] if find_timestamp(rows) else []
            feedback = ["rating"] if rows.lookup_column("rating") else ["type", "count"]
            for field in (*_EVENT_FIELDS, *feedback):
                rows.find_column(field)
            names = [name for name in rows.list_unused() if _holds_conditions(rows, name)]
            return [name.removeprefix("context.") for name in names] + clock
    return []


def select_default_contexts(rows: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """Return those of the columns `names` that vary, and are neither attributes nor labels."""
    return [name for name in names if name == "time_of_day" or _is_context(rows, name)]


def _holds_conditions(rows: Rows, name: str) -> bool:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    if any(_EXCLUDED_WORDS.fullmatch(word.lower()) for word in words):
        return False
    cells = rows.cells[name]
    if isinstance(cells, list) and any(isinstance(cell, list | dict) for cell in cells):
        return False
    conditions = values.read_text(rows, name).drop_null().unique()
    return len(conditions) <= _MAX_CONDITIONS and all(
        len(text) <= _MAX_CONDITION_LENGTH and len(text.split()) <= _MAX_CONDITION_WORDS
        for text in conditions.to_pylist()
    )


def _is_context(rows: pd.DataFrame, name: str) -> bool:
    codes, conditions = pd.factorize(rows[name].fillna(""))
    if not 2 <= len(conditions) <= min(_MAX_CONDITIONS, len(rows) // _MIN_ROWS_PER_CONDITION):
        return False
    if "rating" in rows:
        condition_means = rows["rating"].groupby(codes).transform("mean")
        if condition_means.var() > _MAX_EXPLAINED_VARIANCE * rows["rating"].var():
            return False
    # An item's attribute, such as its genre, would tell a model which items a test row has.
    labels = rows.columns.intersection(["rating", "count"])
    keys = [
        "user_id",
        "item_id",
        *(key for key in labels if rows[key].nunique() <= _MAX_CONDITIONS),
    ]
    return not any(_is_determined_by(pd.Series(codes, rows.index), rows[key]) for key in keys)


def _is_determined_by(codes: pd.Series[int], keys: pd.Series[str]) -> bool:
    """Return whether `codes` are nearly constant among the rows that share one of `keys`."""
    groups = codes.groupby(keys)
    mismatch_count = (codes != groups.transform("first")).sum()
    mismatch_rate_by_chance = 1 - np.square(codes.value_counts(normalize=True)).sum()
    expected_count = (len(codes) - groups.ngroups) * mismatch_rate_by_chance
    return bool(mismatch_count < _MIN_VARIATION * expected_count)
