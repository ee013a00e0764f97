"""Reproductions of both papers' experiments, with their published figures."""
