"""Checking HTTP responses in the background, while a test injects faults."""

import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPException

from traffic import build_request


@contextmanager
def probe_responses(target, known_user):
    """Yield the counts of "degraded", "normal" and "failed" requests to `target.workers`.

    A normal response must have the profile of `known_user`, and none of any `target.erased_users`.
    """
    counts, stopping = Counter(), threading.Event()

    def send_requests():
        while not stopping.wait(0.03):
            erased_users = getattr(target, "erased_users", [])
            older_users = random.sample(erased_users, min(1, len(erased_users)))
            for user in known_user, *erased_users[-1:], *older_users:
                request = build_request("probe", user, scorer="personal")
                try:
                    worker = random.choice(target.workers)
                    status, response = worker.send_request("POST", "/v1/rerank", request)
                except OSError, HTTPException:
                    status = None
                if status != 200:
                    counts["failed"] += 1
                    continue
                counts["degraded" if response["degraded"] else "normal"] += 1
                is_known = response["profile"] == "personal"
                assert response["degraded"] or is_known == (user == known_user), response

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(send_requests)
        try:
            yield counts
        finally:
            stopping.set()
        future.result()
    assert counts["normal"]
