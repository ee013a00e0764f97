"""`daypart profile`"""

import argparse
import asyncio
import json

from daypart.batch.reporting import Report
from daypart.batch.reporting.profile import build_profile_section
from daypart.schemas.errors import DaypartError
from daypart.schemas.settings import Settings
from daypart.stream.store.lookup import read_profile


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("user", help="the user's ID")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    settings = Settings()
    profile = asyncio.run(read_profile(settings, args.user))
    if profile is None:
        raise DaypartError(f"user {args.user!r} has no profile under the prefix {settings.prefix}")
    report = Report("Daypart", sections=[build_profile_section(profile)])
    print(json.dumps(profile) if args.json else report.to_text())
