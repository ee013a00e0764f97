"""`daypart rebuild`"""

import argparse
import asyncio
import json
from dataclasses import asdict
from pathlib import Path

import numpy as np

from daypart.api.rebuild import rebuild_profiles
from daypart.cli.inputs import add_read_options, build_read_options
from daypart.schemas.errors import DaypartError
from daypart.schemas.settings import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--events", type=Path, metavar="FILE", help="an event archive, read as well as the topic")
    add("--no-topic", action="store_true", help="use the file alone, and skip the topic")
    add("--no-catalog", action="store_true", help="continue even if no catalogue is loaded")
    add("--replace", action="store_true", help="drop stored events that the topic no longer holds")
    add("--json", action="store_true", help="print JSON")
    add_read_options(parser)


def run(args: argparse.Namespace) -> None:
    if args.no_topic and not args.events:
        raise DaypartError("--no-topic needs --events FILE")
    flags = {"use_topic": not args.no_topic, "require_catalog": not args.no_catalog}
    options = build_read_options(args)
    result = asyncio.run(
        rebuild_profiles(Settings(), args.events, options, replace=args.replace, **flags)
    )
    summary = asdict(result)
    first, last = (
        _format_timestamp(summary.pop("first_ms")),
        _format_timestamp(summary.pop("last_ms")),
    )
    events = result.from_file + result.from_topic
    if args.json:
        print(json.dumps({"events": events, "first": first, "last": last, **summary}))
        return
    print(f"Recovered {events:,} events" + (f", from {first} to {last}." if events else "."))
    for name, count in summary.items():
        print(f"  {name.replace('_', ' ')}: {count:,}")


def _format_timestamp(epoch_ms: int | None) -> str | None:
    return None if epoch_ms is None else f"{np.datetime64(epoch_ms // 1000, 's')}Z"
