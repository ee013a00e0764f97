"""`daypart weights`"""

import argparse
import asyncio
import json
from pathlib import Path
from typing import Any

from daypart.batch.training import load_weights
from daypart.ranking.weights import load_shipped_weights
from daypart.schemas.epoch import to_datetime
from daypart.schemas.errors import DaypartError
from daypart.schemas.settings import Settings
from daypart.stream.admin.weights import list_weights, publish_weights, roll_back_weights
from daypart.stream.weights import WeightsEntry

_ROW_FORMAT = "{:<14}{:<27}{:<27}{}"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the actions and their arguments to `parser`."""
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    publish = actions.add_parser("publish", help="publish a weights directory from `daypart fit`")
    publish.add_argument("directory", type=Path, metavar="DIR")
    publish.add_argument(
        "--force", action="store_true", help="publish even weights that keep the upstream order"
    )
    rollback = actions.add_parser("rollback", help="go back to earlier weights")
    rollback.add_argument(
        "version",
        nargs="?",
        metavar="VERSION",
        help="a version from `weights list`; this form is safe to retry. Without it, each run "
        "goes back one more version",
    )
    show = actions.add_parser("list", help="show the version in use, and those before it")
    for action in (publish, rollback, show):
        action.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    """Run the action, and print the versions from the one in use to the shipped one."""
    rows = [_describe_version(e.version, e.published_ms, e.details) for e in _run_action(args)]
    rows.append(_describe_version(load_shipped_weights().version, None, {}))
    current, *earlier = (row["version"] for row in rows)
    if args.json:
        print(json.dumps({"version": current, "earlier": earlier, "versions": rows}))
        return
    if not earlier:
        print(f"Workers use the shipped weights, {current}.")
        return
    print(f"Workers use weights {current}. Before them: {', '.join(earlier)} (shipped).")
    if args.action == "list":
        print("\n" + _ROW_FORMAT.format("Version", "Published", "Fitted until", "NDCG@10"))
        for version, published, fitted_until, ndcg in map(dict.values, rows):
            score = "–" if ndcg is None else f"{ndcg:.4f}"
            print(_ROW_FORMAT.format(version, published or "shipped", fitted_until or "–", score))


def _run_action(args: argparse.Namespace) -> list[WeightsEntry]:
    if args.action == "list":
        return asyncio.run(list_weights(Settings()))
    if args.action == "rollback":
        return asyncio.run(roll_back_weights(Settings(), args.version))
    weights = load_weights(args.directory)
    if weights.keeps_upstream_order and not args.force:
        raise DaypartError(
            f"the weights in {args.directory} keep the upstream order, so publishing them turns "
            "re-ranking by `blend` off; --force publishes them anyway"
        )
    return asyncio.run(publish_weights(Settings(), weights))


def _describe_version(
    version: str, published_ms: int | None, details: dict[str, Any]
) -> dict[str, Any]:
    return {
        "version": version,
        "published": _format_time(published_ms),
        "fitted_until": _format_time(details.get("fitted_until")),
        "validation_ndcg": details.get("validation_ndcg"),
    }


def _format_time(time_ms: int | None) -> str | None:
    return to_datetime(time_ms).isoformat(timespec="seconds") if time_ms else None
