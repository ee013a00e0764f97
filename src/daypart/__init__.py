"""Daypart: a streaming re-ranking sidecar for music services. `daypart.api` is the public API."""
