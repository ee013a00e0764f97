"""Reading values whose header names their writer's schema in a Schema Registry."""

import asyncio
import time
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import unquote

from confluent_kafka.schema_registry import Schema, SchemaRegistryClient, SchemaRegistryError

from daypart.schemas.errors import DaypartError
from daypart.schemas.serializers.base import (
    HEADER_BYTES,
    Decoder,
    RegistryOutageError,
    SchemaPendingError,
)
from daypart.schemas.settings import Settings

# Takes a schema's text, and the text of its references by name, each after those that it needs.
type SchemaCompiler = Callable[[str, dict[str, str]], Decoder]

TIMEOUT_SECONDS = 5.0
FAILURE_TTL_SECONDS = 10.0  # a registry's replica may not have a new schema yet
_NOT_FOUND_CODES = {40401, 40402, 40403}  # subject, version, schema; a bare 404 is a wrong URL


class RegistryReader:
    """A `RecordReader` that compiles one decoder for each schema ID."""

    def __init__(
        self, settings: Settings, schema_type: str, compile_schema: SchemaCompiler
    ) -> None:
        if not settings.schema_registry:
            raise DaypartError(f"the format {schema_type.lower()!r} needs DAYPART_SCHEMA_REGISTRY")
        # The URL loses its credentials here, because the HTTP client logs it.
        scheme, _, location = settings.schema_registry.get_secret_value().partition("://")
        credentials, _, address = location.rpartition("@")
        self._url = f"{scheme}://{address}"
        self._client_options: dict[str, Any] = {"url": self._url, "max.retries": 0}
        if credentials:
            self._client_options["basic.auth.user.info"] = unquote(credentials)
        if settings.schema_registry_ca_file:
            self._client_options["ssl.ca.location"] = str(settings.schema_registry_ca_file)
        self._schema_type = schema_type
        self._compile_schema = compile_schema
        # A serialized Protobuf schema is a descriptor, which needs no `protoc`.
        self._schema_format = "serialized" if schema_type == "PROTOBUF" else None
        self._decoders: dict[bytes, Decoder] = {}
        self._failures: dict[bytes, tuple[str, float]] = {}  # the reason, and its expiry time

    def read_record(self, value: bytes, /) -> Any:
        """Decode `value` with the cached schema that its header names."""
        if decode := self._decoders.get(header := value[:HEADER_BYTES]):
            return decode(value)
        if not _is_valid_header(header):
            raise ValueError(
                f"not {self._schema_type.capitalize()} in the Schema Registry's wire format: "
                "it does not start with a zero byte and a schema ID"
            )
        if failure := self._failures.get(header):
            raise ValueError(failure[0])
        raise SchemaPendingError(f"schema {int.from_bytes(header)} has not been fetched")

    async def fetch_schemas(self, values: Iterable[bytes | None], /) -> None:
        """Fetch and compile the schemas of `values` that are not cached, in a thread."""
        headers = {value[:HEADER_BYTES] for value in values if value}.difference(self._decoders)
        if headers:
            now = time.monotonic()
            self._failures = {key: item for key, item in self._failures.items() if item[1] > now}
            if missing := sorted(filter(_is_valid_header, headers.difference(self._failures))):
                failures = await asyncio.to_thread(self._load_decoders, missing)
                expiry_time = time.monotonic() + FAILURE_TTL_SECONDS
                self._failures |= {key: (reason, expiry_time) for key, reason in failures.items()}

    def _load_decoders(self, headers: list[bytes]) -> dict[bytes, str]:
        """Cache a decoder for each of `headers`. Return the reason for each that has none."""
        failures = {}
        try:
            options = self._client_options | {"timeout": TIMEOUT_SECONDS}
            with SchemaRegistryClient(options) as client:
                for header in headers:
                    result = self._load_decoder(client, schema_id := int.from_bytes(header))
                    if isinstance(result, str):
                        failures[header] = f"schema {schema_id} {result}"
                    else:
                        self._decoders[header] = result
        except Exception as error:  # the client passes on its HTTP library's and parser's errors
            cause = " ".join(str(error).split())[:300] or type(error).__name__
            raise RegistryOutageError(
                f"the Schema Registry at {self._url} is unavailable: {cause}"
            ) from None
        return failures

    def _load_decoder(self, client: SchemaRegistryClient, schema_id: int) -> Decoder | str:
        """Return the decoder of `schema_id`, or the reason that its messages are invalid."""
        try:
            schema = client.get_schema(schema_id, fmt=self._schema_format)
            if not schema.schema_str:
                raise RegistryOutageError("its response holds no schema")
            if (schema_type := schema.schema_type or "AVRO") != self._schema_type:
                return f"has the type {schema_type}, not {self._schema_type}"
            references: dict[str, str] = {}
            self._fetch_references(client, schema, references)
        except SchemaRegistryError as error:
            if error.error_code not in _NOT_FOUND_CODES:
                raise
            return f"is not in the Schema Registry: {error.error_message}"
        try:
            return self._compile_schema(schema.schema_str, references)
        except ValueError as error:
            return f"is invalid: {error}"

    def _fetch_references(
        self, client: SchemaRegistryClient, schema: Schema, references: dict[str, str]
    ) -> None:
        for reference in schema.references or ():
            name, subject, version = reference.name, reference.subject, reference.version
            if name and subject and version and name not in references:
                registered = client.get_version(
                    subject, version, deleted=True, fmt=self._schema_format
                )
                self._fetch_references(client, registered.schema, references)
                references[name] = registered.schema.schema_str or ""


def _is_valid_header(header: bytes) -> bool:
    """Check for the zero byte and an ID below 2**31; a registry rejects the URL of any other."""
    return len(header) == HEADER_BYTES and int.from_bytes(header) < 1 << 31
