"""`daypart analyze`"""

import argparse
from pathlib import Path

from daypart import api
from daypart.cli.inputs import add_read_options, build_read_options
from daypart.cli.reporting import add_report_options, check_report_options, print_report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, metavar="FILE", help="labelled tracks, or a log of plays")
    add(
        "--by",
        "--context",
        action="append",
        default=[],
        metavar="A,B,…",
        help="the dimensions (default: the time of day, or the columns that look like labels)",
    )
    add("--tracks", type=Path, metavar="FILE", help="track features, if FILE has none")
    add("--alpha", type=float, default=0.05, help="the level before correction (default: 0.05)")
    add_report_options(parser)
    add_read_options(parser)


def run(args: argparse.Namespace) -> None:
    check_report_options(args)
    options = build_read_options(args)
    report = api.analyze(args.data, args.by, tracks=args.tracks, alpha=args.alpha, options=options)
    print_report(report, args)
