"""Recommenders that take the same files and DataFrames as the commands."""

import secrets
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, get_args

import orjson
import pandas as pd

from daypart.batch.evaluation.offline.arguments import read_training_rows, split_names
from daypart.batch.files import ReadOptions, Source, read_queries
from daypart.batch.files.reading import DEFAULT_READ_OPTIONS
from daypart.batch.models import Recommender, create, load, save
from daypart.batch.models.data import encode_column
from daypart.batch.models.messages import build_recommendation_messages
from daypart.batch.models.selection import Selection, select_contexts
from daypart.batch.models.summary import build_training_report
from daypart.batch.reporting import Report
from daypart.ranking.arrays import Floats
from daypart.ranking.context import CLOCK_CONDITIONS
from daypart.schemas import limits
from daypart.schemas.errors import DaypartError
from daypart.schemas.messages import Recommendation, ScorerName
from daypart.schemas.settings import RankingSettings


@dataclass(eq=False)
class Model:
    """A trained recommender, from `train` or `Model.load`.

    Methods that read `rows` report missing contexts and unknown users and items on stderr.
    """

    recommender: Recommender
    selection: Selection | None = None

    def __repr__(self) -> str:
        trained = self.recommender.trained
        return f"<Model {trained.method.name}: {trained.rows:,} rows, contexts {trained.contexts}>"

    @classmethod
    def load(cls, directory: Path | str) -> Self:
        """Load the model that `save` or `daypart train` wrote to `directory`."""
        return cls(load(directory))

    def save(self, directory: Path | str) -> None:
        """Write the model to a new or empty `directory`, or replace the model there."""
        save(self.recommender, directory)

    def build_report(self, directory: str | None = None) -> Report:
        """Build the report of `daypart train`, which names `directory` if it is given."""
        return build_training_report(self.recommender, directory, self.selection)

    def predict(self, rows: Source, options: ReadOptions = DEFAULT_READ_OPTIONS) -> Floats:
        """Return a rating or score for each of `rows` (user, item and contexts), in order."""
        return self.predict_table(rows, options)["prediction"].to_numpy(copy=True)

    def predict_table(
        self, rows: Source, options: ReadOptions = DEFAULT_READ_OPTIONS
    ) -> pd.DataFrame:
        """Return the columns of `rows` as text, with a `prediction` column."""
        table, queries = self._read_queries(rows, options, items=True)
        return table.assign(prediction=self.recommender.predict(queries))

    def recommend(self, rows: Source, top: int = 100, **keywords: Any) -> list[Recommendation]:
        """Return the messages of `recommend_batches` as dicts, ready for `rerank_many`."""
        batches = self.recommend_batches(rows, top, **keywords)
        return [orjson.loads(message) for batch in batches for _, message in batch]

    def recommend_batches(
        self,
        rows: Source,
        top: int = 100,
        *,
        exclude_seen: bool = False,
        scorer: ScorerName | None = None,
        surface: str | None = None,
        unique_ids: bool = False,
        options: ReadOptions = DEFAULT_READ_OPTIONS,
    ) -> Iterator[list[tuple[bytes, bytes]]]:
        """Return `top` candidates for each of `rows`, in lazy batches of (user ID, JSON).

        `scorer` and `surface` set those fields of each message. Request IDs depend only on the
        messages, unless `unique_ids` makes them differ on every call.
        """
        if scorer not in (None, *get_args(ScorerName)):
            raise DaypartError(f"scorer {scorer!r} is not one of {', '.join(get_args(ScorerName))}")
        if surface is not None and not 1 <= len(surface) <= limits.ID_LENGTH:
            raise DaypartError(f"surface must have 1 to {limits.ID_LENGTH} characters")
        if not 1 <= top <= limits.CANDIDATES:
            raise DaypartError(f"top must be from 1 to {limits.CANDIDATES:,}, not {top}")
        table, queries = self._read_queries(rows, options, items=False)
        # The re-ranker may use dimensions that the model was not trained on.
        for name in (*CLOCK_CONDITIONS, *RankingSettings().dimensions):
            if name in table and name not in queries:
                queries[name] = table[name].fillna("").str.strip()
        fields = {key: value for key, value in [("scorer", scorer), ("surface", surface)] if value}
        id_seed = secrets.randbits(64) if unique_ids else 0
        return build_recommendation_messages(
            self.recommender, queries, top, exclude_seen, fields, id_seed
        )

    def _read_queries(
        self, rows: Source, options: ReadOptions, *, items: bool
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        trained = self.recommender.trained
        table, queries = read_queries(rows, trained.contexts, options, items=items)
        for name in trained.contexts:
            if name not in queries:
                print(f"daypart: the rows give no {name}, so it is averaged over", file=sys.stderr)
        for name, ids in {"user_id": trained.users, "item_id": trained.items}.items():
            if name in queries:
                is_unknown = encode_column(queries, name).find_indices(ids) == len(ids)
                if row_count := is_unknown.sum():
                    note = f"rows whose {name} is new to the model: {row_count:,}"
                    print(f"daypart: {note}", file=sys.stderr)
        return table, queries


def train(
    data: Source,
    model: str = "auto",
    *,
    contexts: str | Sequence[str] = (),
    select_context: bool = False,
    seed: int = 0,
    options: ReadOptions = DEFAULT_READ_OPTIONS,
    overrides: Mapping[str, object] | None = None,
    **model_settings: object,
) -> Model:
    """Train `model` on the ratings in `data` or, with no `rating` column, on its plays.

    `contexts` names the context columns, or is "all"; `select_context` keeps only those that help.
    The model's settings are keyword arguments, or a mapping in `overrides`.
    """
    recommender = create(model, {**(overrides or {}), **model_settings}, seed)
    rows, contexts = read_training_rows(
        data, split_names(contexts), [recommender.method], RankingSettings(), options
    )
    selection = select_contexts(recommender, rows, contexts) if select_context else None
    return Model(recommender.fit(rows, selection.selected if selection else contexts), selection)
