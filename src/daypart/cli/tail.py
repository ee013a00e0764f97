"""`daypart tail`"""

import argparse
import asyncio
import sys

from daypart.schemas.errors import DaypartError
from daypart.schemas.settings import Settings
from daypart.stream.admin.tail import read_topic_tail


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument(
        "topic",
        nargs="?",
        default="reranked",
        metavar="TOPIC",
        help="a full name, or one of Daypart's without the prefix (default: reranked)",
    )
    add = parser.add_mutually_exclusive_group().add_argument
    add("-n", "--lines", type=int, default=10, metavar="N", help="the last N (default: 10)")
    add("--all", action="store_true", help="every retained message")
    parser.add_argument("-f", "--follow", action="store_true", help="then print new messages")


def run(args: argparse.Namespace) -> None:
    """Print one line of JSON for each message."""
    if args.lines < 0:
        raise DaypartError("--lines can't be negative")
    asyncio.run(_print_messages(Settings(), args))


async def _print_messages(settings: Settings, args: argparse.Namespace) -> None:
    message_count = None if args.all else args.lines
    async for lines in read_topic_tail(settings, args.topic, message_count, args.follow):
        sys.stdout.writelines(f"{line.decode()}\n" for line in lines)
        sys.stdout.flush()
