"""`daypart reproduce`"""

import argparse
from pathlib import Path

from daypart.batch.evaluation.papers.reproduce import PAPERS, reproduce
from daypart.cli.reporting import add_report_options, check_report_options, print_report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "directory",
        type=Path,
        metavar="DATA_DIRECTORY",
        help="holds the files named in docs/papers.md",
    )
    add("--paper", choices=list(PAPERS), help="just one of the papers")
    add("--seed", type=int, default=0, help="for the folds and the models (default: 0)")
    add_report_options(parser)


def run(args: argparse.Namespace) -> None:
    check_report_options(args)
    print_report(reproduce(args.directory, args.paper, args.seed), args)
