"""Parse the times that options such as `--since` take."""

import re
from contextlib import suppress
from datetime import datetime

from pydantic import TypeAdapter, ValidationError

from daypart.ranking.context import to_epoch_ms
from daypart.schemas.errors import DaypartError
from daypart.schemas.messages import Timestamp

_TIMESTAMP: TypeAdapter[datetime] = TypeAdapter(Timestamp)


def parse_time_ms(value: str | float | datetime) -> int:
    """Parse `value`, in any form that a message's `timestamp` takes, to epoch milliseconds."""
    if not re.fullmatch(r"[0-9]{4,8}", str(value)):  # a year or a date would parse as 1970
        with suppress(ValidationError):
            return to_epoch_ms(_TIMESTAMP.validate_python(value))
    raise DaypartError(f"{value!r} is not a time; write it like 2024-07-01 or 2024-07-01T06:00:00Z")
