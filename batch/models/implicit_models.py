"""ALS and BPR, trained by the `implicit` library."""

from typing import Any

import numpy as np
from pydantic import Field

from daypart.batch.models.data import TIE_WEIGHT, Interactions, to_scipy
from daypart.batch.models.estimator import MAX_EPOCHS, MAX_FACTORS, Estimator, Scorer
from daypart.batch.models.terms import Design, build_biases
from daypart.batch.progress import show_progress
from daypart.schemas.errors import DaypartError


class ALS(Estimator):
    """Weighted matrix factorisation, by alternating least squares. It ignores context.

        loss = Σ_ui c_ui · (played_ui − p_u·q_i)² + λ · (‖p‖² + ‖q‖²)

    with c_ui = 1 + alpha · log2(1 + plays_ui).

    Hu, Koren and Volinsky, "Collaborative Filtering for Implicit Feedback Datasets", 2008.
    """

    name = "als"
    is_ranking_only = True

    factors: int = Field(default=64, ge=1, le=MAX_FACTORS)
    epochs: int = Field(default=15, ge=1, le=MAX_EPOCHS)
    regularization: float = Field(default=20, gt=0, le=1e9)
    alpha: float = Field(default=4, ge=0, le=1e6)

    def learn(self, dataset: Interactions, rng: np.random.Generator) -> Scorer:
        from implicit.cpu.als import AlternatingLeastSquares
        from threadpoolctl import threadpool_limits

        confidence = to_scipy(dataset.pairs, len(dataset.items))[:-1]
        confidence.data = 1 + self.alpha * np.log2(1 + confidence.data)
        with threadpool_limits(1, "blas"):  # implicit runs its own threads
            als = AlternatingLeastSquares(
                self.factors, self.regularization, iterations=self.epochs, random_state=rng
            )
            _fit_with_progress(als, confidence, self.name)
        tie_breakers = build_biases("item", TIE_WEIGHT * dataset.log_plays)
        return Design(dataset).build_scorer([tie_breakers], als.user_factors, als.item_factors)


class BPR(Estimator):
    """Bayesian personalised ranking. It ignores context, and how often a track was played.

        maximise Σ ln sigmoid(x_ui − x_uj) − λ‖θ‖²,  x_ui = b_i + p_u·q_i

    over each track i that u played and a track j that u did not.

    Rendle, Freudenthaler, Gantner and Schmidt-Thieme, "BPR: Bayesian Personalized Ranking from
    Implicit Feedback", 2009.
    """

    name = "bpr"
    is_ranking_only = True

    factors: int = Field(default=64, ge=1, le=MAX_FACTORS)
    epochs: int = Field(default=100, ge=1, le=MAX_EPOCHS)
    learning_rate: float = Field(default=0.05, gt=0, le=1)
    regularization: float = Field(default=0.01, ge=0, le=100)

    def learn(self, dataset: Interactions, rng: np.random.Generator) -> Scorer:
        from implicit.cpu.bpr import BayesianPersonalizedRanking

        bpr = BayesianPersonalizedRanking(
            self.factors,
            self.learning_rate,
            self.regularization,
            iterations=self.epochs,
            num_threads=1,  # parallel updates race, which makes training nondeterministic
            random_state=rng,
        )
        _fit_with_progress(bpr, to_scipy(dataset.pairs, len(dataset.items))[:-1], self.name)
        users, items = bpr.user_factors[:, :-1], bpr.item_factors[:, :-1]
        return Design(dataset).build_ranking_scorer(bpr.item_factors[:, -1], users, items)


def _fit_with_progress(model: Any, plays: Any, name: str) -> None:
    from implicit.recommender_base import ModelFitError

    try:
        with show_progress(None, name, total=model.iterations, unit="epoch") as bar:
            model.fit(plays, show_progress=False, callback=lambda *_: bar.update())
    except ModelFitError:
        raise DaypartError(f"{name} diverged: use settings closer to the defaults") from None
