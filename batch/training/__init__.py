"""Fit the blend's weights on a log, and store them in a directory."""

from daypart.batch.training.fitting import FitResult, fit_weights
from daypart.batch.training.storage import check_destination, load_weights, save_weights

__all__ = ["FitResult", "check_destination", "fit_weights", "load_weights", "save_weights"]
