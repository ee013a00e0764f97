"""`daypart export`"""

import argparse
import json
from pathlib import Path

from daypart.api.export import export_topics
from daypart.schemas.settings import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="DIRECTORY",
        help="where to write events.parquet, served.parquet and tracks.parquet",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    """Export the topics, and print the row counts."""
    result = export_topics(Settings(), args.out)
    if args.json:
        print(json.dumps(result._asdict()))
        return
    print(
        f"Wrote {result.events:,} events, {result.served:,} served lists and "
        f"{result.tracks:,} tracks to {args.out}."
    )
    if result.invalid or result.erased:
        print(f"Skipped {result.invalid:,} invalid messages and {result.erased:,} of erased users.")
