"""Sources: a service's own topics, which are read in addition to the `<prefix>.*` topics."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from daypart.schemas.config_table import ConfigTable, flatten_table
from daypart.schemas.messages import EventType

SourceKind = Literal["events", "catalog", "recommendations"]
SourceFormat = Literal["json", "avro", "protobuf"]


class Source(ConfigTable):
    """A `[[sources]]` table.

    `fields` maps a message field to its dotted path in the topic's records, and `types` maps the
    topic's event types to Daypart's.
    """

    topic: str = Field(pattern=r"^[A-Za-z0-9._-]{1,249}$")
    kind: SourceKind
    format: SourceFormat = "json"
    fields: Annotated[dict[str, str], BeforeValidator(flatten_table)] = Field(default_factory=dict)
    types: dict[str, Literal[EventType, "ignore"]] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_types(self) -> Self:
        if self.types and self.kind != "events":
            raise ValueError(f"`types` needs the kind 'events', not {self.kind!r}")
        return self
