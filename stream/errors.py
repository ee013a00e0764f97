"""Kafka and Redis errors."""

from daypart.schemas.errors import DaypartError


class ServiceError(DaypartError):
    """A Kafka or Redis request failed, and can be retried."""


class OutageError(ServiceError):
    """The service is down, slow or out of memory, so restarting the worker would not help."""


class OverloadError(ServiceError):
    """The worker rejected a request to bound its memory or its queue. It can be retried."""
