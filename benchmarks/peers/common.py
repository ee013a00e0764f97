"""What the peers share. They keep centroids only: no history, validation or de-duplication.

They hold the whole catalogue in memory, already scaled, which saves a Redis round trip.
"""

import os
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np

KAFKA = os.environ["DAYPART_KAFKA"]
REDIS = os.environ["DAYPART_REDIS"]
PREFIX = os.environ["DAYPART_PREFIX"]
GROUP = os.environ["BENCHMARK_GROUP"]
COMMIT_SECONDS = float(os.environ["BENCHMARK_COMMIT_SECONDS"])
PLAY_MS = 30_000
TIMES_OF_DAY = ("night", "morning", "afternoon", "evening")
ADD_EVENT = """
redis.call('INCR', KEYS[1])
if #ARGV == 0 then return end
for key = 2, 3 do
    redis.call('HINCRBY', KEYS[key], 'plays', 1)
    for i = 1, #ARGV do redis.call('HINCRBYFLOAT', KEYS[key], i, ARGV[i]) end
end
"""

with np.load(os.environ["BENCHMARK_CATALOG"]) as _catalog:
    VECTORS = _catalog["vectors"]
    ROWS = {track: row for row, track in enumerate(_catalog["tracks"].tolist())}


def get_time_of_day(timestamp: str, zone: str) -> str:
    return TIMES_OF_DAY[datetime.fromisoformat(timestamp).astimezone(ZoneInfo(zone)).hour // 6]


def build_script_arguments(event: dict) -> tuple[list[str], list[float]]:
    """Return the keys and values for ADD_EVENT. A skip is only counted."""
    time_of_day = get_time_of_day(event["timestamp"], event["time_zone"])
    vector = VECTORS[ROWS[event["track_id"]]].tolist() if event["ms_played"] >= PLAY_MS else []
    return ["peer:events", f"peer:{event['user_id']}:{time_of_day}", f"peer:{time_of_day}"], vector
