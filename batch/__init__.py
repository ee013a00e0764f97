"""Offline work: file readers, recommenders, replay, evaluation and reports."""
