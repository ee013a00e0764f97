"""Gates describe the listener and the request time, and modulate the history signals."""

import numpy as np

from daypart.ranking.arrays import Ints, Records
from daypart.ranking.signals.registry import GATES
from daypart.ranking.signals.timeline import DAY, SESSION_GAP, compute_decay


@GATES.add("pause", "in_session", "days_remembered", "lone_event", "last_track_count")
def compute_session_gates(events: Records, hits: Ints, out: Records) -> None:
    last, gates = events[-1], out[0]
    gates["pause"] = last["age"] / DAY
    gates["in_session"] = last["age"] <= SESSION_GAP
    gates["days_remembered"] = events[0]["age"] / DAY
    gates["lone_event"] = last["position"] == 0
    gates["last_track_count"] = last["count"] - 1


@GATES.add("last_track_cut_short")
def compute_interruption_gate(events: Records, hits: Ints, out: Records) -> None:
    """Measure how much earlier than usual the last track ended, with a prior of 200 seconds."""
    if events[-1]["position"] == 0:
        return
    seconds, plays, i = 200.0, 1, events[-1]["previous"]
    while i > 0:
        duration = events[i - 1]["age"] - events[i]["age"]
        if events[i]["played"] and duration < 600:
            seconds, plays = seconds + duration, plays + 1
        i = events[i]["previous"]
    out[0]["last_track_cut_short"] = max(0, seconds / plays - events[-2]["age"] + events[-1]["age"])


@GATES.add(
    "in_order_now", "in_order_lately", "skipping", "exploring", "repeating", "looping", "on_list"
)
def compute_behavior_averages(events: Records, hits: Ints, out: Records) -> None:
    """Compute exponential moving averages over the latest 128 events."""
    now = lately = skipping = exploring = repeating = looping = on_list = 0.0
    for i in range(max(0, len(events) - 128), len(events)):
        event = events[i]
        is_repeat = event["previous"] >= 0
        now += (event["in_order"] - now) / 5
        lately += (event["in_order"] - lately) / 25
        skipping += (1 - event["played"] - skipping) / 15
        exploring += ((not is_repeat) - exploring) / 8
        repeating += (is_repeat - repeating) / 60
        looping += ((is_repeat & (i - event["previous"] < 30)) - looping) / 60
        on_list += ((event["candidate"] >= 0) - on_list) / 15
    gates = out[0]
    gates["in_order_now"], gates["in_order_lately"], gates["skipping"] = now, lately, skipping
    gates["exploring"], gates["repeating"] = exploring, repeating
    gates["looping"], gates["on_list"] = looping, on_list


@GATES.add("resumes_track", "resumes_order")
def compute_resume_gates(events: Records, hits: Ints, out: Records) -> None:
    """Measure how often a session resumes the previous one's track or order."""
    track = order = np.float32(0)
    total = np.float32(2)
    for i in range(1, len(events)):
        event = events[i]
        if event["position"] == 0:
            weight = compute_decay(event["sessions_ago"], 30)
            track += weight * (event["previous"] == i - 1)
            order += weight * event["in_order"]
            total += weight
    out[0]["resumes_track"], out[0]["resumes_order"] = track / total, order / total
