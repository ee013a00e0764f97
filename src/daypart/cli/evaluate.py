"""`daypart evaluate`"""

import argparse
import inspect
from functools import partial
from pathlib import Path

from daypart import api
from daypart.batch.evaluation.offline.reranking import SIZES
from daypart.batch.models import MODELS
from daypart.cli.inputs import add_read_options, build_read_options
from daypart.cli.reporting import add_report_options, check_report_options, print_report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_list = partial(add, action="append", default=[], metavar="A,B,…")
    add("data", type=Path, metavar="FILE", help="ratings or plays")
    add_list(
        "--model",
        "--models",
        dest="models",
        help=f"models, each NAME or NAME:SETTING=VALUE:…, from: {', '.join(MODELS)}",
    )
    add_list("--context", dest="contexts", help="columns, `all` or `none` (default: those in FILE)")
    add("-k", "--k", type=int, default=10, help="the rank to measure at (default: 10)")
    add(
        "--relevant-rating",
        type=float,
        metavar="X",
        help="the lowest rating that counts as relevant (default: the mean)",
    )
    add("--seed", type=int, default=0, help="for the folds and the models (default: 0)")
    add_report_options(parser)

    add = parser.add_argument_group("splitting").add_argument
    add("--split", choices=["folds", "time"], default="folds", help="time tests the latest fifth")
    add("--folds", type=int, default=5, metavar="N", help="random folds (default: 5)")
    add("--fold-column", metavar="NAME", help="take the folds from this column")
    add("--since", metavar="TIME", help="test on the rows from this time on")

    add = parser.add_argument_group("re-ranking lists").add_argument
    add("--lists", type=Path, metavar="FILE", help="re-rank these lists")
    add("--first-stage", metavar="MODEL", help="re-rank this model's lists")
    add("--tracks", type=Path, metavar="FILE", help="track features, for the centroids")
    add(
        "--sizes",
        type=parse_sizes,
        default=SIZES,
        metavar="A,B,…",
        help=f"the lengths to truncate the lists to (default: {','.join(map(str, SIZES))})",
    )
    add_read_options(parser)


def parse_sizes(text: str) -> list[int]:
    return [int(size) for size in text.split(",")]


def run(args: argparse.Namespace) -> None:
    check_report_options(args)
    # Each parameter that has an option takes its value from the option of the same name.
    names = inspect.signature(api.evaluate).parameters.keys() & vars(args)
    arguments = {name: getattr(args, name) for name in names}
    print_report(api.evaluate(**arguments, options=build_read_options(args)), args)
