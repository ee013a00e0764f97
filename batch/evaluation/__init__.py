"""Offline evaluation, replay and the papers' experiments, on shared metrics and splits."""
