"""`daypart catalog`"""

import argparse
import asyncio
import json
import sys
from functools import partial
from pathlib import Path

from daypart.api.catalog import load_catalog
from daypart.cli.inputs import add_read_options, build_read_options
from daypart.schemas.settings import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    load = actions.add_parser("load", help="add tracks, or replace them")
    load.add_argument("file", type=Path, help="a table of track_id, and any artists and features")
    load.add_argument("--json", action="store_true", help="print JSON")
    add_read_options(load)


def run(args: argparse.Namespace) -> None:
    warn = partial(print, "daypart:", file=sys.stderr)
    summary = asyncio.run(load_catalog(Settings(), args.file, build_read_options(args), warn))
    if args.json:
        print(json.dumps(summary))
        return
    loaded, featureless, size, older_plays = summary.values()
    total = loaded + featureless
    print(f"Loaded {total:,} tracks ({featureless:,} without features); {size:,} in all.")
    if older_plays:
        print(
            f"{older_plays:,} plays left their histories before their tracks had features. "
            "`daypart rebuild` adds them to the centroids."
        )
