"""Parse timestamps and time zones."""

import re
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from daypart.batch.files import numeric, values
from daypart.batch.files.dates import DATE_FORMATS, parse_datetime, parse_zone_name
from daypart.batch.files.ids import expand_exponents
from daypart.batch.files.rows import Array, Mask, Rows
from daypart.batch.files.text_search import matches_all
from daypart.schemas.epoch import DAY_MS, EPOCH
from daypart.schemas.field_values import convert_offset
from daypart.schemas.zones import format_offset, get_zone, normalize_zone_name

_MS = timedelta(milliseconds=1)
# The years 1 to 9999, less a day at each end, so that a time exists in every zone.
_MIN_MS, _MAX_MS = -62_135_510_400_000, 253_402_214_399_999
_MAX_EPOCH_SECONDS = 2e10  # pydantic reads a larger number as milliseconds
_SERIAL_OF_1970 = 25_569
_PLACEHOLDER_END_MS = 365 * DAY_MS  # 1971
_PLAUSIBLE_START_MS = 20 * 365 * DAY_MS  # 1990
_PLAIN_NUMBER = r"^-?\d{1,15}(\.\d+)?$"
_INVALID_TIME = "is not a time; write it like 2024-03-05T07:41:00Z, or as epoch seconds"


class Times(NamedTuple):
    """A timestamp column. Each array has shape (rows,)."""

    ms: NDArray[np.int64]  # since the epoch
    is_present: Mask
    is_naive: Mask  # true where a timestamp has no offset
    zones: Array  # the zone that each timestamp implies, or ""


def read_times(
    rows: Rows, name: str, *, required: bool = True, default_zone: str | None = None
) -> Times:
    """Read the column `name` as epoch milliseconds.

    A time with no offset is in --local-times, or else `default_zone`, or else UTC.
    """
    array = values.to_array(rows.cells[name])
    if pa.types.is_timestamp(array.type):
        times = _convert_timestamps(array)
    else:
        times = _parse_time_column(rows, name, values.read_text(rows, name))
    if required and rows.report.layout:  # such as Last.fm's track that is playing now
        rows.drop_rows(~times.is_present, "rows with no usable time")
    elif required:
        rows.reject_values(~times.is_present, name, "is empty")
    if required:
        _drop_placeholder_times(rows, times)
    rows.reject_values((times.ms < _MIN_MS) | (times.ms > _MAX_MS), name, _INVALID_TIME)
    ms = np.where(rows.kept, times.ms, 0)
    if zone := rows.report.options.local_times or default_zone:
        ms = np.where(times.is_naive, convert_local_to_utc(ms, zone), ms)
        times = times._replace(zones=pc.if_else(times.is_naive, zone, times.zones))
    return times._replace(ms=ms)


def convert_datetime(instant: datetime) -> int:
    """Convert `instant` to epoch milliseconds. A naive datetime is UTC."""
    return (instant.replace(tzinfo=instant.tzinfo or UTC) - EPOCH) // _MS


def read_zones(rows: Rows, implied_zones: Array) -> Array:
    """Read each row's `time_zone`, falling back to `implied_zones`."""
    if (name := rows.find_column("time_zone")) is None:
        return implied_zones
    encoded = values.read_text(rows, name).dictionary_encode()
    offsets = numeric.normalize_numbers(rows, encoded.dictionary, is_integral=True)
    texts = pc.coalesce(offsets, encoded.dictionary).to_pylist()
    zone_names = [parse_zone_name(str(convert_offset(text, name))) for text in texts]
    zones = pa.array(zone_names, pa.string()).take(encoded.indices)
    rows.reject_values(
        zones.is_null(), name, "is not a zone like Europe/Berlin, or an offset like +02:00 or 7200"
    )
    return values.fill_blanks(zones, implied_zones)


def _drop_placeholder_times(rows: Rows, times: Times) -> None:
    """Drop the rows dated before 1971, such as 0 and 1, which exports use for an unknown time.

    A log with only such times is kept, since its times are relative, as is any with --dates epoch.
    """
    report = rows.report
    report.has_plausible_times |= bool((times.ms >= _PLAUSIBLE_START_MS).any())
    if report.dates != "epoch" and (report.layout or report.has_plausible_times):
        rows.drop_rows(times.ms < _PLACEHOLDER_END_MS, "rows with no usable time")


def convert_local_to_utc(ms: NDArray[np.int64], zone_name: str) -> NDArray[np.int64]:
    """Convert the local times `ms` to UTC. At a DST transition, use the offset before it."""
    local_times = pd.DatetimeIndex(ms.view("datetime64[ms]"))
    instants = local_times.tz_localize(get_zone(zone_name), ambiguous=True, nonexistent="NaT")
    utc_ms: NDArray[np.int64] = instants.tz_convert(None).to_numpy().astype(np.int64)
    if (in_gap := instants.isna()).any():
        utc_ms[in_gap] = convert_local_to_utc(ms[in_gap] - DAY_MS, zone_name) + DAY_MS
    return utc_ms


def _convert_timestamps(array: Array) -> Times:
    ms = array.cast(pa.timestamp("ms", array.type.tz), safe=False).cast(pa.int64())
    zone = parse_zone_name(array.type.tz or "") or ""
    zones = pa.repeat("" if zone in {"UTC", "Etc/UTC", "+00:00"} else zone, len(array))
    is_naive = np.full(len(array), array.type.tz is None)
    return Times(ms.fill_null(0).to_numpy(), np.asarray(ms.is_valid()), is_naive, zones)


def _parse_time_column(rows: Rows, name: str, text: Array) -> Times:
    """Parse a uniform ISO 8601 or numeric column with Arrow, and any other value by value."""
    is_present = np.asarray(pc.not_equal(text, ""))
    cells = text if is_present.all() else values.fill_blanks(text, None)
    if (timestamps := values.try_cast(cells, pa.timestamp("us"))) is not None:
        return _convert_timestamps(timestamps)
    if (timestamps := values.try_cast(cells, pa.timestamp("us", "UTC"))) is not None:
        return _convert_timestamps(timestamps)._replace(zones=_extract_offsets(text))
    if not matches_all(cells, _PLAIN_NUMBER):
        numbers = numeric.normalize_numbers(rows, expand_exponents(text), is_integral=True)
        cells = pc.coalesce(numbers, cells)
    if matches_all(cells, _PLAIN_NUMBER):
        ms = _convert_numbers(rows, name, cells.cast(pa.float64()), is_present)
        is_naive = is_present & (rows.report.dates == "serial")
        return Times(ms, is_present, is_naive, values.make_blanks(rows))
    return _parse_distinct_times(rows, name, text, is_present)


def _extract_offsets(text: Array) -> Array:
    def parse_offset(suffix: str) -> str:
        match = re.search(r"[+-][\d:]+$", suffix)
        offset = get_zone(normalize_zone_name(match[0])).utcoffset(None) if match else None
        return format_offset(offset)

    if pc.all(pc.ends_with(text, "Z")).as_py():
        return pa.repeat("", len(text))
    return values.map_distinct(pc.utf8_slice_codeunits(text, -6), parse_offset)


def _convert_numbers(rows: Rows, name: str, array: Array, is_present: Mask) -> Array:
    report, numbers = rows.report, array.fill_null(0).to_numpy()
    if report.dates == "serial":
        days = np.clip(numbers - _SERIAL_OF_1970, -1e7, 1e7)
        return np.rint(days * DAY_MS).astype(np.int64)
    if report.dates != "epoch" and not rows.is_typed and report.is_first_check("epoch"):
        for low, high, reason in (
            (30_000, 60_000, "a spreadsheet's day number; give --dates serial"),
            (19_700_101, 21e6, "a date with no separators; write it like 2024-03-05"),
            (19.7e12, 21e12, "a time with no separators; write it like 2024-03-05 07:41"),
        ):
            if ((numbers >= low) & (numbers < high))[is_present].all():
                reason = f"{name} looks like {reason}, or --dates epoch if it is epoch time"
                raise report.build_error(reason, int(rows.line_numbers[is_present.argmax()]))
    micros_per_unit = np.where(np.abs(numbers) <= _MAX_EPOCH_SECONDS, 1_000_000, 1_000)
    fraction, integer = np.modf(numbers)
    micros = integer.astype(np.int64) * micros_per_unit
    return (micros + np.rint(fraction * micros_per_unit).astype(np.int64)) // 1_000


def _parse_distinct_times(rows: Rows, name: str, text: Array, is_present: Mask) -> Times:
    encoded = text.dictionary_encode()
    distinct, codes = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
    order = _detect_date_order(rows, name, distinct, codes)
    datetimes = [parse_datetime(value, order) for value in distinct]
    is_invalid = np.array([value is None for value in datetimes])[codes] & is_present
    hint = f"; other dates are {order}" if rows.report.dates in DATE_FORMATS else ""
    rows.reject_values(is_invalid, name, _INVALID_TIME + hint)
    parsed = [value or EPOCH for value in datetimes]
    ms = np.array(list(map(convert_datetime, parsed)))
    zones = pa.array([format_offset(value.utcoffset()) for value in parsed]).take(codes)
    return Times(ms[codes], is_present, np.array([t.tzinfo is None for t in parsed])[codes], zones)


def _detect_date_order(rows: Rows, name: str, distinct: list[str], codes: NDArray[np.int32]) -> str:
    """Return `day-first` or `month-first`. A day above 12 determines it for the file."""
    report, ambiguous_code = rows.report, None
    if report.dates in DATE_FORMATS:
        return str(report.dates)
    for code, value in enumerate(distinct):
        if not re.match(r"\d\d?[-/. ]", value):
            continue
        day_first, month_first = (parse_datetime(value, order) for order in DATE_FORMATS)
        if (day_first is None) != (month_first is None):
            report.dates = "day-first" if day_first else "month-first"
            return report.dates
        if ambiguous_code is None and day_first != month_first:
            ambiguous_code = code
    if ambiguous_code is not None:
        value, line = distinct[ambiguous_code], rows.line_numbers[codes == ambiguous_code][0]
        reason = f"{name} {value!r} is ambiguous; give --dates day-first or month-first"
        raise report.build_error(reason, int(line))
    return "day-first"
