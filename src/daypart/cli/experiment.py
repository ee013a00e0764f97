"""`daypart experiment`"""

import argparse
from pathlib import Path

from daypart.api.experiments import report_experiment
from daypart.batch.evaluation.experiments.outcomes import METRICS
from daypart.cli.reporting import add_report_options, check_report_options, print_report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the action and its arguments to `parser`."""
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    report = actions.add_parser("report", help="compare the arms, and evaluate the served lists")
    add = report.add_argument
    add(
        "--from",
        dest="export_directory",
        type=Path,
        metavar="DIRECTORY",
        help="read the files of `daypart export` instead of the topics",
    )
    add("--name", help="the experiment (default: the configured one, else the latest logged)")
    add("--control", metavar="ARM", help="the reference arm (default: `control`, else the first)")
    add(
        "--metric",
        choices=METRICS,
        default="play_rate",
        help="the metric that decides the verdict (default: play_rate)",
    )
    add("--since", metavar="TIME", help="use only the lists from this time on")
    add(
        "--window-minutes",
        type=float,
        default=60,
        metavar="N",
        help="how long after a list an event without request_id joins it (default: 60)",
    )
    add_report_options(report)


def run(args: argparse.Namespace) -> None:
    """Print the report."""
    check_report_options(args)
    report = report_experiment(
        args.export_directory,
        name=args.name,
        control=args.control,
        metric=args.metric,
        since=args.since,
        window_minutes=args.window_minutes,
    )
    print_report(report, args)
