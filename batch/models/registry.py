"""The models, by name."""

from collections.abc import Mapping

from pydantic import ValidationError

from daypart.batch.models import camf, splitting
from daypart.batch.models.auto import Auto
from daypart.batch.models.cbmf import CBMF
from daypart.batch.models.ease import EASE
from daypart.batch.models.estimator import Estimator
from daypart.batch.models.implicit_models import ALS, BPR
from daypart.batch.models.mf import BiasedMF
from daypart.batch.models.popularity import Popularity
from daypart.batch.models.recommender import Recommender
from daypart.batch.models.shrunk import Shrunk
from daypart.schemas.errors import DaypartError, format_validation_error

_ESTIMATORS: list[type[Estimator]] = [
    Auto,
    Shrunk,
    CBMF,
    BiasedMF,
    camf.CAMFC,
    camf.CAMFCI,
    camf.CAMFCC,
    camf.CAMFCU,
    camf.CAMFCUCI,
    camf.CAMFICS,
    splitting.UserSplitting,
    splitting.ItemSplitting,
    splitting.UserItemSplitting,
    BPR,
    splitting.UserSplittingBPR,
    Popularity,
    ALS,
    EASE,
]
MODELS = {estimator.name: estimator for estimator in _ESTIMATORS}


def create(name: str, settings: Mapping[str, object] | None = None, seed: int = 0) -> Recommender:
    """Create the untrained model `name`. `settings` override its defaults, and may be strings."""
    estimator = MODELS.get(name.lower().replace("_", "-"))
    if estimator is None:
        raise DaypartError(f"there is no model {name!r}; choose from {', '.join(MODELS)}")
    for setting in settings or {}:
        if setting not in estimator.model_fields:
            valid_names = ", ".join(estimator.model_fields) or "none"
            raise DaypartError(f"{estimator.name} has no setting {setting!r}; it has {valid_names}")
    try:
        return Recommender(estimator.model_validate(settings or {}), seed)
    except ValidationError as error:
        raise DaypartError(
            f"invalid setting for {estimator.name}: {format_validation_error(error)}"
        ) from None
