"""The `daypart` command. It imports only the requested subcommand, to start quickly."""

import argparse
import gc
import importlib
import io
import os
import sys

COMMANDS = {
    "demo": "run the whole pipeline, with no services and no downloads",
    "worker": "run the agents and the HTTP API",
    "catalog": "load tracks, with their artists and features",
    "send": "publish a file of events or recommendation messages to Kafka",
    "profile": "print a live profile",
    "forget": "erase a user",
    "train": "train a recommender on ratings or plays",
    "predict": "add a model's predictions to a file's rows",
    "recommend": "turn a model's top tracks into recommendation messages",
    "replay": "replay a log in time order, and compare the scorers on it",
    "fit": "fit the blend's weights on a log",
    "weights": "publish fitted weights to running workers, or roll them back",
    "retrain": "fit on the retained topics, and publish the weights if they beat the live ones",
    "experiment": "report each arm's outcomes, from the served lists and later events",
    "export": "write the retained events, served lists and catalogue as Parquet",
    "tail": "print a topic's latest messages",
    "evaluate": "compare recommenders, or re-rank given lists over a grid",
    "analyze": "test how audio features differ between conditions",
    "reproduce": "reproduce both papers' tables from a data directory",
    "validate": "check a file, and print how it is parsed",
    "doctor": "check the connections, topics, catalogue and stored format",
    "dead-letters": "list rejected messages, or republish them",
    "rebuild": "rebuild the profiles from the topic, a file or both",
    "schema": "print a message's JSON Schema, or the OpenAPI document",
}


def main(argv: list[str] | None = None) -> int:
    """Run the subcommand in `argv`, by default `sys.argv[1:]`, and return its exit status."""
    if argv is not None:
        return _run_command(_parse_arguments(argv))
    # Imported objects live until the exit, so traversing them only costs time.
    gc.disable()
    try:
        args = _parse_arguments(sys.argv[1:])
    finally:
        gc.freeze()
        gc.enable()
    return _run_command(args)


def _parse_arguments(argv: list[str]) -> argparse.Namespace:
    """Import the subcommand that `argv` names, and parse `argv`."""
    parser = argparse.ArgumentParser(
        prog="daypart", description="Re-rank music recommendations for this listener, right now."
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}."
        )
        if argv[:1] == [name]:
            module = importlib.import_module(f"daypart.cli.{name.replace('-', '_')}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser.parse_args(argv)


def _run_command(args: argparse.Namespace) -> int:
    from pydantic import ValidationError

    from daypart.schemas.errors import DaypartError, format_validation_error

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        return int(args.run(args) or 0)
    except BrokenPipeError:
        # The reader closed the pipe, as `head` does. The flush at exit would raise again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except ValidationError as error:
        message = format_validation_error(error)
        field, _, reason = message.partition(": ")
        if reason and error.title.endswith("Settings"):
            message = f"DAYPART_{field.upper()}: {reason}"
        print(f"daypart: {message}", file=sys.stderr)
    except (DaypartError, OSError) as error:
        print(f"daypart: {error}", file=sys.stderr)
    except MemoryError as error:
        error.__traceback__ = None  # releases the command's arrays
        detail = f" ({' '.join(str(error).split())})" if str(error) else ""
        advice = "use a smaller input, or raise the memory limit"
        print(f"daypart: out of memory{detail}; {advice}", file=sys.stderr)
    except KeyboardInterrupt:
        return 130
    return 1
