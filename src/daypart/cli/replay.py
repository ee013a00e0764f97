"""`daypart replay`"""

import argparse
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import get_args

from daypart import api
from daypart.cli.replay_options import add_log_options, get_log_arguments
from daypart.cli.reporting import add_report_options, check_report_options, print_report
from daypart.schemas.errors import DaypartError
from daypart.schemas.messages import ScorerName


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("writing the re-ranked lists")
    add_log_options(parser)
    add = parser.add_argument
    add("--weights", type=Path, metavar="DIR", help="blend's weights (default: the shipped ones)")
    add("--baseline-weights", metavar="DIR", help="other weights to compare with, or `shipped`")
    add("--surface", metavar="NAME", help="set every request's surface, such as discover")
    add("--since", metavar="TIME", help="only learn before this time, and leave its requests out")
    add("-k", "--k", type=int, default=10, help="the rank to measure at (default: 10)")
    add_report_options(parser)

    add = group.add_argument
    add("--out", metavar="FILE", help="write one list a line, in time order; - is standard output")
    add("--scorer", choices=get_args(ScorerName), help="set every request's scorer")
    add("--lambda", dest="weight", type=float, metavar="X", help="set every request's λ, 0 to 1")
    add("--opposite", action="store_true", default=None, help="put the least similar tracks first")


def run(args: argparse.Namespace) -> None:
    if args.out and args.html and Path(args.out).resolve() == args.html.resolve():
        raise DaypartError("--out and --html name the same file")
    check_report_options(args)
    report = api.replay(
        **get_log_arguments(args),
        weights=args.weights,
        baseline_weights=args.baseline_weights,
        surface=args.surface,
        since=args.since,
        k=args.k,
        out=args.out,
        scorer=args.scorer,
        similarity_weight=args.weight,
        opposite=args.opposite,
    )
    with redirect_stdout(sys.stderr if args.out in {"-", "/dev/stdout"} else sys.stdout):
        print_report(report, args)
