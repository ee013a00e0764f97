"""Flatten nested objects, and read `context` and `features` from objects or flat columns."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daypart.batch.files import numeric, values
from daypart.batch.files.rows import Array, Column, Rows
from daypart.batch.files.units import check_feature
from daypart.schemas import limits
from daypart.schemas.features import Feature
from daypart.schemas.field_names import flatten_record, list_group_names, normalize_name
from daypart.schemas.field_values import fold_spelling


def flatten_columns(rows: Rows) -> None:
    """Replace each column of objects with columns named by path, such as `user.id`."""
    group_names = list_group_names(rows.report.column_mapping)
    pending_names = list(rows.cells) if rows.is_typed else []
    for name in pending_names:
        column = rows.cells[name]
        if normalize_name(name) in group_names:
            continue
        if not isinstance(column, list) and pa.types.is_struct(column.type):
            cells = {f"{name}.{key}": member for key, member in _split_struct(column).items()}
            pending_names += cells
        elif _has_objects(column):
            records = [
                {} if cell in (None, []) else flatten_record({name: cell}, group_names)
                for cell in values.to_list(column)
            ]
            cells = values.transpose_records(records, rows.report)
        else:
            continue
        _replace_column(rows, name, cells)


def _has_objects(column: Column) -> bool:
    if not isinstance(column, list):
        is_list = pa.types.is_list(column.type) and pa.types.is_struct(column.type.value_type)
        return bool(is_list or pa.types.is_map(column.type))
    cell_types = set(map(type, column))
    return dict in cell_types or (
        list in cell_types and any(c and type(c) is list and type(c[0]) is dict for c in column)
    )


def _split_struct(column: Array) -> dict[str, Column]:
    return dict(zip(column.type.names, map(values.normalize_array, column.flatten()), strict=True))


def _replace_column(rows: Rows, name: str, cells: dict[str, Column]) -> None:
    del rows.cells[name]
    rows.cells |= cells
    rows.report.header.pop(name, None)
    rows.report.record_header(list(cells))


def expand_objects(rows: Rows, group: str) -> None:
    """Replace the object column `group` with columns named like `context.activity`."""
    if (name := rows.lookup_column(group)) is None:
        return
    column = rows.cells[name]
    if not rows.is_typed and not pc.any(pc.starts_with(values.read_text(rows, name), "{")).as_py():
        return
    rows.report.used_columns[name] = group
    if not isinstance(column, list) and pa.types.is_struct(column.type):
        cells = _split_struct(column)
    else:
        objects = values.read_json_values(rows, name)
        rows.reject_values(
            [not isinstance(o, dict | None) for o in objects], name, "is not an object"
        )
        cells = values.transpose_records(
            [o if isinstance(o, dict) else {} for o in objects], rows.report
        )
    _replace_column(rows, name, {f"{group}.{key}": cell for key, cell in cells.items()})


def list_members(rows: Rows, group: str) -> list[str]:
    """List the columns named like `context.activity`, without the `group` prefix."""
    return [name[len(group) + 1 :] for name in rows.cells if name.startswith(f"{group}.")]


def _find_member(rows: Rows, group: str, name: str) -> str | None:
    qualified_name = f"{group}.{name}"
    if (
        name in rows.cells
        and qualified_name not in rows.cells
        and qualified_name not in rows.report.column_mapping
    ):
        return rows.find_column(name)  # avoids a scan of all columns for each embedding dimension
    return rows.find_column(qualified_name) or rows.find_column(name)


def read_context(rows: Rows, dimensions: Iterable[str]) -> dict[str, Array]:
    """Read each of `dimensions` that has a column, as text."""
    names = {dimension: _find_member(rows, "context", dimension) for dimension in dimensions}
    return {dimension: _read_conditions(rows, name) for dimension, name in names.items() if name}


def _read_conditions(rows: Rows, name: str) -> Array:
    if isinstance(column := rows.cells[name], list):
        rows.reject_values(
            [isinstance(v, list | dict) for v in column], name, "is not a single value"
        )
        # In a message, the condition 1.0 is not the condition 1.
        rows.cells[name] = [str(v) if isinstance(v, float) else v for v in column]
    text = values.read_labels(rows, name)
    if rows.report.is_first_check(f"spellings {name}"):
        _warn_on_spellings(rows, name, text)
    if missing := rows.report.options.missing:
        return pc.if_else(pc.is_in(text, pa.array(missing)), "", text)
    return text


def _warn_on_spellings(rows: Rows, name: str, text: Array) -> None:
    """Warn of conditions that differ only in spelling, such as `Home` and `home`."""
    spellings: dict[str, str] = {}
    for value in text.unique().to_pylist()[:1_000]:
        if (first := spellings.setdefault(fold_spelling(value), value)) != value:
            rows.report.warnings.append(f"{name} has {first!r} and {value!r}, which are distinct")
            return


def read_features(rows: Rows, features: Iterable[Feature]) -> dict[str, Array]:
    """Read each scalar column of `features` that `rows` have, in the file's units."""
    columns: dict[str, Array] = {}
    for feature in features:
        if feature.size and (name := _find_member(rows, "features", feature.name)):
            columns |= dict(
                zip(feature.columns, _read_vectors(rows, name, feature.size).T, strict=True)
            )
            continue
        for column in feature.columns:
            if name := _find_member(rows, "features", column):
                numbers = columns[column] = numeric.read_numbers(rows, name)
                rows.reject_values(np.abs(numbers) > limits.FEATURE_MAGNITUDE, name, "is too large")
                check_feature(rows, name, feature, numbers)
        if feature.size and _find_member(rows, "features", f"{feature.name}_{feature.size}"):
            raise rows.report.build_error(
                f"{feature.name} has {feature.size} numbers in DAYPART_FEATURES, from "
                f"{feature.columns[0]}, but there is a column {feature.name}_{feature.size}"
            )
    return columns


def _read_vectors(rows: Rows, name: str, size: int) -> Array:
    lists = rows.cells[name]
    if isinstance(lists, list) or not pa.types.is_nested(lists.type):
        cells = values.read_json_values(rows, name)
        invalid_mask = [cell is not None and not _is_vector(cell) for cell in cells]
        rows.reject_values(invalid_mask, name, "is not a list of numbers")
        cells = [
            None if is_invalid else cell
            for cell, is_invalid in zip(cells, invalid_mask, strict=True)
        ]
        lists = pa.array(cells, pa.list_(pa.float64()))
    sizes = pc.list_value_length(lists).fill_null(0).to_numpy()
    rows.reject_values((sizes != size) & (sizes > 0), name, f"doesn't have {size} numbers")
    vectors = np.full((len(rows), size), np.nan)
    numbers = lists.filter(sizes == size).flatten().cast(pa.float64())
    vectors[sizes == size] = numbers.to_numpy(zero_copy_only=False).reshape(-1, size)
    rows.reject_values(
        (np.abs(vectors) > limits.FEATURE_MAGNITUDE).any(axis=1), name, "is too large"
    )
    return vectors


def _is_vector(value: object) -> bool:
    return isinstance(value, list) and set(map(type, value)) <= {int, float}
