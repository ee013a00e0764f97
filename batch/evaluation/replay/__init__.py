"""Replay a log in time order, through the same ranking code as the worker."""

from daypart.batch.evaluation.replay.batches import ReplayBatch, iterate_batches
from daypart.batch.evaluation.replay.first_stage import FirstStage
from daypart.batch.evaluation.replay.log import ReplayLog, open_log
from daypart.batch.evaluation.replay.relevance import Relevance

__all__ = ["FirstStage", "Relevance", "ReplayBatch", "ReplayLog", "iterate_batches", "open_log"]
