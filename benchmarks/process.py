"""A contender's running process."""

import json
import subprocess
import time
import urllib.request
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.results import BenchmarkError

_TIMEOUT_SECONDS = 600


class Process:
    """A child process that listens on `address`. Its log is reported if it fails."""

    def __init__(self, child: subprocess.Popen, log_path: Path, address: str) -> None:
        self._child, self._log_path, self.address = child, log_path, address
        self.usage = psutil.Process(child.pid)

    def wait_until(self, condition: Callable[[], object], interval_seconds: float = 0.02) -> None:
        """Poll `condition` until it is true. Fail if the process exits or the timeout passes."""
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while not condition():
            if self._child.poll() is not None or time.monotonic() > deadline:
                log = self._log_path.read_text()[-4000:]
                raise BenchmarkError(f"{self._child.args} failed:\n{log}")
            time.sleep(interval_seconds)

    def fetch_text(self, path: str) -> str:
        with urllib.request.urlopen(f"http://{self.address}{path}", timeout=30) as response:
            return response.read().decode()

    def fetch_event_count(self, user_id: str) -> int:
        """Return the number of events in the stored profile of `user_id`."""
        return json.loads(self.fetch_text(f"/v1/users/{user_id}/profile"))["events"]

    def is_ready(self) -> bool:
        with suppress(OSError):
            self.fetch_text("/readyz")
            return True
        return False
