"""An event mapping that compiles its steps for each shape of record that a topic carries.

Flattening a record and interpreting the steps costs more than decoding and validating it. A topic
has few shapes, so checking the shape and reading the values directly is several times faster.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from itertools import count
from typing import Any

from daypart.schemas.field_names import normalize_name
from daypart.schemas.mapping import IGNORE, FieldMapping, Record
from daypart.schemas.settings import RankingSettings
from daypart.schemas.sources import Source

# Records beyond these limits, such as those with IDs for keys, are interpreted.
_MAX_KEY_SETS = 64
_MAX_VARIANTS = 8  # shapes that share their top-level keys
_MAX_VALUES = 512
_REPETITIVE_FIELDS = {"type", "time_zone"}  # their conversions are cached


class CompiledEventMapping(FieldMapping):
    """Gives the results of `FieldMapping` for the events of `source`."""

    def __init__(self, source: Source, settings: RankingSettings) -> None:
        super().__init__("events", source.fields, source.types, settings)
        # Each function returns None for a record of another shape.
        self._variants: dict[tuple[str, ...], list[Callable[[Any], Record | None]]] = {}

    def map_record(self, record: Mapping[str, Any]) -> Record | None:
        """Return the message for `record`, or None if its type is ignored."""
        for map_variant in (variants := self._variants.get(tuple(record), ())):
            if (message := map_variant(record)) is not None:
                return None if message.get("type") == IGNORE else message
        message = super().map_record(record)
        if len(variants) < _MAX_VARIANTS and (variants or len(self._variants) < _MAX_KEY_SETS):
            self._variants[tuple(record)] = [*variants, self._compile_variant(record)]
        return message

    def _compile_variant(self, record: Mapping[str, Any]) -> Callable[[Any], Record | None]:
        """Compile the function for records shaped like `record`. Keys enter it through `repr`."""
        variables: dict[str, str] = {}
        lines = list(self._generate_unpacking(record, "record", "", variables, count()))
        if len(lines) > _MAX_VALUES:
            return lambda _: None
        namespace: dict[str, Any] = {"CONTAINERS": {dict, list}, "get_object": _get_object}
        lines.append("message = {}")
        for index, (group, field, source, convert) in enumerate(self._get_steps(tuple(variables))):
            if isinstance(source, str):
                value = variables[source]
            else:
                value = f"[{', '.join(variables[path] for path in source)}]"
            condition = f"(value := {value}) is not None"
            if convert:
                namespace[function := f"convert_{index}"] = convert
                if field in _REPETITIVE_FIELDS:
                    namespace[f"cached_{index}"] = lru_cache(maxsize=256)(convert)
                    is_short_text = "type(value) is str and len(value) < 64"
                    function = f"(cached_{index} if {is_short_text} else {function})"
                condition += f" and (value := {function}(value)) is not None"
            if group:
                condition += f" and type(members := message.get({group!r}, {{}})) is dict"
                assignment = f"message[{group!r}] = members | {{{field!r}: value}}"
                lines.append(f"if {condition} and {field!r} not in members: {assignment}")
            else:
                lines.append(f"if {condition}: message[{field!r}] = value")
        exec("\n    ".join(["def map_variant(record):", *lines, "return message"]), namespace)
        map_variant: Callable[[Any], Record | None] = namespace["map_variant"]
        return map_variant

    def _generate_unpacking(
        self,
        record: Mapping[str, Any],
        record_variable: str,
        prefix: str,
        variables: dict[str, str],
        indexes: Iterator[int],
    ) -> Iterator[str]:
        """Yield the statements that check the shape of `record`, and unpack its values.

        `variables` receives the variable of each path that `flatten_record` would return.
        """
        names = [f"value_{next(indexes)}" for _ in record]
        yield f"[{', '.join(names)}] = {record_variable}.values()"
        for name, (key, value) in zip(names, record.items(), strict=True):
            path = f"{prefix}{key}"
            if normalize_name(path) in self._group_names:
                variables[path] = name
            elif (child := _get_object(value)) is None:
                yield f"if type({name}) in CONTAINERS and get_object({name}) is not None: return"
                variables[path] = name
            else:
                if child is not value:
                    yield f"if type({name}) is not list or not {name}: return"
                    yield f"{name} = {name}[0]"
                    path += ".0"
                yield f"if type({name}) is not dict or tuple({name}) != {tuple(child)!r}: return"
                yield from self._generate_unpacking(child, name, f"{path}.", variables, indexes)


def _get_object(value: object) -> Record | None:
    """Return the object whose members have paths: `value`, or the first item of a list."""
    item = value[0] if type(value) is list and value else value
    return item if type(item) is dict else None
