"""`daypart train`: train a recommender on ratings or plays."""

import argparse
from pathlib import Path

from daypart.api.model import train
from daypart.batch.models import MODELS
from daypart.batch.models.storage import check_destination
from daypart.cli.inputs import add_read_options, build_read_options
from daypart.cli.reporting import add_report_options, check_report_options, print_report
from daypart.schemas.errors import DaypartError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help="user_id, item_id or track_id, optional rating, and contexts")
    add("--out", type=Path, required=True, metavar="DIR", help="the model directory to write")
    add("--model", default="auto", metavar="NAME", help=f"{', '.join(MODELS)} (default: auto)")
    add(
        "--context",
        action="append",
        default=[],
        metavar="A,B",
        help="the context columns, or `all`; time_of_day and day_type follow from a timestamp",
    )
    add("--select-context", action="store_true", help="keep only the contexts that help")
    add("--set", action="append", default=[], metavar="NAME=VALUE", help="override a setting")
    add("--seed", type=int, default=0, help="the same seed gives the same model (default: 0)")
    add_report_options(parser)
    add_read_options(parser)


def run(args: argparse.Namespace) -> None:
    check_destination(args.out)
    check_report_options(args)
    model = train(
        args.file,
        args.model,
        contexts=args.context,
        select_context=args.select_context,
        seed=args.seed,
        options=build_read_options(args),
        overrides=dict(map(_parse_setting, args.set)),
    )
    model.save(args.out)
    print_report(model.build_report(str(args.out)), args)


def _parse_setting(text: str) -> tuple[str, str]:
    name, _, value = (part.strip() for part in text.partition("="))
    if not name or not value:
        raise DaypartError(f"--set {text!r} must be NAME=VALUE, like factors=16")
    return name.replace("-", "_"), value
