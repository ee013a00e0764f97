"""Resolve the conditions at a time: time of day, day type, and a message's own dimensions."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import repeat
from operator import attrgetter, sub
from typing import NamedTuple

import numpy as np
from xxhash import xxh32_intdigest

from daypart.ranking.arrays import Floats, Ints, factorize
from daypart.ranking.keys import compute_condition_code
from daypart.schemas.epoch import DAY_MS, EPOCH
from daypart.schemas.settings import RankingSettings
from daypart.schemas.zones import get_zone

TIMES_OF_DAY = ("night", "morning", "afternoon", "evening")
DAY_TYPES = ("weekday", "weekend")
CLOCK_CONDITIONS = {"time_of_day": (*TIMES_OF_DAY, "unknown"), "day_type": (*DAY_TYPES, "unknown")}

ABSENT = 0.0  # the code of a context for which a message has no value
OVERALL = 1.0  # the code of the condition that always holds

_TIME_OF_DAY_INDICES = {name: index for index, name in enumerate(TIMES_OF_DAY)}
_QUARTER_HOUR_MS = 900_000
_QUARTER_DAY_MS = 21_600_000
_MAX_QUARTER_HOUR = 60_000_000  # about 1,700 years, within datetime's range in any zone


class Condition(NamedTuple):
    context: str
    value: str


class ResolvedContext(NamedTuple):
    """Each dimension's value, and the resulting conditions by code."""

    dimensions: dict[str, str]
    conditions: dict[float, Condition]
    codes: tuple[float, ...]
    key: int  # a non-zero 32-bit hash of `codes`
    time_of_day: int  # an index into TIMES_OF_DAY, or 4 for any other value


def to_epoch_ms(moment: datetime) -> int:
    """Convert `moment` to epoch milliseconds. A naive datetime is UTC."""
    elapsed = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - EPOCH
    return elapsed.days * DAY_MS + elapsed.seconds * 1000 + elapsed.microseconds // 1000


def split_timestamps(moments: Sequence[datetime]) -> tuple[Ints, Sequence[timedelta | None]]:
    """Return `to_epoch_ms` and the UTC offset of each of `moments`."""
    is_utc = list(map(attrgetter("tzinfo"), moments)) == [UTC] * len(moments)
    offsets = [UTC.utcoffset(None)] * len(moments) if is_utc else [m.utcoffset() for m in moments]
    if not is_utc and None in offsets:
        moments = [moment if moment.tzinfo else moment.replace(tzinfo=UTC) for moment in moments]
    elapsed = list(map(sub, moments, repeat(EPOCH)))
    days, seconds, microseconds = (
        np.fromiter(map(attrgetter(name), elapsed), np.int64, len(elapsed))
        for name in ("days", "seconds", "microseconds")
    )
    return days * DAY_MS + seconds * 1000 + microseconds // 1000, offsets


def to_local_ms(times: Ints, zones: Sequence[str], default_zone: str) -> Ints:
    """Convert epoch-millisecond `times` to local time in `zones`; "" means `default_zone`."""
    local_times = [
        time + _get_offset_ms(name or default_zone, time // _QUARTER_HOUR_MS)
        for time, name in zip(times.tolist(), zones, strict=True)
    ]
    return np.array(local_times, np.int64)


def find_offsets_ms(times: Ints, names: list[str], indices: Ints, default_zone: str) -> Ints:
    """Return the UTC offset at each of `times` in the zone `names[indices[i]]`."""
    keys = times // _QUARTER_HOUR_MS * len(names) + indices
    _, rows, inverse = np.unique(keys, return_index=True, return_inverse=True)
    zones = [names[index] for index in indices[rows].tolist()]
    offsets: Ints = to_local_ms(times[rows], zones, default_zone) - times[rows]
    return offsets[inverse]


@lru_cache(maxsize=1 << 16)
def _get_offset_ms(name: str, quarter_hour: int) -> int:
    # Clocks change on the quarter hour, so one lookup serves all events within it.
    quarter_hour = max(-_MAX_QUARTER_HOUR, min(quarter_hour, _MAX_QUARTER_HOUR))
    offset = (EPOCH + timedelta(minutes=15 * quarter_hour)).astimezone(get_zone(name)).utcoffset()
    return int(offset.total_seconds() * 1000) if offset else 0


def compute_week_slots(local_times: Ints) -> Ints:
    """Return each time's six-hour slot, from 0 (Monday night) to 27 (Sunday evening)."""
    return (local_times // _QUARTER_DAY_MS + 12) % 28  # 1970 began on a Thursday


def get_clock_dimensions(slot: int) -> dict[str, str]:
    """Return the time of day and the day type of a week `slot`."""
    return {"time_of_day": TIMES_OF_DAY[slot % 4], "day_type": DAY_TYPES[slot >= 20]}


class ContextResolver:
    """The configured contexts, most specific first: the order in which centroids are tried."""

    def __init__(self, settings: RankingSettings) -> None:
        self.names = sorted(settings.contexts, key=_compute_generality)
        self.dimensions = list(dict.fromkeys(["time_of_day", *settings.dimensions]))
        self._get_context = lru_cache(maxsize=1 << 14)(self._build_context)
        self._week = [self._build_context(slot, *[""] * len(self.dimensions)) for slot in range(28)]
        self._week_codes = np.array([context.codes for context in self._week])
        unknown = ["unknown" * (name in CLOCK_CONDITIONS) for name in self.dimensions]
        codes = {*self._week_codes.ravel().tolist(), *self._build_context(0, *unknown).codes}
        self.clock_codes = np.array(sorted(codes - {ABSENT}))  # OVERALL is one of them

    def extract_columns(
        self, contexts: Sequence[Mapping[str, object] | None]
    ) -> dict[str, list[str]]:
        """Convert the `context` objects of messages to one string column per dimension."""
        if not any(contexts):
            return {}
        return {
            name: [_format_value(context.get(name)) if context else "" for context in contexts]
            for name in self.dimensions
        }

    def resolve(
        self, local_times: Ints, columns: Mapping[str, Sequence[str]]
    ) -> tuple[list[ResolvedContext], Ints, Floats]:
        """Return a list of contexts, each time's index among them, and each time's codes.

        The codes are `[len(local_times), 1 + contexts]`: OVERALL, then one for each of `names`.
        """
        slots = compute_week_slots(local_times)
        if not columns:
            return self._week, slots, self._week_codes.take(slots, axis=0)
        blank = [""] * len(local_times)
        values = (columns.get(name, blank) for name in self.dimensions)
        keys, indices = factorize(zip(slots.tolist(), *values, strict=True))
        resolved = [self._get_context(*key) for key in keys]
        codes = np.array([context.codes for context in resolved], np.float64)
        return resolved, indices, codes.reshape(len(keys), 1 + len(self.names))[indices]

    def _build_context(self, slot: int, *message_values: str) -> ResolvedContext:
        clock = get_clock_dimensions(slot)
        dimensions = {
            name: (value.lower() or clock[name]) if name in clock else value
            for name, value in zip(self.dimensions, message_values, strict=True)
            if value or name in clock
        }
        conditions, codes = {}, [OVERALL]
        for name in self.names:
            values = [dimensions.get(dimension, "") for dimension in name.split("+")]
            if all(values):
                condition = Condition(name, _join_values(values))
                codes.append(compute_condition_code(*condition))
                conditions[codes[-1]] = condition
            else:
                codes.append(ABSENT)
        key = xxh32_intdigest(np.array(codes)) or 1
        time_of_day = _TIME_OF_DAY_INDICES.get(dimensions["time_of_day"], len(TIMES_OF_DAY))
        return ResolvedContext(dimensions, conditions, tuple(codes), key, time_of_day)


def _compute_generality(context: str) -> tuple[int, bool]:
    dimensions = context.split("+")
    return -len(dimensions), all(name in CLOCK_CONDITIONS for name in dimensions)


def _join_values(values: list[str]) -> str:
    if len(values) == 1:
        return values[0]
    return "+".join(value.replace("\\", "\\\\").replace("+", "\\+") for value in values)


def _format_value(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)
