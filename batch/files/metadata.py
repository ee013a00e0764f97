"""Read a track's artist, album and other metadata. An invalid value is counted and left empty."""

from collections.abc import Callable
from functools import partial

import numpy as np
import orjson
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from daypart.batch.files import numeric, values
from daypart.batch.files.dates import DATE_FORMATS, parse_release_date
from daypart.batch.files.ids import read_ids
from daypart.batch.files.rows import Array, Rows
from daypart.schemas import field_values, limits


def read_metadata(rows: Rows) -> dict[str, Array]:
    """Read the metadata that `rows` have columns for.

    `artist_id`, `album_id`, `title`, `artist_name` and `release_date` (ISO) are text, with "" for
    none. `genres` is a list of text, `explicit` a boolean and `duration_ms` a float or NaN.
    """
    columns = {
        field: reader(rows, name)
        for field, reader in _READERS.items()
        if (name := rows.find_column(field))
    }
    blanks = values.make_blanks(rows)
    if "artist_name" in columns:
        names = pc.utf8_slice_codeunits(columns["artist_name"], 0, limits.ID_LENGTH)
        columns["artist_id"] = values.fill_blanks(columns.get("artist_id", blanks), names)
    if (albums := columns.pop("album_name", None)) is not None:
        qualified = values.join_arrays([columns.get("artist_id", blanks), albums], "album_id")
        names = values.fill_blanks(qualified, pc.utf8_slice_codeunits(albums, 0, limits.ID_LENGTH))
        columns["album_id"] = values.fill_blanks(columns.get("album_id", blanks), names)
    return {field: columns[field] for field in _READERS if field in columns}


def convert_genres(frame: pd.DataFrame) -> pd.DataFrame:
    """Convert the `genres` of `frame` from the arrays that Arrow gives to lists."""
    if "genres" not in frame:
        return frame
    genres: list[list[str]] = [
        cell.tolist() if isinstance(cell, np.ndarray) else [] for cell in frame["genres"]
    ]
    return frame.assign(genres=pd.Series(genres, frame.index, object))


def _read_optional_ids(rows: Rows, name: str) -> Array:
    return read_ids(rows, name, required=False)


def _read_names(rows: Rows, name: str) -> Array:
    return values.compose_names(values.read_text(rows, name))


def _parse_json_list(text: str) -> object:
    try:
        return orjson.loads(text) if text.startswith("[") else text
    except orjson.JSONDecodeError:
        return text


def _read_artists(rows: Rows, name: str) -> Array:
    def extract_artist(text: str) -> str:
        return field_values.extract_main_artist(_parse_json_list(text), name)

    return values.map_distinct(values.read_text(rows, name), extract_artist)


def _read_genres(rows: Rows, name: str) -> Array:
    def split_genres(text: str) -> list[str]:
        return field_values.split_list(_parse_json_list(text))

    return values.map_distinct(values.read_text(rows, name), split_genres, pa.list_(pa.string()))


def _read_leniently(
    rows: Rows, name: str, convert: Callable[[str], object], default: object, expected: str
) -> Array:
    array = values.map_distinct(values.read_text(rows, name), convert, pa.scalar(default).type)
    rows.count_rows(array.is_null(), f"rows whose {name} is not {expected}, read as having none")
    return array.fill_null(default)


def _read_explicit(rows: Rows, name: str) -> Array:
    return _read_leniently(rows, name, field_values.parse_boolean, False, "true or false")


def _read_release_dates(rows: Rows, name: str) -> Array:
    order: str | None = rows.report.dates
    if order not in DATE_FORMATS:  # a day above 12 determines the order
        sample = values.read_text(rows, name).unique().to_pylist()[:1_000]
        counts = {
            key: sum(bool(parse_release_date(t, key)) for t in sample) for key in DATE_FORMATS
        }
        order = max(counts, key=counts.__getitem__) if len(set(counts.values())) > 1 else None
    convert = partial(parse_release_date, order=order)
    return _read_leniently(rows, name, convert, "", "an unambiguous date (see --dates)")


def _read_durations(rows: Rows, name: str) -> Array:
    text = values.read_text(rows, name)
    durations = numeric.parse_numbers(rows, name, "ms").to_numpy(zero_copy_only=False)
    is_valid = np.isfinite(durations) & (durations >= 0)
    is_invalid = ~is_valid & np.asarray(pc.not_equal(text, ""))
    rows.count_rows(is_invalid, f"rows whose {name} is not a duration, read as having none")
    return np.where(is_valid, durations, np.nan)


_READERS: dict[str, Callable[[Rows, str], Array]] = {
    "artist_id": _read_optional_ids,
    "album_id": _read_optional_ids,
    "title": _read_names,
    "artist_name": _read_artists,
    "album_name": _read_names,
    "genres": _read_genres,
    "explicit": _read_explicit,
    "release_date": _read_release_dates,
    "duration_ms": _read_durations,
}
