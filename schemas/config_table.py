"""The base class of the configuration file's tables, and the check for unknown keys."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

Fraction = Annotated[float, Field(ge=0, le=1)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,200}$")]


def check_keys(keys: Iterable[str], known_keys: Collection[str]) -> None:
    """Raise `ValueError` for the first of `keys` not in `known_keys`, with the nearest name."""
    for key in keys:
        if key not in known_keys:
            [nearest] = get_close_matches(key.lower(), known_keys, n=1, cutoff=0)
            raise ValueError(f"unknown key {key!r}; the nearest is {nearest!r}")


def flatten_table(table: Any, prefix: str = "") -> Any:
    """Join nested keys with dots, because TOML parses an unquoted `a.b` as a nested table."""
    if not isinstance(table, dict):
        return table
    flat: dict[str, Any] = {}
    for key, value in table.items():
        name = f"{prefix}{key}"
        flat |= flatten_table(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return flat


class ConfigTable(BaseModel):
    """An immutable TOML table that rejects unknown keys."""

    model_config = ConfigDict(frozen=True, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, table: object) -> object:
        if isinstance(table, dict):
            check_keys(table, cls.model_fields)
        return table
