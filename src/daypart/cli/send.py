"""`daypart send`: publish a file of events or recommendation messages."""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import get_args

from daypart.api.send import CatalogMode, send_file
from daypart.cli.inputs import add_read_options, build_read_options
from daypart.schemas.errors import DaypartError
from daypart.schemas.settings import Settings

_MAX_LISTED_COLUMNS = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument("file", type=Path, help="events, or recommendation messages")
    parser.add_argument(
        "--speed",
        type=float,
        metavar="X",
        help="send in time order, at X times the pace of the timestamps (default: all at once)",
    )
    parser.add_argument(
        "--catalog",
        choices=get_args(CatalogMode),
        default="new",
        help="which of the tracks that the file describes to put in the catalogue "
        "(default: new, which replaces none)",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_read_options(parser)


def run(args: argparse.Namespace) -> None:
    """Send `args.file`, and print what was sent and what was omitted."""
    if args.speed is not None and not args.speed > 0:
        raise DaypartError("--speed must be above 0")
    result = send_file(Settings(), args.file, build_read_options(args), args.speed, args.catalog)
    notes = list(result.warnings)
    if columns := result.omitted_columns:
        names = ", ".join(repr(name)[1:-1] for name in columns[:_MAX_LISTED_COLUMNS])
        notes.append(
            f"columns not sent ({len(columns):,}): {names}"
            f"{', …' if len(columns) > _MAX_LISTED_COLUMNS else ''}. "
            "DAYPART_CONTEXTS and DAYPART_FEATURES name those to send"
        )
    for note in notes:
        print(f"daypart: {args.file}: {note}", file=sys.stderr)
    if args.json:
        print(json.dumps(asdict(result)))
        return
    if result.tracks:
        print(f"Sent {result.tracks:,} tracks to the catalogue.")
    print(f"Sent {result.sent:,} messages to {result.topic}.")
