"""Read a synthetic #NowPlaying-RS file, beside pyarrow reading the same columns.

Run `python -m benchmarks.reading --help`. The file has the real header and quirks. Its plays are
random, so it is good for measuring time and memory, and says nothing about ranking.
"""

import argparse
import json
import os
import resource
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from daypart.batch.files import ReadOptions, open_output, read_events
from daypart.schemas.features import SPOTIFY_RANGES
from daypart.schemas.settings import RankingSettings

HEADER = (
    "coordinates,instrumentalness,liveness,speechiness,danceability,valence,loudness,tempo,"
    "acousticness,energy,mode,key,artist_id,place,geo,tweet_lang,track_id,created_at,lang,"
    "time_zone,user_id,id"
)
REAL_ROWS = 11_614_671
ROWS_PER_USER, ROWS_PER_TRACK = 84, 34  # about 139,000 users and 346,000 tracks at full size
NO_ZONE_RATE, NO_USER_RATE, NO_FEATURE_RATE = 0.28, 0.0038, 0.0005
ZONES = (
    *("Eastern Time (US & Canada)", "Central Time (US & Canada)", "Pacific Time (US & Canada)"),
    *("London", "Amsterdam", "Berlin", "Madrid", "Athens", "Moscow", "Quito", "Brasilia"),
    *("Jakarta", "Tokyo", "New Delhi", "Sydney", "America/Chicago", "Asia/Calcutta", "PST"),
)
LOCATION = "{'country': 'Brasil', 'name': 'São Paulo', 'place_type': 'city'}"
GEO = "{'type': 'Point', 'coordinates': [-23.55, -46.63]}"
_START, _YEAR_SECONDS = np.datetime64("2014-01-01T00:00:00"), 365 * 86_400
_CHUNK_ROWS = 200_000


def generate_file(path: Path, rows: int = REAL_ROWS, seed: int = 0) -> None:
    """Write a year of plays in time order.

    Some rows have no zone, some lack a feature, and some have a place and no user. Half of those
    are ragged, as their commas aren't quoted. `id` is rounded, and repeats.
    """
    random = np.random.default_rng(seed)
    users, tracks = max(rows // ROWS_PER_USER, 2), max(rows // ROWS_PER_TRACK, 2)
    zones = np.where(random.random(users) < NO_ZONE_RATE, "", random.choice(ZONES, users))
    user_cells = pa.array([f"{zone},{10_000_000 + user}" for user, zone in enumerate(zones)])
    track_cells = _generate_track_cells(random, tracks)
    track_ids = pa.array([random.bytes(16).hex() for _ in range(tracks)])
    location_cells = pa.array([",", f'"{LOCATION}","{GEO}"', f"{LOCATION},{GEO}"])
    with open_output(path) as file:
        file.write(f"{HEADER}\n".encode())
        for start in range(0, rows, _CHUNK_ROWS):
            seconds = np.arange(start, min(start + _CHUNK_ROWS, rows)) * _YEAR_SECONDS // rows
            size = len(seconds)
            user = (users * random.random(size) ** 4).astype(np.int64)
            # Half of the plays are of a user's own favourites, and half of globally popular tracks.
            favourite = (user * 7_919 + random.geometric(0.05, size)) % tracks
            popular = (tracks * random.random(size) ** 4).astype(np.int64)
            track = np.where(random.random(size) < 0.5, favourite, popular)
            location = random.choice(
                3, size, p=[1 - NO_USER_RATE, NO_USER_RATE / 2, NO_USER_RATE / 2]
            )
            cells = (
                *(
                    "",
                    track_cells.take(track),
                    location_cells.take(location),
                    "en",
                    track_ids.take(track),
                ),
                *(pa.array(_START + seconds).cast(pa.string()), "en"),
                pc.if_else(location > 0, "London,", user_cells.take(user)),
                pa.array((418_000 + seconds // 240) * 10**12).cast(pa.string()),
            )
            lines = pc.binary_join_element_wise(*cells, ",").to_pylist()
            file.write("\n".join([*lines, ""]).encode())


def _generate_track_cells(random: np.random.Generator, tracks: int) -> pa.Array:
    """Generate each track's cells from `instrumentalness` to `artist_id`."""
    table = pd.DataFrame(
        {name: random.uniform(*SPOTIFY_RANGES[name], tracks) for name in HEADER.split(",")[1:10]}
    ).round(4)
    table.loc[random.random(tracks) < NO_FEATURE_RATE, "valence"] = np.nan
    table["mode"] = random.integers(2, size=tracks).astype(float)
    table["key"] = random.integers(12, size=tracks).astype(float)
    table["artist_id"] = [random.bytes(16).hex() for _ in range(tracks)]
    return pa.array(table.to_csv(header=False, index=False).splitlines())


def read_with_daypart(path: Path) -> int:
    options = ReadOptions(report=lambda _: None)
    return sum(map(len, read_events(path, RankingSettings(), options)))


def read_with_pyarrow(read: Callable[..., object], path: Path) -> int:
    types = dict.fromkeys(SPOTIFY_RANGES, pa.float64()) | {"created_at": pa.timestamp("s")}
    types |= dict.fromkeys(("user_id", "track_id", "time_zone"), pa.string())
    result = read(
        path,
        parse_options=pyarrow.csv.ParseOptions(invalid_row_handler=lambda _: "skip"),
        convert_options=pyarrow.csv.ConvertOptions(column_types=types, include_columns=list(types)),
    )
    return len(result) if isinstance(result, pa.Table) else sum(map(len, result))


READERS = {
    "daypart": read_with_daypart,
    "pyarrow read_csv": partial(read_with_pyarrow, pyarrow.csv.read_csv),
    "pyarrow open_csv": partial(read_with_pyarrow, pyarrow.csv.open_csv),
}


def _measure_reader(reader: str, path: Path) -> dict[str, float]:
    pa.set_cpu_count(len(os.sched_getaffinity(0)))  # whatever OMP_NUM_THREADS says
    wall, cpu = time.perf_counter(), time.process_time()
    rows = READERS[reader](path)
    return {
        "rows": rows,
        "seconds": time.perf_counter() - wall,
        "cpu_seconds": time.process_time() - cpu,
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }


def _run_in_subprocess(function: Callable[..., object], *arguments: object) -> object:
    """Call `function` in a new process, which isolates its peak memory."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def compare_readers(path: Path, repeats: int) -> dict[str, object]:
    """Return each reader's median results, and Daypart's time over the faster pyarrow reader's."""
    rounds = [
        {name: _run_in_subprocess(_measure_reader, name, path) for name in READERS}
        for _ in range(repeats)
    ]
    medians = {
        name: {key: round(statistics.median(r[name][key] for r in rounds), 2) for key in first}
        for name, first in rounds[0].items()
    }
    daypart_result, *pyarrow_results = medians.values()
    ratios = {
        f"{key}_over_pyarrow": round(
            daypart_result[key] / max(min(t[key] for t in pyarrow_results), 0.01), 2
        )
        for key in ("seconds", "cpu_seconds")
    }
    return medians | ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=REAL_ROWS)
    parser.add_argument("--file", type=Path, help="keep the file here, or reuse it if it exists")
    parser.add_argument("--generate-only", action="store_true")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    if args.generate_only and not args.file:
        parser.error("--generate-only needs --file")
    with tempfile.TemporaryDirectory() as directory:
        path = args.file or Path(directory, "context_content_features.csv")
        if not path.exists():
            _run_in_subprocess(generate_file, path, args.rows)
        if not args.generate_only:
            print(json.dumps(compare_readers(path, args.repeats), indent=2))


if __name__ == "__main__":
    main()
