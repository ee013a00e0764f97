"""Operator tasks: diagnostics, erasure, rebuilds and dead letters."""
