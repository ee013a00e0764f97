"""The options and output of every command that prints a report."""

import argparse
from pathlib import Path

from daypart.batch.files import check_output, open_output
from daypart.batch.reporting import Report
from daypart.schemas.errors import DaypartError


def add_report_options(parser: argparse.ArgumentParser) -> None:
    """Add `--json` and `--html` to `parser`."""
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")
    parser.add_argument(
        "--html", type=Path, metavar="FILE", help="also write a self-contained page with plots"
    )


def check_report_options(args: argparse.Namespace) -> None:
    """Reject an `--html` path that is not writable, or that another argument also names."""
    if args.html is None:
        return
    if str(args.html) == "-":
        raise DaypartError("--html needs the name of a file")
    values = [value for name, value in vars(args).items() if name != "html"]
    check_output(args.html, [value for value in values if isinstance(value, Path | str) and value])


def print_report(report: Report, args: argparse.Namespace) -> None:
    """Print `report` as text or JSON, and write it to `args.html` if that is set."""
    try:
        print(report.to_json() if args.json else report.to_text())
    finally:  # write the page even after a BrokenPipeError
        if args.html:
            check_report_options(args)
            with open_output(args.html) as file:
                file.write(report.to_html().encode())
