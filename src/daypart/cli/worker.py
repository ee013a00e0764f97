"""`daypart worker`"""

import argparse

from daypart.schemas.settings import Settings
from daypart.stream.main import run_worker


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--role",
        choices=["both", "profiles", "rerank"],
        help="which agents to run (default: DAYPART_ROLE, or both)",
    )
    parser.epilog = "All other settings are DAYPART_* variables: see docs/configuration.md."


def run(args: argparse.Namespace) -> None:
    run_worker(Settings(role=args.role) if args.role else Settings())
