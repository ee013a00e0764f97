"""Explanations of a response: each item's score, and each dropped candidate."""

import numpy as np

from daypart.ranking.arrays import Floats, Ints
from daypart.ranking.candidates import CandidateBatch
from daypart.ranking.catalog import TrackData
from daypart.ranking.rules.apply import RankedBatch
from daypart.ranking.rules.registry import ADJUSTMENT_NAMES, FILTER_NAMES
from daypart.ranking.scorers.base import Scorer
from daypart.schemas.messages import Explanation, RerankedList

CLOSEST_FEATURE_COUNT = 3


def add_explanations(
    response: RerankedList,
    columns: list[str],
    batch: CandidateBatch,
    tracks: TrackData,
    scorer: Scorer,
    ranked: RankedBatch,
    i: int,
) -> None:
    """Add `dropped` and each item's `explanation` to `response`, which is list `i` of `batch`.

    `columns` names the features of `tracks`.
    """
    start, end = batch.bounds[i : i + 2].tolist()
    signals, contributions = scorer.compute_contributions(i)
    explanations = _build_explanations(
        [*signals, *ADJUSTMENT_NAMES],
        np.hstack((contributions, ranked.adjustments[start:end])),
        columns,
        tracks.features[start:end] - scorer.get_centroid(i),
        ranked.order[ranked.bounds[i] : ranked.bounds[i + 1]] - start,
    )
    for item, explanation in zip(response["items"], explanations, strict=True):
        item["explanation"] = explanation
    response["dropped"] = [
        {
            "track_id": batch.track_ids[index],
            "original_rank": int(batch.original_ranks[index]),
            "rule": FILTER_NAMES[code - 1],
        }
        for index, code in enumerate(ranked.filters[start:end].tolist(), start)
        if code
    ]


def _build_explanations(
    signals: list[str], contributions: Floats, columns: list[str], offsets: Floats, order: Ints
) -> list[Explanation]:
    """Explain the candidates in `order`, omitting signals that contribute zero.

    `contributions` is `[candidates, signals]`; `offsets` from the centroid `[candidates, columns]`.
    """
    squares = offsets**2
    has_features = np.isfinite(squares.sum(axis=1))
    mean_squares = squares[has_features].sum(axis=0) / max(has_features.sum(), 1)
    # A track's closest features are those whose squared offset is furthest below the list's mean.
    closest = np.lexsort((squares, squares - mean_squares))[:, :CLOSEST_FEATURE_COUNT].tolist()
    largest_first = np.argsort(-np.abs(contributions), kind="stable").tolist()
    terms = contributions.tolist()
    return [
        {
            "contributions": {signals[j]: terms[i][j] for j in largest_first[i] if terms[i][j]},
            "closest_features": [columns[j] for j in closest[i]] if has_features[i] else [],
        }
        for i in order.tolist()
    ]
