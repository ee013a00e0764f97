"""Time Daypart beside its peers, on a Kafka and a Redis that are started for the purpose."""

import argparse
import json
import os
import platform
import shlex
import sys
import time
from dataclasses import asdict, replace
from pathlib import Path

import psutil

from benchmarks import command_cases, http_cases, memory_cases, stream_cases
from benchmarks.results import PEERS, BenchmarkError, RunOptions, Table
from scripts.services import Kafka, ServiceError

CASES = {
    "ingest": stream_cases.measure_ingest,
    "targets": stream_cases.measure_targets,
    "rerank": stream_cases.measure_rerank,
    "http": http_cases.measure_http,
    "send": command_cases.measure_send,
    "startup": command_cases.measure_startup,
    "inputs": stream_cases.measure_inputs,
    "sources": stream_cases.measure_sources,
    "unbatched": stream_cases.measure_unbatched,
    "routes": http_cases.measure_routes,
    "memory": memory_cases.measure_memory,
    "worker-memory": memory_cases.measure_worker_memory,
    "commands": command_cases.measure_commands,
}
HEADLINE_CASES = ["ingest", "rerank", "http", "startup"]
SHORT_ARGUMENTS = "--runs 1 --peers release,faust,quix-summing targets rerank http send"
QUICK_OPTIONS = RunOptions(runs=1, seconds=0.6, scale=0.25)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="cases:\n"
        + "".join(f"  {name:15}{case.__doc__}\n" for name, case in CASES.items())
        + f"\nThe headline ratios in a few minutes:\n  python -m benchmarks {SHORT_ARGUMENTS}\n"
        + "\nbenchmarks.quality, .reading and .training are commands of their own.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    cases = f"`all`, or some of those below (default: {' '.join(HEADLINE_CASES)})"
    parser.add_argument("cases", nargs="*", default=HEADLINE_CASES, metavar="CASE", help=cases)
    parser.add_argument("--quick", action="store_true", help="one short run, as a smoke test")
    parser.add_argument("--runs", type=int, help=f"runs of each row (default: {RunOptions.runs})")
    parser.add_argument(
        "--peers",
        type=lambda text: [name for name in text.split(",") if name],
        default=list(PEERS),
        metavar="NAME,…",
        help=f"the peers to run beside Daypart (default: {','.join(PEERS)})",
    )
    parser.add_argument(
        "--release",
        default=os.environ.get("BENCHMARK_RELEASE") or RunOptions.release_directory,
        metavar="DIR",
        help="a virtual environment with d82592d (default: $BENCHMARK_RELEASE or .venv/release)",
    )
    parser.add_argument(
        "--events",
        default="",
        metavar="DIR",
        help="real events.csv[.gz] and tracks.csv[.gz], for more rows of `targets` and `memory`",
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("build/benchmarks"),
        help="the directory for CASE.md and CASE.json (default: %(default)s)",
    )
    args = parser.parse_args()
    if unknown := set(args.cases) - {"all", *CASES}:
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    if unknown := set(args.peers) - set(PEERS):
        parser.error(f"no such peer: {', '.join(sorted(unknown))}")
    if args.runs is not None and args.runs < 1:
        parser.error("--runs must be at least 1")
    return args


def _write_results(
    directory: Path, case: str, tables: list[Table], metadata: dict[str, object]
) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    (directory / f"{case}.md").write_text("\n".join(table.to_markdown() for table in tables))
    document = metadata | {"tables": list(map(asdict, tables))}
    (directory / f"{case}.json").write_text(json.dumps(document, indent=2, ensure_ascii=False))


def main() -> None:
    args = _parse_arguments()
    options = QUICK_OPTIONS if args.quick else RunOptions()
    options = replace(
        options,
        runs=args.runs or options.runs,
        peers=tuple(PEERS[name] for name in args.peers),
        release_directory=args.release,
        events_directory=args.events,
    )
    metadata = {
        "command": shlex.join(["python", "-m", "benchmarks", *sys.argv[1:]]),
        "python": platform.python_version(),
        "system": platform.platform(),
        "cores": psutil.cpu_count(),
        "memory_gb": round(psutil.virtual_memory().total / 1e9),
        **asdict(options),
    }
    with Kafka() as kafka:
        for case in CASES if "all" in args.cases else args.cases:
            print(f"{case}: {CASES[case].__doc__}", file=sys.stderr)
            start, tables = time.monotonic(), []
            for table in CASES[case](kafka, options):
                print(table.to_markdown(), flush=True)
                tables.append(table)
            _write_results(args.out, case, tables, metadata)
            print(f"{case} took {time.monotonic() - start:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    try:
        main()
    except (BenchmarkError, ServiceError) as error:
        sys.exit(f"benchmarks: {error}")
