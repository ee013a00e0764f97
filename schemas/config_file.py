"""The configuration file as a settings source, and the check for misspelt variables."""

import logging
import os
import re
import tomllib
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic_settings import (
    BaseSettings,
    InitSettingsSource,
    PydanticBaseSettingsSource,
    SettingsError,
)

from daypart.schemas.config_table import check_keys
from daypart.schemas.errors import DaypartError, format_validation_error

ENV_PREFIX = "DAYPART_"
# Kubernetes sets these for every Service whose name starts with `daypart`.
_SERVICE_LINK = re.compile(r"\w*(_SERVICE_(HOST|PORT)|_PORT_\d+_)\w*=.*|\w*_PORT=(tcp|udp)://.*")


def load_config_file(
    settings_class: type[BaseSettings], fields: Mapping[str, FieldInfo]
) -> InitSettingsSource:
    """Read the values of `settings_class` from the TOML file that `DAYPART_CONFIG` names.

    The file may hold any of `fields`. Raise `DaypartError`, naming the file, if it is invalid.
    """
    values = {}
    if path := os.environ.get(f"{ENV_PREFIX}CONFIG"):
        try:
            values = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
            check_keys(values, fields)
            for name, value in values.items():
                _check_value(name, value, fields[name])
        except OSError as error:
            raise DaypartError(f"{ENV_PREFIX}CONFIG: {path}: {error.strerror}") from None
        except ValueError as error:
            raise DaypartError(f"{path}: {error}") from None
    own_values = {name: values[name] for name in values.keys() & settings_class.model_fields}
    return InitSettingsSource(settings_class, own_values)


def _check_value(name: str, value: object, field: FieldInfo) -> None:
    """Validate `value` before the sources merge, so that the error can name the file."""
    annotation: Any = Annotated[(field.annotation, *field.metadata, None)]
    try:
        TypeAdapter(dict[str, annotation]).validate_python({name: value})
    except ValidationError as error:
        raise ValueError(format_validation_error(error)) from None


def load_environment(source: PydanticBaseSettingsSource) -> InitSettingsSource:
    """Read `source` now. Raise `DaypartError` if a variable that holds a table is not JSON."""
    try:
        return InitSettingsSource(source.settings_cls, source())
    except SettingsError as error:
        raise DaypartError(f"{error}: the variable must be JSON ({error.__cause__})") from None


def warn_of_misspelt_variables(setting_names: Collection[str]) -> None:
    """Log each `DAYPART_*` variable that is close to one of `setting_names`, once per process.

    It is no error, because other programs share the prefix, and an older worker must start with
    the variables of a newer one during a rolling upgrade.
    """
    known_names = frozenset(name.upper() for name in (*setting_names, "config"))
    for variable in os.environ:
        name = variable.upper().removeprefix(ENV_PREFIX)
        is_unknown = variable.upper().startswith(ENV_PREFIX) and name not in known_names
        if is_unknown and not _SERVICE_LINK.fullmatch(f"{variable}={os.environ[variable]}"):
            _warn_once(name, known_names)


@cache
def _warn_once(name: str, known_names: frozenset[str]) -> None:
    # A suffix, as in KAFKA_BROKERS, makes a name too long for a close match.
    prefixes = sorted(known for known in known_names if name.startswith(f"{known}_"))
    for nearest in get_close_matches(name, known_names, n=1, cutoff=0.7) or prefixes[-1:]:
        logging.getLogger("daypart.settings").warning(
            "%s is not a setting, and is ignored; the nearest is %s",
            ENV_PREFIX + name,
            ENV_PREFIX + nearest,
        )
