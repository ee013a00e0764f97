"""`daypart doctor`"""

import argparse
import asyncio
import json

from daypart.schemas.settings import Settings
from daypart.stream.admin.doctor import connect_and_accept_losses, run_checks


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--accept-loss", action="store_true", help="stop reporting the events lost so far"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    if args.accept_loss:
        asyncio.run(connect_and_accept_losses(Settings()))
    results = asyncio.run(run_checks(Settings()))
    if args.json:
        print(json.dumps([item._asdict() for item in results]))
    else:
        for check, result, detail in results:
            print(f"{result:8} {check:12} {detail}")
    return any(item.result == "failed" for item in results)
