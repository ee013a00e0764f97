"""The commands and the Python API, on a typical log and on one with ten times the users."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import chdir
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import orjson
import pandas as pd

from benchmarks.results import (
    DAYPART,
    RELEASE,
    Measurements,
    RunOptions,
    Table,
    compute_medians,
    require,
    run_trials,
)
from benchmarks.testbed import Testbed, open_testbed, open_testbeds
from benchmarks.workload import Workload
from daypart import api
from scripts.services import Kafka

USER_COUNT, TRACK_COUNT, DAY_COUNT = 100, 6_000, 28
START = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(
    DAY_COUNT + 2
)
UNTIL = (START + timedelta(DAY_COUNT - 7)).date()
LOG_OPTIONS = "--events events.csv --tracks catalog.csv"

# In order, since later ones read what earlier ones write.
COMMANDS = [
    "validate events.csv",
    "catalog load features.csv",
    "send events.csv",
    "rebuild --replace",
    "profile u1",
    "forget u2",
    "train events.csv --model cbmf --context time_of_day --out model",
    "predict model events.csv --out predictions.csv",
    "recommend model listeners.csv --top 100 --out lists.jsonl",
    "evaluate events.csv --model popularity,bpr --split time",
    "analyze events.csv --tracks catalog.csv",
    f"replay {LOG_OPTIONS}",
    "dead-letters",
    "doctor",
]
FIT_COMMAND = f"fit {LOG_OPTIONS} --until {UNTIL} --out weights"  # too long to repeat
WEIGHTS_COMMANDS = ["weights publish weights", "weights list", "weights rollback"]


def _time_command(command: list[str], environment: dict[str, str]) -> Measurements:
    start = time.perf_counter()
    child = subprocess.Popen(
        command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )
    with child:
        errors = child.stderr.read()
        _, status, usage = os.wait4(child.pid, 0)
    require(status == 0, f"{command} failed:\n{errors}")
    return {"s": time.perf_counter() - start, "CPU s": usage.ru_utime + usage.ru_stime}


def _time_call(call: Callable[[], object]) -> Measurements:
    start, cpu = time.perf_counter(), time.process_time()
    call()
    return {"s": time.perf_counter() - start, "CPU s": time.process_time() - cpu}


def _call_repeatedly(call: Callable[..., object], arguments: list) -> None:
    """Discard each result, since retaining them would add garbage collection to the timing."""
    for argument in arguments:
        call(argument)


def _time_commands(
    testbed: Testbed, log: api.Synthetic, options: RunOptions
) -> dict[str, list[Measurements]]:
    def run_command(command: str) -> Measurements:
        if command.startswith("send"):
            testbed.truncate_topic("events")
        return _time_command([testbed.executable, *command.split()], testbed.environment)

    events = log.events()
    with chdir(testbed.directory):
        events.to_csv("events.csv", index=False)
        log.catalog().to_csv("catalog.csv", index=False)
        # Only `catalog load` gets a catalogue that grows.
        tracks = TRACK_COUNT + 100 * log.users
        api.Synthetic(tracks=tracks).catalog().to_csv("features.csv", index=False)
        times_of_day = pd.DataFrame({"time_of_day": ["night", "morning", "afternoon", "evening"]})
        log.listeners()[["user_id"]].join(times_of_day, how="cross").to_csv(
            "listeners.csv", index=False
        )
        trials = {f"`daypart {command}`": partial(run_command, command) for command in COMMANDS}
        runs = run_trials(trials, options.runs)
        for command in (FIT_COMMAND, *WEIGHTS_COMMANDS):
            runs[f"`daypart {command}` (one run)"] = [run_command(command)]
        require(
            testbed.count_produced("events") == options.runs * len(events), "send omitted events"
        )
        require(len(pd.read_csv("predictions.csv")) == len(events), "predict omitted rows")
        lists = Path("lists.jsonl").read_bytes().count(b"\n")
        require(lists == log.users * len(times_of_day), "recommend omitted lists")
    return runs


def _time_api(log: api.Synthetic, options: RunOptions) -> dict[str, list[Measurements]]:
    events, catalog, settings = log.events(), log.catalog(), Workload().settings
    reranker = api.Reranker(catalog, settings=settings)
    require(reranker.observe(events) == len(events), "observe omitted events")
    users, tracks = list(log.user_ids) * 5, list(log.track_ids[:100])
    candidates = [{"track_id": track} for track in tracks]
    requests = [{"request_id": "r", "user_id": user, "candidates": candidates} for user in users]
    single_events = events[: len(users)].to_dict("records")
    create_reranker = partial(api.Reranker, catalog, settings=settings)
    rerank = partial(reranker.rerank, candidates=tracks)
    calls = {
        "`Reranker.observe`, the log as a DataFrame": lambda: create_reranker().observe(events),
        "`Reranker.observe`, five calls a user": lambda: _call_repeatedly(
            create_reranker().observe, single_events
        ),
        "`Reranker.rerank`, five calls a user": lambda: _call_repeatedly(rerank, users),
        "`Reranker.rerank_many`, five lists a user": lambda: reranker.rerank_many(requests),
        "`Reranker.profile`, five calls a user": lambda: _call_repeatedly(reranker.profile, users),
    }
    trials = {name: partial(_time_call, call) for name, call in calls.items()}
    return run_trials(trials, options.runs)


def measure_commands(kafka: Kafka, options: RunOptions) -> Iterator[Table]:
    """Measure every command and the Python API, at a typical size and at ten times that."""

    def time_operations(users: int, options: RunOptions) -> dict[str, list[Measurements]]:
        log = api.Synthetic(users, TRACK_COUNT, DAY_COUNT, start=START)
        with open_testbed(kafka, Workload()) as testbed:
            return _time_commands(testbed, log, options) | _time_api(log, options)

    users = options.scale_size(USER_COUNT)
    time_operations(20, RunOptions(runs=1))  # compiles the kernels
    base_runs, scaled_runs = time_operations(users, options), time_operations(10 * users, options)
    table = Table(f"{users:,} and {10 * users:,} users, with about 420 events each")
    for name in base_runs:
        runs = [
            small | {f"{unit} at 10×": value for unit, value in large.items()}
            for small, large in zip(base_runs[name], scaled_runs[name], strict=True)
        ]
        small, large = compute_medians(base_runs[name]), compute_medians(scaled_runs[name])
        growth = {"Growth": large["s"] / small["s"], "CPU growth": large["CPU s"] / small["CPU s"]}
        table.add_row({"Operation": name}, runs, growth)
    yield table


def measure_send(kafka: Kafka, options: RunOptions) -> Iterator[Table]:
    """Measure `daypart send` of a CSV file, including its start-up, beside the release."""
    workload = Workload()
    messages = workload.generate_events(options.scale_size(500_000))
    events = pd.DataFrame([orjson.loads(value) for _, value in messages])

    def time_send(testbed: Testbed) -> Measurements:
        path, initial_count = testbed.directory / "events.csv", testbed.count_produced("events")
        events.to_csv(path, index=False)
        times = _time_command([testbed.executable, "send", str(path)], testbed.environment)
        sent_count = testbed.count_produced("events") - initial_count
        require(sent_count == len(events), f"{sent_count} of {len(events)} events were sent")
        return {"a second": len(events) / times["s"], **times}

    with open_testbeds(kafka, workload, options, RELEASE) as testbeds:
        trials = {name: partial(time_send, testbed) for name, testbed in testbeds.items()}
        results = run_trials(trials, options.runs)
    table = Table(f"`daypart send` of {len(events):,} events")
    for name, runs in results.items():
        ratio = compute_medians(runs)["s"] / compute_medians(results[DAYPART])["s"]
        table.add_row(
            {"Contender": name}, runs, None if name == DAYPART else {"Daypart ÷ this": ratio}
        )
    yield table


def measure_startup(kafka: Kafka, options: RunOptions) -> Iterator[Table]:
    """Measure the start-up time of the help, the demo and a worker, beside the release."""

    def time_worker(testbed: Testbed) -> Measurements:
        start = time.perf_counter()
        with testbed.run_worker() as worker:
            return {"s": time.perf_counter() - start, "CPU s": testbed.read_cpu_seconds(worker)[""]}

    def time_daypart(argument: str, testbed: Testbed) -> Measurements:
        return _time_command([testbed.executable, argument], testbed.environment)

    table = Table("Start-up, with the kernels already compiled")
    with open_testbeds(kafka, Workload(), options, RELEASE) as testbeds:
        command = [sys.executable, "-c", "import json"]
        runs = [_time_command(command, dict(os.environ)) for _ in range(10 * options.runs)]
        table.add_row({"Command": '`python -c "import json"`', "Contender": ""}, runs)
        for label, trial, run_count in (
            ("`daypart --help`", partial(time_daypart, "--help"), 10 * options.runs),
            ("`daypart demo`", partial(time_daypart, "demo"), options.runs),
            ("`daypart worker`, until it is ready", time_worker, options.runs),
        ):
            trials = {name: partial(trial, testbed) for name, testbed in testbeds.items()}
            run_trials(trials, 1)  # compiles the kernels
            results = run_trials(trials, run_count)
            daypart_seconds = compute_medians(results[DAYPART])["s"]
            for name, runs in results.items():
                ratios = {"This ÷ Daypart": compute_medians(runs)["s"] / daypart_seconds}
                labels = {"Command": label, "Contender": name}
                table.add_row(labels, runs, None if name == DAYPART else ratios)
    yield table
