"""Lists to re-rank: read from a file, or made by a first-stage model."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from daypart.batch.evaluation.offline.experiment import Answers, Experiment
from daypart.batch.evaluation.splits import Fold, fold_name
from daypart.batch.files import ReadOptions, Source, detect_kind, read_queries, read_requests
from daypart.ranking.arrays import Bools, Floats, Ints
from daypart.schemas import limits
from daypart.schemas.errors import DaypartError
from daypart.schemas.settings import RankingSettings


@dataclass(frozen=True)
class Candidates:
    """Lists, best first, as flat arrays with one entry for each distinct candidate."""

    questions: pd.DataFrame  # one row a list: `user_id`, `fold`, and context columns
    owners: Ints  # each candidate's list, ascending
    ids: pd.Series[str]
    scores: Floats  # NaN where none was given

    @classmethod
    def of(cls, questions: pd.DataFrame, owners: Ints, ids: pd.Series[str], scores: Floats) -> Self:
        codes, distinct = pd.factorize(ids)
        firsts = ~pd.Series(owners * len(distinct) + codes).duplicated().to_numpy()
        return cls(questions, owners[firsts], ids[firsts], scores[firsts])

    def only(self, lists: Bools) -> Candidates:
        kept = lists[self.owners]
        owners = (np.cumsum(lists) - 1)[self.owners[kept]]
        return Candidates(self.questions[lists], owners, self.ids[kept], self.scores[kept])


def recommended(experiment: Experiment, spec: str, size: int, fold: Fold) -> Candidates:
    """A model's top items for each situation that has a relevant test item in this fold."""
    questions = experiment.questions.iloc[np.flatnonzero(Answers(experiment, fold).counts)]
    model = experiment.train(spec, fold)
    top = model.recommend(questions, size)
    owners, ranks = np.nonzero(top.items >= 0)
    ids = pd.Series(model.items[top.items[owners, ranks]])
    return Candidates(questions, owners, ids, top.scores[owners, ranks])


def lists_by_fold(
    given: Candidates, experiment: Experiment, column: str | None
) -> Callable[[Fold], Candidates]:
    """How to find a fold's lists. With no `column`, there is just one fold."""
    if not given.ids.isin(experiment.item_ids).any():
        raise DaypartError("none of the lists' tracks is in the data; do both use the same IDs?")
    if not given.questions["user_id"].isin(experiment.user_ids).any():
        raise DaypartError("none of the lists' users is in the data; do both use the same IDs?")
    period, times = experiment.split.period, given.questions.get("timestamp")
    if period and times is not None and times.between(*period, inclusive="right").any():
        raise DaypartError(
            "some lists are stamped within the test period, and so may know its plays. Use "
            "`daypart replay` or, if their recommender saw none of them, remove the timestamps"
        )
    if column is None:
        return lambda _: given
    names = given.questions[column].map(fold_name)
    if strays := set(names) - {fold.name for fold in experiment.split.folds}:
        raise DaypartError(f"a list is in the fold {min(strays)[:60]!r}, which the data lacks")
    return lambda fold: given.only((names == fold.name).to_numpy())


def read_lists(
    source: Source, columns: Sequence[str], settings: RankingSettings, options: ReadOptions
) -> Candidates:
    """Recommendation messages, or a table whose `top_N` column holds space-separated IDs.

    The questions have `user_id`, and those of `columns` that the file gives.
    """
    # Every list counts, however few rows its user has.
    options = replace(options, min_user_events=0, min_track_events=0)
    if detect_kind(source, options) == "requests":
        return _from_messages(source, columns, settings, options)
    table, questions = read_queries(source, columns, options, items=False, settings=settings)
    names = [name for name in table.columns if re.fullmatch(r"top_?\d*", name.lower())]
    if len(names) != 1:
        raise DaypartError(
            "lists must be recommendation messages, or a table with one column such as top_200 "
            "that holds space-separated IDs"
        )
    ids = table[names[0]].str.split().explode().dropna()
    owners = ids.index.to_numpy(np.int64)
    if np.bincount(owners).max(initial=0) > limits.CANDIDATES:
        raise DaypartError(f"a list may hold at most {limits.CANDIDATES:,} candidates")
    return Candidates.of(questions, owners, ids.astype("str"), np.full(len(ids), np.nan))


def _from_messages(
    source: Source, columns: Sequence[str], settings: RankingSettings, options: ReadOptions
) -> Candidates:
    rows, lengths, ids, scores = [], [], [], []
    for messages in read_requests(source, options):
        for message in messages:
            context, moment = message.get("context") or {}, message.get("timestamp")
            rows.append(
                {name: context.get(name) for name in columns}
                | {
                    "user_id": message["user_id"],
                    "timestamp": moment and moment.isoformat(),
                    "time_zone": message.get("time_zone"),
                }
            )
            lengths.append(len(message["candidates"]))
            ids += [candidate["track_id"] for candidate in message["candidates"]]
            scores += [candidate.get("score") for candidate in message["candidates"]]
    table = pd.DataFrame(rows, dtype=object).dropna(axis="columns", how="all")
    if "timestamp" in table and table["timestamp"].isna().any():
        table = table.drop(columns="timestamp")
    plain = ReadOptions(missing=options.missing)
    _, questions = read_queries(table, columns, plain, items=False, settings=settings)
    owners = np.repeat(np.arange(len(rows)), lengths)
    return Candidates.of(questions, owners, pd.Series(ids, dtype="str"), np.array(scores, float))
