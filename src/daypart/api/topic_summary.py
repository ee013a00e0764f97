"""Sample a topic, and summarize how a worker would read its messages."""

from collections import Counter
from collections.abc import AsyncIterator, Mapping
from typing import Any, TypedDict

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from daypart.schemas import limits
from daypart.schemas.errors import format_validation_error
from daypart.schemas.field_names import flatten_record, normalize_name
from daypart.schemas.mapping import EVENT_TYPES, IGNORE, FieldMapping
from daypart.schemas.messages import CATALOG_TRACK, EVENT, RECOMMENDATION
from daypart.schemas.serializers import create_deserializer, create_reader
from daypart.schemas.settings import Settings
from daypart.schemas.sources import Source, SourceKind
from daypart.stream.kafka.broker import KafkaBroker
from daypart.stream.kafka.protocols import Batch

_SCHEMAS: dict[SourceKind, TypeAdapter[Any]] = {
    "events": EVENT,
    "catalog": CATALOG_TRACK,
    "recommendations": RECOMMENDATION,
}
_TYPES = {*EVENT_TYPES, IGNORE}
_MAX_LISTED = 50  # entries in each list of a summary
_EXAMPLE_LENGTH = 60


class TopicSummary(TypedDict):
    """What a sample held. `valid`, `ignored`, `tombstones` and `invalid` sum to `sampled`."""

    topic: str
    kind: str
    format: str
    sampled: int
    valid: int
    ignored: int
    tombstones: int
    invalid: int
    fields: list[dict[str, Any]]  # field, path, messages, example
    missing_paths: dict[str, str]  # the entries of `source.fields` that no message has
    unused_paths: list[str]
    types: list[dict[str, Any]]  # value, type, messages
    errors: list[dict[str, Any]]  # reason, messages, and the first one's partition and offset


def find_source(settings: Settings, topic: str) -> Source | None:
    """Return the configured source of `topic`, or the equivalent for a `<prefix>.*` topic."""
    native = [Source(topic=settings.get_topic_name(kind), kind=kind) for kind in _SCHEMAS]
    return next((source for source in (*settings.sources, *native) if source.topic == topic), None)


async def summarize_topic(settings: Settings, source: Source, sample_size: int) -> TopicSummary:
    """Summarize the first `sample_size` messages that `source.topic` delivers. Commits nothing."""
    batches = KafkaBroker(settings).scan_topic(source.topic, min(sample_size, 10_000))
    return await summarize_batches(settings, source, batches, sample_size)


async def summarize_batches(
    settings: Settings, source: Source, batches: AsyncIterator[Batch], sample_size: int
) -> TopicSummary:
    """Summarize the first `sample_size` messages of `batches`."""
    sample = _Sample(settings, source)
    async for batch in batches:
        values = batch.values[: sample_size - sample.outcomes.total()]
        await sample.deserializer.fetch_schemas(values)
        await sample.reader.fetch_schemas(values)
        for value, partition, offset in zip(values, batch.partitions, batch.offsets, strict=False):
            sample.add_message(value, partition, offset)
        if sample.outcomes.total() >= sample_size:
            break
    return sample.build_summary()


class _TracedMapping(FieldMapping):
    def trace_record(
        self, record: Mapping[str, Any]
    ) -> tuple[dict[str, Any], dict[str, list[str]]]:
        """Return the values of `record` by path, and the paths that each field is read from."""
        values = flatten_record(record, self._group_names)
        return values, {
            f"{group}.{field}" if group else field: [source] if isinstance(source, str) else source
            for group, field, source, _ in self._get_steps(tuple(values))
        }


class _Sample:
    """Accumulates the outcomes, the mapped paths and the errors of a sample's messages."""

    def __init__(self, settings: Settings, source: Source) -> None:
        self._source = source
        self._is_native = source == Source(
            topic=settings.get_topic_name(source.kind), kind=source.kind
        )
        self.deserializer = create_deserializer(
            _SCHEMAS[source.kind], None if self._is_native else source, settings
        )
        self.reader = create_reader(source, settings)
        self._mapping = _TracedMapping(source.kind, source.fields, source.types, settings)
        self.outcomes: Counter[str] = Counter()
        self._paths: dict[str, bool] = {}  # whether each is used
        self._fields: dict[tuple[str, str], dict[str, Any]] = {}
        self._types: Counter[tuple[str, str]] = Counter()
        self._errors: dict[str, dict[str, Any]] = {}

    def add_message(self, value: bytes | None, partition: int, offset: int) -> None:
        if value is None and self._source.kind == "catalog":
            self.outcomes["tombstones"] += 1
            return
        try:
            if value is None:
                raise ValueError("the message has no value (a tombstone)")
            if len(value) > limits.MESSAGE_BYTES:
                raise ValueError(f"the message is over the limit of {limits.MESSAGE_BYTES:,} bytes")
            # An invalid message is traced too, since its paths show what the mapping lacks.
            record = self.reader.read_record(value)
            rows = self._trace_record(record) if isinstance(record, dict) else []
            message = self.deserializer.deserialize(value)
        except (ValueError, RecursionError) as error:
            reason = str(error)
            if isinstance(error, ValidationError):
                reason = format_validation_error(error)
            first = {"reason": reason, "messages": 0, "partition": partition, "offset": offset}
            self._errors.setdefault(reason, first)["messages"] += 1
            self.outcomes["invalid"] += 1
        else:
            self.outcomes["ignored" if message is None else "valid"] += 1
            _add_examples(rows, message or {})

    def _trace_record(self, record: dict[str, Any]) -> list[dict[str, Any]]:
        """Count the paths and the type of `record`. Return the summary's rows of its fields."""
        values, paths_by_field = self._mapping.trace_record(record)
        self._paths |= dict.fromkeys(values.keys() - self._paths.keys(), False)
        rows = []
        for field, paths in paths_by_field.items():
            # Native messages have no aliases, but a track's features may be top-level fields.
            is_catalog = self._source.kind == "catalog"
            native_path = field.removeprefix("features.") if is_catalog else field
            if self._is_native and paths != [native_path]:
                continue
            self._paths |= dict.fromkeys(paths, True)
            path = "+".join(paths)
            empty_row = {"field": field, "path": path, "messages": 0, "example": None}
            rows.append(row := self._fields.setdefault((field, path), empty_row))
            row["messages"] += all(values[name] is not None for name in paths)
            if field == "type" and (value := values[paths[0]]) is not None:
                message = self._mapping.map_record(record)
                mapped_type = IGNORE if message is None else message.get("type", "play")
                self._types[str(value)[:_EXAMPLE_LENGTH], mapped_type[:_EXAMPLE_LENGTH]] += 1
        return rows

    def build_summary(self) -> TopicSummary:
        source, outcomes = self._source, self.outcomes
        known_paths = [*self._paths, *(path for _, path in self._fields)]
        return {
            "topic": source.topic,
            "kind": source.kind,
            "format": source.format,
            "sampled": outcomes.total(),
            "valid": outcomes["valid"],
            "ignored": outcomes["ignored"],
            "tombstones": outcomes["tombstones"],
            "invalid": outcomes["invalid"],
            "fields": list(self._fields.values()),
            "missing_paths": {
                field: path
                for field, path in source.fields.items()
                if path and not field.startswith("candidates.")
                if normalize_name(path) not in map(normalize_name, known_paths)
            },
            "unused_paths": sorted(p for p in self._paths if not self._paths[p])[:_MAX_LISTED],
            "types": [
                {"value": value, "type": name if name in _TYPES else None, "messages": count}
                for (value, name), count in self._types.most_common(_MAX_LISTED)
            ],
            "errors": sorted(self._errors.values(), key=lambda row: -row["messages"])[:_MAX_LISTED],
        }


def _add_examples(rows: list[dict[str, Any]], message: dict[str, Any]) -> None:
    """Give each of `rows` that has no example its field's validated value in `message`."""
    for row in rows:
        group, _, name = row["field"].rpartition(".")
        value = (message.get(group) or {} if group else message).get(name)
        if row["example"] is None and value is not None:
            row["example"] = to_json(value).decode()[:_EXAMPLE_LENGTH]
