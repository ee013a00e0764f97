"""Scoring with a trained factor model, shared by the batch job and the worker."""
