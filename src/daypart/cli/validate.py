"""`daypart validate`: report how a file or a topic is parsed."""

import argparse
import asyncio
import json
from typing import TYPE_CHECKING, Any, get_args

from daypart.batch.files import Kind
from daypart.batch.files.summary import Summary, summarize_file
from daypart.batch.reporting import Column, Report, Section, Table
from daypart.cli.inputs import add_read_options, build_read_options
from daypart.schemas.errors import DaypartError
from daypart.schemas.settings import RankingSettings, Settings
from daypart.schemas.sources import Source, SourceFormat

if TYPE_CHECKING:
    from daypart.api.topic_summary import TopicSummary

_SOURCE_KINDS = {"tracks": "catalog", "requests": "recommendations"}
_COLUMN_FORMATS = {name: Column(name.capitalize(), ".10g") for name in ("first", "least", "most")}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument("file", nargs="?", metavar="FILE")
    target.add_argument("--topic", metavar="NAME", help="sample a Kafka topic instead of a file")
    parser.add_argument(
        "--format",
        choices=get_args(SourceFormat),
        help="of the topic (default: its source's, or json)",
    )
    parser.add_argument(
        "--sample", type=int, default=1_000, metavar="N", help="messages to read (default: 1000)"
    )
    parser.add_argument(
        "--as", dest="kind", choices=get_args(Kind), help="default: detected from the columns"
    )
    parser.add_argument(
        "--context", metavar="A,B", help="the contexts of ratings (default: all other columns)"
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    add_read_options(parser)


def run(args: argparse.Namespace) -> None:
    """Print the summary of the file or topic. Raise if it has invalid rows or no usable ones."""
    if args.topic is None:
        _validate_file(args)
    else:
        _validate_topic(args)


def _validate_file(args: argparse.Namespace) -> None:
    contexts = [name.strip() for name in args.context.split(",")] if args.context else None
    summary = summarize_file(
        args.file, RankingSettings(), build_read_options(args), args.kind, contexts
    )
    if args.json:
        print(json.dumps(summary, indent=2))
    else:
        print(_build_report(summary).to_text())
    if summary["bad_rows"] and not args.skip_bad_rows:
        raise DaypartError(
            f"{args.file}: {summary['bad_rows']:,} bad row(s), starting with "
            f"{summary['examples'][0]} (--skip-bad-rows drops such rows)"
        )
    if not summary["rows"]:
        raise DaypartError(f"{args.file}: has no usable rows")


def _build_report(summary: Summary) -> Report:
    facts = {
        "format": summary["format"],
        "layout": summary["layout"],
        "renamed": ", ".join(f"{name} as {field}" for name, field in summary["renamed"].items()),
        "ignored": ", ".join(summary["ignored"]),
    }
    rows: list[dict[str, Any]] = [{"column": n, **c} for n, c in summary["columns"].items()]
    tables = [
        Table("columns", rows, _COLUMN_FORMATS),
        Table("notes", [{"notes": n} for n in summary["notes"]]),
    ]
    return Report(
        f"{summary['kind'].capitalize()}: {summary['rows']:,}",
        facts={name: fact for name, fact in facts.items() if fact},
        sections=[Section("As read", tables=tables)],
    )


def _validate_topic(args: argparse.Namespace) -> None:
    from daypart.api.topic_summary import find_source, summarize_topic

    if args.kind == "ratings":
        raise DaypartError("a topic is read --as events, requests or tracks, not ratings")
    if args.sample < 1:
        raise DaypartError(f"--sample must be at least 1, not {args.sample}")
    settings, options = Settings(), build_read_options(args)
    configured = find_source(settings, args.topic) or Source(topic=args.topic, kind="events")
    source = Source.model_validate(
        {
            "topic": args.topic,
            "kind": _SOURCE_KINDS.get(args.kind, args.kind) or configured.kind,
            "format": args.format or configured.format,
            "fields": {**configured.fields, **options.columns},
            "types": {**configured.types, **options.types},
        }
    )
    summary = asyncio.run(summarize_topic(settings, source, args.sample))
    print(json.dumps(summary, indent=2) if args.json else _build_topic_report(summary).to_text())
    if summary["invalid"] and not args.skip_bad_rows:
        raise DaypartError(
            f"{args.topic}: {summary['invalid']:,} of {summary['sampled']:,} messages would be "
            f"dead letters, most often for {summary['errors'][0]['reason']} "
            "(--column, --type, --format and --as change how they are read)"
        )
    if not summary["valid"]:
        raise DaypartError(f"{args.topic}: has no usable messages in the sample")


def _build_topic_report(summary: TopicSummary) -> Report:
    facts: dict[str, str | int] = {
        "format": summary["format"],
        "valid": summary["valid"],
        "ignored": summary["ignored"],
        "tombstones": summary["tombstones"],
        "invalid": summary["invalid"],
        "missing_paths": ", ".join(map("=".join, summary["missing_paths"].items())),
        "unused_paths": ", ".join(summary["unused_paths"]),
    }
    tables = [
        Table("fields", summary["fields"]),
        Table("types", [row | {"type": row["type"] or "unmapped"} for row in summary["types"]]),
        Table("errors", summary["errors"]),
    ]
    return Report(
        f"{summary['kind'].capitalize()} in {summary['topic']}: {summary['sampled']:,} sampled",
        facts={name: fact for name, fact in facts.items() if fact},
        sections=[Section("As read", tables=tables)],
    )
