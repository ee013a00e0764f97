"""`daypart recommend`: one recommendation message for each row, to a file or to Kafka."""

import argparse
import sys
from pathlib import Path
from typing import get_args

from daypart.api.model import Model
from daypart.batch.files import check_output, open_output
from daypart.cli.inputs import add_read_options, build_read_options
from daypart.schemas.messages import ScorerName
from daypart.schemas.settings import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="DIR", help="a directory that `daypart train` wrote")
    add("file", metavar="FILE", help="rows with user_id, and the contexts or a timestamp")
    add("--top", type=int, default=100, metavar="N", help="candidates in a list (default: 100)")
    add(
        "--exclude-seen", action="store_true", help="exclude what the user played, skipped or rated"
    )
    add("--scorer", choices=get_args(ScorerName), help="the scorer that re-ranks each list")
    add("--surface", metavar="NAME", help="the surface whose rules apply to each list")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--out", default="-", metavar="FILE", help="write JSON Lines here (default: stdout)")
    add("--publish", action="store_true", help="send to the recommendations topic instead")
    add_read_options(parser)


def run(args: argparse.Namespace) -> None:
    inputs = [args.model, args.file]
    check_output(args.out, inputs)
    batches = Model.load(args.model).recommend_batches(
        args.file,
        args.top,
        exclude_seen=args.exclude_seen,
        scorer=args.scorer,
        surface=args.surface,
        unique_ids=args.publish,
        options=build_read_options(args),
    )
    if args.publish:
        from daypart.stream.kafka.protocols import Topic
        from daypart.stream.kafka.publish import publish_batches

        settings = Settings()
        message_count = publish_batches(settings, Topic.RECOMMENDATIONS, batches)
        topic = settings.get_topic_name("recommendations")
        print(f"Published {message_count:,} lists to {topic}.", file=sys.stderr)
        return
    with open_output(args.out, inputs) as file:
        for batch in batches:
            file.writelines(message + b"\n" for _, message in batch)
