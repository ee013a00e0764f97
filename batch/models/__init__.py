"""Recommenders: `create` one by name, `fit` it, then `predict`, `recommend` or `save`."""

from daypart.batch.models.recommender import Recommender
from daypart.batch.models.registry import MODELS, create
from daypart.batch.models.storage import load, save
from daypart.batch.models.top import TopK

__all__ = ["MODELS", "Recommender", "TopK", "create", "load", "save"]
