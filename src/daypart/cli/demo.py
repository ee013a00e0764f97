"""`daypart demo`"""

import argparse
import asyncio
import sys
from pathlib import Path
from typing import get_args

import orjson

from daypart.cli.inputs import add_read_options, build_read_options
from daypart.demo.dataset import generate_dataset, read_dataset, train_demo
from daypart.demo.pipeline import create_settings, rerank_at_hours, serve_dashboard
from daypart.demo.report import HOURS, build_report
from daypart.schemas.errors import DaypartError
from daypart.schemas.messages import ScorerName


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--events", type=Path, metavar="FILE", help="your own log (default: synthetic listeners)")
    add("--tracks", type=Path, metavar="FILE", help="the features of its tracks")
    add("--listener", metavar="ID", help="whose list to show (default: u1, or the most active)")
    add("--scorer", choices=get_args(ScorerName), help="the scorer (default: blend)")
    add("--dashboard", action="store_true", help="serve the dashboard on loopback, until Ctrl-C")
    add("--port", type=int, metavar="N", help="the dashboard's port (default: a free one)")
    add("--json", action="store_true", help="print the profile and responses, or the URL, as JSON")
    add_read_options(parser)


def run(args: argparse.Namespace) -> None:
    if args.tracks and not args.events:
        raise DaypartError("--tracks needs --events")
    if args.port is not None and not (args.dashboard and 0 <= args.port < 2**16):
        raise DaypartError("--port needs --dashboard, and a number from 0 to 65535")
    settings = create_settings(args.port, args.scorer)
    if args.events:
        options = build_read_options(args)
        dataset = read_dataset(args.events, args.tracks, args.listener, settings, options)
    else:
        dataset = generate_dataset(settings, args.listener)
    print("Training. The first run is slower, because it compiles the kernels.", file=sys.stderr)
    trained = train_demo(dataset, settings)

    def print_url(url: str) -> None:
        text = f"The dashboard is at {url} (Ctrl-C stops it)"
        print(orjson.dumps({"url": url}).decode() if args.json else text, flush=True)

    if args.dashboard:
        asyncio.run(serve_dashboard(settings, trained, print_url))
        return
    profile, responses = asyncio.run(rerank_at_hours(settings, trained))
    if args.json:
        lists = {"answers": responses[: len(HOURS)], "discovery": responses[len(HOURS) :]}
        print(orjson.dumps({"profile": profile, **lists}).decode())
    else:
        print(build_report(dataset, profile, responses).to_text())
        print("To change the hour interactively, add --dashboard.", file=sys.stderr)
