"""Parse one date, time or zone from text."""

import contextlib
import re
from datetime import date, datetime, timedelta
from functools import lru_cache

from pydantic import TypeAdapter, ValidationError

from daypart.schemas.messages import Timestamp
from daypart.schemas.zones import get_zone, normalize_zone_name

_MESSAGE_TIME: TypeAdapter[datetime] = TypeAdapter(Timestamp)
_DATETIME_PATTERN = re.compile(
    r"(?P<date>.+?)(?:,?[ T]+(?P<time>\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?:\s?[AP]M)?))?"
    r"\s*(?P<offset>Z|UTC|GMT|(?<=[\d M])[+-]\d\d:\d\d|(?<=:\d\d) ?[+-]\d{4})?",
    re.IGNORECASE,
)
# A spreadsheet's serial date among text dates, or an epoch time in scientific notation.
_LOSSY_NUMBER = re.compile(r"[3-5]\d{4}(\.\d+)?|[\d.]+[eE]\+\d+")
_UNAMBIGUOUS_DATES = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%d %B %Y", "%B %d %Y")
DATE_FORMATS = {
    "day-first": ("%d %m %Y", *_UNAMBIGUOUS_DATES),
    "month-first": ("%m %d %Y", *_UNAMBIGUOUS_DATES),
}
_TIME_FORMATS = ("%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%I:%M:%S%p", "%I:%M%p")


def parse_zone_name(text: str) -> str | None:
    """Normalize the zone name `text`, or return None if it is invalid."""
    try:
        return normalize_zone_name(text)
    except ValueError:
        return None


def parse_release_date(text: str, order: str | None) -> str | None:
    """Return `text` as an ISO date, "" if it is empty, or None if it is invalid or ambiguous.

    A year, or a year and month, means its first day. `order` is a key of `DATE_FORMATS`, if known.
    """
    with contextlib.suppress(ValueError):
        return date.fromisoformat(f"{text.removesuffix('.0')}-01-01"[:10]).isoformat()
    if re.fullmatch(r"[1-5]\d{4}", text):  # a spreadsheet's day number
        return (date(1899, 12, 30) + timedelta(days=int(text))).isoformat()
    if not text or text.isdigit():
        return None if text else ""
    orders = [order] if order in DATE_FORMATS else list(DATE_FORMATS)
    dates = {parsed.date() for key in orders if (parsed := parse_datetime(text, key))}
    return dates.pop().isoformat() if len(dates) == 1 else None


def parse_datetime(text: str, order: str) -> datetime | None:
    """Parse `text` as a message timestamp, or else by the explicit formats for `order`.

    `pandas.to_datetime(format="mixed", dayfirst=True)` takes 3 times as long, reads 2024/03/05
    as 3 May and 07:41 as today, and accepts 01/13/2024.
    """
    if _LOSSY_NUMBER.fullmatch(text):
        return None
    with contextlib.suppress(ValidationError):
        return _MESSAGE_TIME.validate_python(text)
    parts = _DATETIME_PATTERN.fullmatch(text) if len(text) < 64 else None
    if not parts:
        return None
    day = _try_formats(re.sub(r"[-/.,\s]+", " ", parts["date"]), DATE_FORMATS[order])
    time = _try_formats("".join((parts["time"] or "0:00").split()), _TIME_FORMATS)
    offset = (parts["offset"] or "").strip()
    implied_zone = "UTC" if offset.isalpha() else parse_zone_name(offset)
    if not day or not time or implied_zone is None:
        return None
    return datetime.combine(day, time.time(), get_zone(implied_zone) if implied_zone else None)


@lru_cache(maxsize=1 << 17)
def _try_formats(text: str, formats: tuple[str, ...]) -> datetime | None:
    for time_format in formats:
        with contextlib.suppress(ValueError):
            return datetime.strptime(text, time_format)
    return None
