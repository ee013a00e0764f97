"""The baseline that every ranking model should beat."""

import numpy as np

from daypart.batch.models.data import Interactions
from daypart.batch.models.estimator import Estimator, Scorer
from daypart.batch.models.terms import Design, build_biases


class Popularity(Estimator):
    """A non-personalised ranking by play count.

        score(i) = ln(1 + plays of i)

    Cremonesi, Koren and Turrin, "Performance of Recommender Algorithms on Top-N Recommendation
    Tasks", 2010.
    """

    name = "popularity"
    is_ranking_only = True

    def learn(self, dataset: Interactions, rng: np.random.Generator) -> Scorer:
        return Design(dataset).build_scorer([build_biases("item", dataset.log_plays)])
