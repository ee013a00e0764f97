"""A local Schema Registry: the routes of Confluent's REST API that the serializers call."""

import json
import threading
from base64 import b64encode
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import SerializationContext
from google.protobuf import descriptor_pool, text_format
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.json_format import ParseDict
from google.protobuf.message_factory import GetMessageClass

_CONTEXT = SerializationContext("topic", "value")


class LocalRegistry(ThreadingHTTPServer):
    """Serves on a loopback port. Set `fixed_response`, or clear `is_responding`, for an outage."""

    def __init__(self, password=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        credentials = f"daypart:{quote(password, safe='')}@" if password else ""
        self.url = f"http://{credentials}{self.address}"
        self.authorization = (
            password and f"Basic {b64encode(f'daypart:{password}'.encode()).decode()}"
        )
        self.schemas, self.subjects = [], {}
        self.request_count = 0
        self.fixed_response = None  # a status and a body
        self.is_responding = threading.Event()
        self.is_responding.set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.is_responding.set()
        self.shutdown()
        self.server_close()

    @cached_property
    def client(self):
        return SchemaRegistryClient({"url": self.url})

    def create_avro_serializer(self, schema):
        """Return Confluent's serializer of records. `schema` is a dict or a `Schema`."""
        schema = json.dumps(schema) if isinstance(schema, dict) else schema
        serializer = AvroSerializer(self.client, schema)
        return lambda record: serializer(record, _CONTEXT)

    def create_protobuf_serializer(self, type_name, *files):
        """Return Confluent's serializer of records in Protobuf's JSON form.

        `files` are file descriptors in the text format, each after those that it imports.
        """
        pool = descriptor_pool.DescriptorPool()
        for file in (text_format.Parse(text, FileDescriptorProto()) for text in files):
            for name in file.dependency:
                if name.startswith("google/"):
                    built_in_file = descriptor_pool.Default().FindFileByName(name)
                    pool.AddSerializedFile(built_in_file.serialized_pb)
            pool.AddSerializedFile(file.SerializeToString())
        message_class = GetMessageClass(pool.FindMessageTypeByName(type_name))
        serializer = ProtobufSerializer(message_class, self.client)
        return lambda record: serializer(ParseDict(record, message_class()), _CONTEXT)

    def handle_route(self, method, path, query, body):
        """Return the status and the body of the response."""
        match method, *path:
            case "GET", "schemas", "ids", schema_id if 0 < int(schema_id) <= len(self.schemas):
                return 200, self._format_schema(int(schema_id), query)
            case "GET", "schemas", "ids", schema_id if int(schema_id) < 1 << 31:
                return 404, {"error_code": 40403, "message": f"Schema {schema_id} not found"}
            case "GET", "subjects", subject, "versions", version:
                if subject not in self.subjects:
                    return 404, {"error_code": 40401, "message": f"Subject '{subject}' not found."}
                return 200, self._describe_version(subject, int(version), query)
            case ("POST", "subjects", subject) | ("POST", "subjects", subject, "versions"):
                if body not in self.schemas:
                    self.schemas.append(body)
                schema_ids = self.subjects.setdefault(subject, [])
                if (schema_id := self.schemas.index(body) + 1) not in schema_ids:
                    schema_ids.append(schema_id)
                version = schema_ids.index(schema_id) + 1
                return 200, self._describe_version(subject, version, {"format": ["serialized"]})
        return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}

    def _describe_version(self, subject, version, query):
        schema_id = self.subjects[subject][version - 1]
        identity = {"subject": subject, "version": version, "id": schema_id}
        return self._format_schema(schema_id, query) | identity

    def _format_schema(self, schema_id, query):
        schema = dict(self.schemas[schema_id - 1])
        if schema.get("schemaType") == "AVRO":
            del schema["schemaType"]  # the default is left out
        elif schema.get("schemaType") == "PROTOBUF" and query.get("format") != ["serialized"]:
            schema["schema"] = 'syntax = "proto3";'  # a registry returns .proto text by default
        return schema


class _Handler(BaseHTTPRequestHandler):
    def handle_request(self):
        registry, url = self.server, urlsplit(self.path)
        registry.request_count += 1
        if not registry.is_responding.is_set():
            registry.is_responding.wait()
            return
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        path = [unquote(part) for part in url.path.split("/")[1:]]
        if self.headers.get("Authorization") != registry.authorization:
            status, response = 401, {"error_code": 401, "message": "Unauthorized"}
        else:
            status, response = registry.fixed_response or registry.handle_route(
                self.command, path, parse_qs(url.query), body
            )
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.end_headers()
        self.wfile.write(response if isinstance(response, bytes) else json.dumps(response).encode())

    do_GET = do_POST = handle_request  # noqa: N815

    def log_message(self, *_):
        pass
