"""`daypart retrain`"""

import argparse

from daypart.api.retraining import retrain
from daypart.cli.reporting import add_report_options, check_report_options, print_report

NO_GAIN_STATUS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.epilog = f"Exit status: 0 if published, {NO_GAIN_STATUS} for no gain, 1 for an error."
    add = parser.add_argument
    add("--dry-run", action="store_true", help="compare, and exit as usual, but publish nothing")
    add("--allow-no-gain", action="store_true", help="exit with 0 when there is no gain, too")
    add("--seed", type=int, default=0, metavar="N", help="the seed of the fit (default: 0)")
    add_report_options(parser)


def run(args: argparse.Namespace) -> int:
    """Retrain, print the report, and return the exit status."""
    check_report_options(args)
    report = retrain(seed=args.seed, dry_run=args.dry_run)
    print_report(report, args)
    return 0 if report.facts["has_gain"] or args.allow_no_gain else NO_GAIN_STATUS
