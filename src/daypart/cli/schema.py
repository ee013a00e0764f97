"""`daypart schema`: print a message's JSON Schema or the OpenAPI document."""

import argparse
import json

from daypart.schemas.documents import MESSAGES, build_json_schema, build_openapi


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", choices=[*MESSAGES, "openapi"])


def run(args: argparse.Namespace) -> None:
    document = build_openapi() if args.name == "openapi" else build_json_schema(args.name)
    print(json.dumps(document, indent=2))
