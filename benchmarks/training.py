"""Train CBMF on synthetic ratings, beside the biased MF of Surprise and of Cornac.

The peers are not dependencies. Give them an environment of their own:

    python -m venv build/peers && build/peers/bin/pip install scikit-surprise cornac pandas pyarrow
    python -m benchmarks.training --peers build/peers/bin/python

Each contender runs in its own process on one core, with the same factors and epochs. "Fit" is the
call to `fit`, once the IDs are numbered: in a peer's data set, or as Daypart's categorical columns.
"From the file" adds imports, reading the CSV and that numbering, and for the command, saving.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.results import Measurements, Table, compute_medians, require, run_trials

RATINGS_PER_USER, RATINGS_PER_ITEM = 140, 1_000  # the shape of MovieLens 10M
TIMES_OF_DAY = np.array(["night", "morning", "afternoon", "evening"])
TEST_ROWS = 50_000
PEERS = {"surprise": "Surprise `SVD`", "cornac": "Cornac `MF`"}


def generate_ratings(args: argparse.Namespace) -> Measurements:
    """Write shuffled distinct (user, item) ratings, from factors, biases and the time of day."""
    import pandas as pd

    random, rows = np.random.default_rng(0), args.rows + TEST_ROWS
    users, items = rows // RATINGS_PER_USER, max(rows // RATINGS_PER_ITEM, 2_000)
    user, item = ((random.random(2 * rows) ** 2 * size).astype(np.int64) for size in (users, items))
    user, item = np.divmod(pd.unique(user * items + item)[:rows], items)
    time_index = random.integers(len(TIMES_OF_DAY), size=rows)
    rating = 3.4 + random.normal(0, 0.7, rows)
    for owner, size in ((user, users), (item, items)):
        rating += random.normal(0, 0.35, size)[owner]
        rating += random.normal(0, 0.15, (size, len(TIMES_OF_DAY)))[owner, time_index]
    for _ in range(8):
        rating += random.normal(0, 0.45, users)[user] * random.normal(0, 0.45, items)[item]
    columns = {"user_id": user, "item_id": item, "rating": rating.round().clip(1, 5).astype(int)}
    frame = pd.DataFrame(columns | {"time_of_day": TIMES_OF_DAY[time_index]})
    frame[: args.rows].to_csv(args.directory / "train.csv", index=False)
    frame[args.rows :].to_csv(args.directory / "test.csv", index=False)
    return {}


def train_daypart(args: argparse.Namespace) -> Measurements:
    from daypart.batch.files import read_ratings
    from daypart.batch.models import create

    rows = read_ratings(args.directory / "train.csv", ["time_of_day"])
    rows = rows.astype(dict.fromkeys(["user_id", "item_id", "time_of_day"], "category"))
    model = create("cbmf", {"factors": args.factors, "epochs": args.epochs})
    measurements = _time_fit(partial(model.fit, rows, ["time_of_day"]))
    test = read_ratings(args.directory / "test.csv", ["time_of_day"])
    return measurements | _compute_rmse(model.predict(test), test["rating"])


def train_surprise(args: argparse.Namespace) -> Measurements:
    from surprise import SVD, Dataset, Reader

    ratings = Dataset.load_from_df(
        _read_ratings(args.directory / "train.csv"), Reader(rating_scale=(1, 5))
    )
    model = SVD(n_factors=args.factors, n_epochs=args.epochs, random_state=0)
    measurements = _time_fit(partial(model.fit, ratings.build_full_trainset()))
    test = _read_ratings(args.directory / "test.csv")
    predictions = [model.predict(user, item).est for user, item, _ in test.to_numpy().tolist()]
    return measurements | _compute_rmse(predictions, test["rating"])


def train_cornac(args: argparse.Namespace) -> Measurements:
    from cornac.data import Dataset
    from cornac.models import MF

    ratings = Dataset.from_uir(
        _read_ratings(args.directory / "train.csv").itertuples(index=False, name=None)
    )
    model = MF(k=args.factors, max_iter=args.epochs, num_threads=1, seed=0)
    measurements = _time_fit(partial(model.fit, ratings))
    test = _read_ratings(args.directory / "test.csv")
    predictions = [
        model.rate(ratings.uid_map[user], ratings.iid_map[item])
        for user, item, _ in test.to_numpy().tolist()
    ]
    return measurements | _compute_rmse(predictions, test["rating"])


def _read_ratings(path: Path):
    import pandas as pd

    return pd.read_csv(path, engine="pyarrow", usecols=["user_id", "item_id", "rating"])


def _time_fit(fit) -> Measurements:
    start, cpu = time.monotonic(), time.process_time()
    fit()
    end = time.monotonic()
    return {"Fit, s": end - start, "Fit, CPU s": time.process_time() - cpu, "ended": end}


def _compute_rmse(predictions, ratings) -> Measurements:
    return {"Test RMSE": float(np.sqrt(np.mean((np.asarray(predictions) - ratings) ** 2)))}


def _run_process(command: list[str], reports: bool = True) -> Measurements:
    start = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    require(status == 0, f"{command} failed")
    measurements = json.loads(output.splitlines()[-1]) if reports else {}
    seconds = measurements.pop("ended", time.monotonic()) - start
    return measurements | {"From the file, s": seconds, "Peak GB": usage.ru_maxrss * 1024 / 1e9}


def compare_libraries(args: argparse.Namespace, directory: str) -> Table:
    settings = {"rows": args.rows, "factors": args.factors, "epochs": args.epochs}

    def run_step(python: str, name: str, **overrides: int) -> Measurements:
        options = [f"--{key}={value}" for key, value in (settings | overrides).items()]
        options += ["--step", name, "--directory", directory]
        return _run_process([python, "-m", __spec__.name, *options])

    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    run_step(sys.executable, "generate")
    run_step(sys.executable, "daypart", epochs=1)  # compiles the kernels
    train = [str(Path(sys.executable).with_name("daypart")), "train", f"{directory}/train.csv"]
    train += ["--model=cbmf", "--context=time_of_day", f"--out={directory}/model"]
    train += [f"--set=factors={args.factors}", f"--set=epochs={args.epochs}"]
    peers = {PEERS[name]: partial(run_step, args.peers, name) for name in PEERS if args.peers}
    daypart_trials = {
        "Daypart `cbmf`": partial(run_step, sys.executable, "daypart"),
        "`daypart train`": partial(_run_process, train, reports=False),
    }
    runs = run_trials(peers | daypart_trials, args.runs)

    table = Table(f"{args.rows:,} ratings, {args.factors} factors, {args.epochs} epochs, one core")
    for name, measurements in runs.items():
        ratios = {
            f"{phase}, × faster peer": min(compute_medians(runs[peer])[key] for peer in peers)
            / seconds
            for phase in ("Fit", "From the file")
            if peers and (seconds := compute_medians(measurements).get(key := f"{phase}, s"))
        }
        table.add_row({"Contender": name}, measurements, ratios)
    return table


def main() -> None:
    steps = {
        "generate": generate_ratings,
        "daypart": train_daypart,
        "surprise": train_surprise,
        "cornac": train_cornac,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--peers", metavar="PYTHON", help="a Python that has Surprise and Cornac")
    for name, default in {"rows": 10_000_000, "factors": 32, "epochs": 20, "runs": 3}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help="(default: %(default)s)")
    parser.add_argument("--step", choices=steps, help=argparse.SUPPRESS)
    parser.add_argument("--directory", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.step:
        print(json.dumps(steps[args.step](args)))
        return
    with tempfile.TemporaryDirectory() as directory:
        print(compare_libraries(args, directory).to_markdown())


if __name__ == "__main__":
    main()
