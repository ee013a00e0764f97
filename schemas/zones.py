"""Time zones, named by an IANA key or by a fixed offset such as `+05:30`."""

import re
from datetime import timedelta, timezone, tzinfo
from functools import cache, lru_cache
from zoneinfo import ZoneInfo, available_timezones

_OFFSET = re.compile(r"([+-])([01][0-9]|2[0-3]):?([0-5][0-9])?")


@cache
def _load_iana_names() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones() - {"localtime"}}


@lru_cache(maxsize=4096)
def normalize_zone_name(text: str) -> str:
    """Return the canonical name of the zone `text`. Empty text, meaning no zone, stays empty."""
    if not text:
        return ""
    if offset := _OFFSET.fullmatch(text):
        return f"{offset[1]}{offset[2]}:{offset[3] or '00'}"
    if name := _load_iana_names().get(text.lower()):
        return name
    raise ValueError("not a time zone; use a name like Europe/Berlin or an offset like +02:00")


@lru_cache(maxsize=4096)
def format_offset(offset: timedelta | None) -> str:
    """Format a UTC `offset` as a zone name, or as "" if it is zero or None."""
    if not offset:
        return ""
    hours, minutes = divmod(int(abs(offset).total_seconds()) // 60, 60)
    return f"{'-' if offset < timedelta(0) else '+'}{hours:02}:{minutes:02}"


@cache
def get_zone(name: str) -> tzinfo:
    """Return the zone with the canonical `name`."""
    if offset := _OFFSET.fullmatch(name):
        magnitude = timedelta(hours=int(offset[2]), minutes=int(offset[3]))
        return timezone(magnitude if offset[1] == "+" else -magnitude)
    return ZoneInfo(name)
