"""Convert values from other services' spellings. Each takes one cell of a file or of a record."""

import re
import unicodedata
from collections.abc import Iterable
from datetime import timedelta

from daypart.schemas import limits
from daypart.schemas.field_names import normalize_name
from daypart.schemas.zones import format_offset

SPOTIFY_TRACK = r"^(?:spotify:track:|https?://open\.spotify\.com/(?:[\w-]+/)?track/)(\w+)(?:\?.*)?$"
_QUOTED_ITEM = re.compile(r"'((?:[^'\\]|\\.)*)'" r'|"((?:[^"\\]|\\.)*)"')
_NUMERIC_OFFSET = re.compile(r"[+-]?(0|[1-9]\d{0,4})(\.\d+)?")
_MAX_OFFSET_SECONDS = 14 * 3_600
_BOOLEANS = dict.fromkeys(["true", "t", "yes", "y", "1", "1.0", "explicit"], True) | dict.fromkeys(
    ["false", "f", "no", "n", "0", "0.0", "clean", "notexplicit", "cleaned", ""], False
)


def compose_accents(value: object) -> str:
    """Return `value` as NFC text, so that a name gives one ID however its accents are encoded."""
    return unicodedata.normalize("NFC", str(value))


def fold_spelling(text: str) -> str:
    """Return `text` without differences of case, Unicode form or a final period."""
    return unicodedata.normalize("NFKC", text).casefold().strip(" .")


def get_separator(field: str) -> str:
    """Return the text between the parts of the joined `field`."""
    return " " if field == "timestamp" else " - "


def join_values(field: str, parts: Iterable[object]) -> str | None:
    """Join `parts` into a value of `field`, or return None if one is empty."""
    texts = ["" if part is None else compose_accents(part) for part in parts]
    return get_separator(field).join(texts)[: limits.ID_LENGTH] if all(texts) else None


def is_uri_name(name: str) -> bool:
    """Return whether the column `name` holds URIs. Any other column's IDs are kept exactly."""
    return normalize_name(name).endswith(("uri", "url"))


def extract_track_id(uri: object) -> object:
    """Return the ID in a Spotify track's `uri` or URL, and any other value unchanged."""
    return re.sub(SPOTIFY_TRACK, r"\1", uri) if isinstance(uri, str) else uri


def convert_offset(value: object, name: str) -> object:
    """Convert a numeric UTC offset, or one like `UTC+2`, to `+02:00`. Other values are unchanged.

    The unit is the one in the column's `name`, or else hours up to 14 and seconds from 3,600.
    Minutes are not inferred, since -300 is also -03:00 without its leading zero.
    """
    text = re.sub(r"^(UTC|GMT)(?=[+-])", "", str(value))
    if not _NUMERIC_OFFSET.fullmatch(text):
        return re.sub(r"^([+-])(\d:)", r"\g<1>0\2", text) if isinstance(value, str) else value
    number, label = float(text), name.casefold()
    if "min" in label:
        seconds = number * 60
    elif "sec" in label or abs(number) >= 3_600:
        seconds = number
    else:
        seconds = number * 3_600
    if seconds % 900 or abs(seconds) > _MAX_OFFSET_SECONDS:
        return value
    return format_offset(timedelta(seconds=seconds)) or "+00:00"


def parse_boolean(value: object) -> bool | None:
    """Parse `value` as a boolean, or return None if it is not one."""
    return _BOOLEANS.get(str(value).strip().casefold())


def split_list(value: object, separator: str = r"[,;|]") -> list[str]:
    """Return the items of a list, of its text in Python's syntax, or of separated text."""
    text = str(value).strip()
    if isinstance(value, list):
        items = [str(item) for item in value if item is not None]
    elif re.fullmatch(r"\[\s*(['\"].*)?\]", text, re.DOTALL):
        items = [re.sub(r"\\(.)", r"\1", a or b) for a, b in _QUOTED_ITEM.findall(text)]
    else:
        items = re.split(separator, text)
    return [item.strip()[: limits.ID_LENGTH] for item in items if item.strip()]


def extract_main_artist(value: object, name: str) -> str:
    """Return the first artist in `value`, if the column's `name` is plural, or else `value`."""
    if not isinstance(value, list) and not fold_spelling(name).endswith(("s", "(s)")):
        return compose_accents(value)
    # A comma before a space or a digit is part of a name: "Tyler, The Creator", "10,000 Maniacs".
    artists = split_list(value, r";|(?<!\\),(?![\s\d])")
    return compose_accents(artists[0].replace("\\,", ",")) if artists else ""
