"""Serialize events and tracks as JSON messages, a column at a time."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import orjson
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from daypart.batch.files import values
from daypart.batch.files.rows import Array
from daypart.batch.files.text_search import contains_any_byte
from daypart.schemas.messages import CatalogTrack, ListeningEvent
from daypart.schemas.settings import RankingSettings

_ESCAPED_CHARACTERS = b'"\\' + bytes(range(0x20))


class _JsonColumn(NamedTuple):
    text: Array  # of strings, with null where the value is omitted
    prefix: str = ""  # written before each string, as part of the key's literal
    suffix: str = ""


def serialize_events(frame: pd.DataFrame, settings: RankingSettings) -> list[bytes]:
    """Serialize each row of `frame`, a chunk from `read_events`, as a `ListeningEvent`."""
    names = [n for n in frame.columns if n in ListeningEvent.__annotations__ and n != "timestamp"]
    fields: dict[str, _JsonColumn | None] = {name: _encode_column(frame[name]) for name in names}
    instants = _to_array(frame["timestamp"]).cast(pa.timestamp("ms")).cast(pa.string())
    fields["timestamp"] = _JsonColumn(pc.binary_replace_slice(instants, 10, 11, "T"), '"', 'Z"')
    context = {
        name.removeprefix("context."): _encode_column(frame[name])
        for name in frame.columns
        if name.startswith("context.")
    }
    fields["context"] = _encode_object(context)
    fields["features"] = _encode_features(frame, settings, "features.")
    return _to_bytes(_encode_object(fields))


def serialize_tracks(frame: pd.DataFrame, settings: RankingSettings) -> list[bytes]:
    """Serialize each row of `frame`, a chunk from `read_tracks`, as a `CatalogTrack`."""
    names = [name for name in frame.columns if name in CatalogTrack.__annotations__]
    fields: dict[str, _JsonColumn | None] = {name: _encode_column(frame[name]) for name in names}
    fields["features"] = _encode_features(frame, settings, "")
    return _to_bytes(_encode_object(fields))


def _encode_features(
    frame: pd.DataFrame, settings: RankingSettings, prefix: str
) -> _JsonColumn | None:
    features = {}
    for feature in settings.feature_specs:
        if all(prefix + name in frame for name in feature.columns):
            numbers = [_encode_column(frame[prefix + name]).text for name in feature.columns]
            features[feature.name] = (
                _JsonColumn(pc.binary_join_element_wise(*numbers, ","), "[", "]")
                if feature.size
                else _JsonColumn(numbers[0])
            )
    return _encode_object(features)


def _encode_object(members: Mapping[str, _JsonColumn | None]) -> _JsonColumn | None:
    """Encode an object of the non-null `members` for each row. An empty object is null."""
    parts: list[Array | str] = []
    literal = ""  # joining costs as much for each part, so adjacent literals are merged
    for name, column in members.items():
        if column is None or column.text.null_count == len(column.text):
            continue
        key = f",{orjson.dumps(name).decode()}:{column.prefix}"
        if column.text.null_count:
            parts += [literal, _concat_text(key, column.text, column.suffix).fill_null("")]
            literal = ""
        else:
            parts += [literal + key, column.text]
            literal = column.suffix
    if not parts:
        return None
    if parts[0]:  # every row has the first member, whose comma the brace replaces
        return _JsonColumn(_concat_text("{" + parts[0][1:], *parts[1:], literal + "}"))
    text = _concat_text(*parts, literal + "}")
    objects = pc.binary_replace_slice(text, 0, 1, "{")
    return _JsonColumn(pc.if_else(pc.equal(text, "}"), None, objects))


def _encode_column(column: pd.Series[Any]) -> _JsonColumn:
    """Encode `column` as JSON text, with null for "", NaN and an empty list."""
    array = _to_array(column)
    if pa.types.is_list(array.type):
        lists = [orjson.dumps(items) if items else None for items in array.to_pylist()]
        return _JsonColumn(pa.array(lists, pa.string()))
    if not values.is_text(array):
        return _JsonColumn(array.cast(pa.string()))
    array = values.fill_blanks(array, None)
    if not contains_any_byte(array, _ESCAPED_CHARACTERS):
        return _JsonColumn(array, '"', '"')
    return _JsonColumn(
        values.map_distinct(array, lambda text: text and orjson.dumps(text).decode())
    )


def _to_array(column: pd.Series[Any]) -> Array:
    return values.normalize_array(pa.array(column))


def _concat_text(*parts: Array | str) -> Array:
    return pc.binary_join_element_wise(*parts, "")


def _to_bytes(messages: _JsonColumn | None) -> list[bytes]:
    if messages is None:  # there are no rows
        return []
    serialized: list[bytes] = messages.text.cast(pa.binary()).to_pylist()
    return serialized
