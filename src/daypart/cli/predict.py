"""`daypart predict`: write a file's rows again, with a model's predictions."""

import argparse
from pathlib import Path

from daypart.api.model import Model
from daypart.batch.files import check_output, write_table
from daypart.cli.inputs import add_read_options, build_read_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="DIR", help="a directory that `daypart train` wrote")
    add("file", metavar="FILE", help="rows with user_id, item_id or track_id, and the contexts")
    add("--out", default="-", metavar="FILE", help="where to write them (default: CSV on stdout)")
    add_read_options(parser)


def run(args: argparse.Namespace) -> None:
    inputs = [args.model, args.file]
    check_output(args.out, inputs)
    table = Model.load(args.model).predict_table(args.file, build_read_options(args))
    write_table(table, args.out, inputs)
