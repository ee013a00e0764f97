"""Run `daypart demo --dashboard` as a subprocess."""

import json
import subprocess
from contextlib import contextmanager

from deployment import DAYPART


@contextmanager
def run_demo_dashboard(*arguments):
    """Start the demo with `arguments`, and yield its process and URL."""
    command = [DAYPART, "demo", "--dashboard", "--json", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            line = process.stdout.readline()
            assert line, process.stderr.read().decode()
            yield process, json.loads(line)["url"]
        finally:
            process.kill()
