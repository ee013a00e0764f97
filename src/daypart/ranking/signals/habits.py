"""Signals of how often, how recently and at what time the listener plays a track."""

import numpy as np

from daypart.ranking.arrays import Ints, Records
from daypart.ranking.signals.registry import SIGNALS
from daypart.ranking.signals.timeline import HOUR, ONE, compute_decay


@SIGNALS.add("heard", "plays_hour", "plays_day", "plays_week", "plays", "recency", "overdue")
def compute_frequency_signals(events: Records, hits: Ints, out: Records) -> None:
    for i in hits:
        event = events[i]
        row, played = out[event["candidate"]], event["played"]
        row["plays_hour"] += played * event["hour_decay"]
        row["plays_day"] += played * event["day_decay"]
        row["plays_week"] += played * event["decay"]
        row["plays"] += played
        if event["previous"] < 0:
            idle = events[event["latest"]]["age"]
            row["heard"] = 1
            row["recency"] = compute_decay(len(events) - event["latest"], 30)
            row["overdue"] = idle * (event["count"] - 1) / (event["age"] - idle + HOUR)


@SIGNALS.add("skips", "skips_lately", "picked", "looped")
def compute_skip_signals(events: Records, hits: Ints, out: Records) -> None:
    """Count skips, replays, and plays right after a skip, which indicate a deliberate choice."""
    for i in hits:
        event = events[i]
        row, skipped = out[event["candidate"]], ONE - event["played"]
        weight, distance = event["played"] * event["decay"], i - event["previous"]
        row["skips"] += skipped / event["count"]
        row["skips_lately"] += skipped * event["hour_decay"]
        row["picked"] += weight * (ONE - events[max(i - 1, 0)]["played"])
        row["looped"] += weight * (distance <= event["position"])


@SIGNALS.add("time_of_day", "time_of_day_share")
def compute_time_of_day_signals(events: Records, hits: Ints, out: Records) -> None:
    """Count plays on earlier days, weighted by proximity to the request's time of day."""
    for i in hits:
        event = events[i]
        row, proximity = out[event["candidate"]], event["played"] * event["proximity"]
        row["time_of_day"] += proximity * event["decay"]
        row["time_of_day_share"] += proximity / np.float32(event["count"] + 2)


@SIGNALS.add("last_track", "last_session", "session_before", "sessions", "opens_sessions")
def compute_session_signals(events: Records, hits: Ints, out: Records) -> None:
    for i in hits:
        event = events[i]
        row, sessions_ago = out[event["candidate"]], event["sessions_ago"]
        is_first_in_session = i - event["previous"] > event["position"]
        row["sessions"] += is_first_in_session * compute_decay(sessions_ago, 10)
        row["opens_sessions"] += event["played"] * compute_decay(event["position"], 2.5)
        if sessions_ago <= 1:
            row["last_track"] = i == len(events) - 1
            row["last_session"] += event["played"] * (sessions_ago == 0)
            row["session_before"] += sessions_ago == 1
