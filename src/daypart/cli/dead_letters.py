"""`daypart dead-letters`"""

import argparse
import asyncio
import json

from daypart.batch.reporting.terminal import escape_control_characters
from daypart.schemas.settings import Settings
from daypart.stream.admin.redrive import DeadLetters
from daypart.stream.kafka.dead_letters import decode_original_message

_PREVIEW_BYTES = 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action",
        nargs="?",
        choices=["list", "resend"],
        default="list",
        help="list pending dead letters (the default), or resend them to their topics",
    )
    parser.add_argument("--all", action="store_true", help="include resent dead letters")
    parser.add_argument("--json", action="store_true", help="print JSON, one letter a line")


def run(args: argparse.Namespace) -> None:
    letters = DeadLetters(Settings())
    if args.action == "list":
        asyncio.run(_print_letters(letters, args))
    else:
        count = asyncio.run(letters.resend_letters())
        print(json.dumps({"resent": count}) if args.json else f"Sent {count:,} messages again.")


async def _print_letters(letters: DeadLetters, args: argparse.Namespace) -> None:
    count = 0
    async for _, batch in letters.read_letters(include_resent=args.all):
        count += len(batch)
        for letter in batch:
            value = decode_original_message(letter)[1] or b""
            if args.json:
                print(json.dumps({**letter, "value_text": value.decode(errors="replace")}))
            else:
                heading = "{topic}[{partition}]@{offset}: {reason}".format(**letter)
                preview = value[:_PREVIEW_BYTES].decode(errors="replace")
                print(*map(escape_control_characters, (heading, preview)), sep="\n    ")
    if not args.json:
        print(f"{count:,} dead letters.")
