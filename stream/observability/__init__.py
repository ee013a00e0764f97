"""Logs, metrics and agent health."""
