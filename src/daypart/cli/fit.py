"""`daypart fit`"""

import argparse
import sys
from pathlib import Path

from daypart import api
from daypart.batch.training import check_destination
from daypart.cli.replay_options import add_log_options, get_log_arguments
from daypart.cli.reporting import add_report_options, check_report_options, print_report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_log_options(parser, every=20)
    add = parser.add_argument
    add("--until", metavar="TIME", help="use only the events before this time")
    add("--out", type=Path, required=True, metavar="DIR", help="the directory for the weights")
    add("--attach", type=Path, metavar="DIR", help="make a trained model's score a signal")
    add_report_options(parser)


def run(args: argparse.Namespace) -> None:
    check_destination(args.out)
    check_report_options(args)
    model = args.attach and api.Model.load(args.attach)
    weights, report = api.fit(
        **get_log_arguments(args), until=args.until, attach=model, seed=args.seed
    )
    api.save_weights(weights, args.out)
    print_report(report, args)
    if weights.keeps_upstream_order:
        print(
            f"daypart: warning: the weights in {args.out} keep the upstream order, because the fit "
            "did not beat it in validation. Publishing them turns re-ranking by `blend` off.",
            file=sys.stderr,
        )
