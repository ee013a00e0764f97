"""The options of every command that reads a file."""

import argparse
from typing import get_args

from daypart.batch.files import PAPER_FILTER, ReadOptions
from daypart.batch.files.reading import Dates
from daypart.schemas.errors import DaypartError


def add_read_options(parser: argparse.ArgumentParser) -> None:
    """Add the options of `ReadOptions` to `parser`."""
    add = parser.add_argument_group("reading files").add_argument
    add(
        "--column",
        action="append",
        default=[],
        metavar="FIELD=COLUMN",
        help="map a column, as in user_id=listener; track_id=artist+title joins two",
    )
    add(
        "--type",
        action="append",
        default=[],
        dest="event_types",
        metavar="VALUE=TYPE",
        help="map an event type, as in thumbs_down=dislike or buffering=ignore",
    )
    add("--names", metavar="A,B,…", help="the column names of a file that has no header")
    add("--user", metavar="ID", help="the user of a file that has no user column")
    add("--sheet", metavar="NAME", help="the sheet of a workbook to read")
    add("--encoding", metavar="NAME", default="utf-8", help="the text encoding (default: utf-8)")
    add("--dates", choices=get_args(Dates), help="how to read dates such as 01/02/2024 or 45356.3")
    add("--local-times", metavar="ZONE", help="the zone of times with no offset (default: UTC)")
    add("--decimal-comma", action="store_true", help="read 0,5 as 0.5")
    add("--missing", metavar="A,B,…", help="the null values of a context, such as NA")
    add("--trust-units", action="store_true", help="disable the unit checks")
    add("--skip-bad-rows", action="store_true", help="count and drop invalid rows")
    add("--min-user-events", type=int, metavar="N", help="drop users with fewer rows")
    add("--min-track-events", type=int, metavar="N", help="drop tracks with fewer rows")
    add(
        "--paper-filter",
        action="store_true",
        help="keep users with over 3,000 events and tracks with at least 200",
    )


def build_read_options(args: argparse.Namespace) -> ReadOptions:
    """Build `ReadOptions` from the parsed `args`."""
    minima = {
        name: value
        if (value := getattr(args, name)) is not None
        else paper_minimum * args.paper_filter
        for name, paper_minimum in PAPER_FILTER.items()
    }
    return ReadOptions(
        columns=_parse_pairs(args.column, "--column", "user_id=listener"),
        types=_parse_pairs(args.event_types, "--type", "thumbs_down=dislike"),
        names=_split_list(args.names),
        user=args.user,
        sheet=args.sheet,
        encoding=args.encoding,
        dates=args.dates,
        local_times=args.local_times,
        decimal_comma=args.decimal_comma,
        missing=_split_list(args.missing),
        trust_units=args.trust_units,
        skip_bad_rows=args.skip_bad_rows,
        **minima,
    )


def _split_list(text: str | None) -> tuple[str, ...]:
    return tuple(part.strip() for part in text.split(",")) if text else ()


def _parse_pairs(texts: list[str], option: str, example: str) -> dict[str, str]:
    pairs = {}
    for text in texts:
        key, separator, value = (part.strip() for part in text.partition("="))
        if not key or not separator:
            raise DaypartError(f"{option} {text!r} should be like {example}")
        pairs[key] = value
    return pairs
