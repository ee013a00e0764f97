"""Turn the arguments of `train`, `evaluate` and `analyze` into names, rows and features."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from daypart.batch.evaluation.offline.contexts import (
    list_candidate_contexts,
    select_default_contexts,
)
from daypart.batch.files import ReadOptions, ReadReport, Source, read_ratings, read_tracks
from daypart.batch.models.data import RESERVED_COLUMNS
from daypart.batch.models.estimator import Estimator
from daypart.batch.models.feedback import convert_implicit_ratings
from daypart.batch.reporting.terminal import escape_control_characters
from daypart.ranking.features import FeatureSet
from daypart.schemas.errors import DaypartError
from daypart.schemas.settings import RankingSettings


def split_names(names: str | Sequence[str]) -> list[str]:
    """Return the distinct names in `"a,b"` or in `["a", "b,c"]`."""
    text = names if isinstance(names, str) else ",".join(names)
    return list(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))


def get_source_name(source: Source) -> str:
    """Return the name of `source` for titles and error messages."""
    return "a DataFrame" if isinstance(source, pd.DataFrame) else Path(source).name


def read_training_rows(
    data: Source,
    contexts: list[str] | None,
    estimators: Sequence[Estimator],
    settings: RankingSettings,
    options: ReadOptions,
    fold_column: str | None = None,
) -> tuple[pd.DataFrame, list[str]]:
    """Return the rows that `estimators` need and their contexts, and report the ignored columns.

    `contexts` holds column names, `all` or `none`. None selects the default contexts.
    """
    columns = list(filter(None, [fold_column, *(e.category_column for e in estimators)]))
    is_default = contexts is None
    if contexts is None:
        candidates = list_candidate_contexts(data, options)
        contexts = [name for name in dict.fromkeys(candidates) if name not in columns]
    contexts = [] if contexts == ["none"] else contexts
    names = None if contexts == ["all"] else list(dict.fromkeys(contexts + columns))
    reports: list[ReadReport] = []
    rows = read_ratings(data, names, replace(options, report=reports.append), settings=settings)
    for name in set(columns).difference(rows.columns):
        raise DaypartError(f"{get_source_name(data)} has no column {name!r}")
    ignored_columns = reports[0].ignored_columns
    if is_default:
        candidates, contexts = contexts, select_default_contexts(rows, contexts)
        ignored_columns += (unused := [name for name in candidates if name not in contexts])
        rows = rows.drop(columns=unused)
    elif names is None:
        feedback_columns = [] if "rating" in rows else ["count", "type"]
        excluded = [*RESERVED_COLUMNS, *columns, *feedback_columns]
        contexts = rows.columns.difference(excluded, sort=False).tolist()
    needs_ratings = any("plays" not in estimator.learns for estimator in estimators)
    rows, note = convert_implicit_ratings(rows, keep_binary=needs_ratings)
    if note:
        reports[0].warnings.append(note)
    if ignored_columns:
        names_text = escape_control_characters(", ".join(dict.fromkeys(ignored_columns)))
        reports[0].warnings.append(f"ignored columns (not in --context): {names_text}")
    options.report(reports[0])
    return rows, contexts


def read_track_features(
    source: Source, settings: RankingSettings, options: ReadOptions
) -> pd.DataFrame:
    """Return the scaled features, indexed by track ID. Of duplicate rows, the last is used."""
    if not settings.features:
        raise DaypartError("DAYPART_FEATURES names no features to read from the tracks")
    if not (chunks := list(read_tracks(source, settings, options))):
        raise DaypartError("the tracks file holds no tracks")
    table = pd.concat(chunks).drop_duplicates("track_id", keep="last")
    vectors = FeatureSet(settings).scale(table[settings.feature_columns].to_numpy(float))
    return pd.DataFrame(vectors, table["track_id"], settings.feature_columns).dropna()
