"""The options that `replay` and `fit` share."""

import argparse
from dataclasses import fields
from typing import Any

from daypart.batch.evaluation.replay import FirstStage, Relevance
from daypart.cli.inputs import add_read_options, build_read_options

_RELEVANCE_HELP = {
    "next_events": "how many of the listener's events after a request count",
    "pause_minutes": "a longer pause ends them, and ends a session",
    "play_seconds": "the shortest play that makes a track relevant",
    "count_recent": "also count a repeat within the cooldown as relevant",
}
_FIRST_STAGE_HELP = {
    "model": "favourites, or a model of `daypart train` that learns from plays",
    "candidates": "the length of a list",
    "retrain_days": "how often the model is trained",
    "window_days": "the length of its training window",
    "window_plays": "the maximum number of training plays",
    "every": "also make a request with every Nth event of a listener; 0 for never",
    "max_requests": "of more requests than this, make a random sample; 0 for all",
    "seed": "fixes the sample and the model",
}


def add_log_options(parser: argparse.ArgumentParser, every: int = 0) -> None:
    """Add the source, relevance and first-stage options. `every` is the default of `--every`."""
    add = parser.add_argument
    add("--events", required=True, metavar="FILE", help="the listening events, in any order")
    add("--tracks", metavar="FILE", help="the catalogue (default: what the events hold)")
    add(
        "--requests",
        metavar="FILE",
        help="the recommendation messages; without it they are generated",
    )
    _add_fields(parser, "which tracks are relevant to a request", Relevance(), _RELEVANCE_HELP)
    _add_fields(
        parser,
        "generating requests, without --requests",
        FirstStage(every=every),
        _FIRST_STAGE_HELP,
    )
    add_read_options(parser)


def get_log_arguments(args: argparse.Namespace) -> dict[str, Any]:
    """Return the keyword arguments that `api.replay` and `api.fit` share."""
    return {
        "events": args.events,
        "tracks": args.tracks,
        "requests": args.requests,
        "options": build_read_options(args),
        "relevance": _read_fields(Relevance, args),
        "first_stage": _read_fields(FirstStage, args),
    }


def _add_fields[Options: (FirstStage, Relevance)](
    parser: argparse.ArgumentParser, title: str, defaults: Options, help_texts: dict[str, str]
) -> None:
    group = parser.add_argument_group(title)
    for field in fields(defaults):
        option = f"--{field.name.replace('_', '-')}"
        if field.type is bool:
            group.add_argument(option, action="store_true", help=help_texts[field.name])
            continue
        group.add_argument(
            option,
            type=field.type,
            default=getattr(defaults, field.name),
            metavar="NAME" if field.type is str else "N",
            help=f"{help_texts[field.name]} (default: %(default)s)",
        )


def _read_fields[Options: (FirstStage, Relevance)](
    options_class: type[Options], args: argparse.Namespace
) -> Options:
    return options_class(
        **{field.name: getattr(args, field.name) for field in fields(options_class)}
    )
