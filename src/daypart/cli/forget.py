"""`daypart forget`"""

import argparse
import asyncio
import json

from pydantic import TypeAdapter, ValidationError

from daypart.schemas.errors import DaypartError
from daypart.schemas.messages import Id
from daypart.schemas.settings import Settings
from daypart.stream.admin.erasure import connect_and_erase


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("user", help="the user's ID")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    try:
        TypeAdapter(Id).validate_python(args.user)
    except ValidationError:
        raise DaypartError(f"{args.user[:64]!r} is not a valid user ID") from None
    asyncio.run(connect_and_erase(Settings(), args.user))
    print(json.dumps({"erased": args.user}) if args.json else f"Erased {args.user!r}.")
