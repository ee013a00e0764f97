"""A `daypart worker` subprocess."""

import http.client
import json
import os
import signal
import subprocess
import time
from contextlib import suppress

import orjson
from prometheus_client.parser import text_string_to_metric_families
from services import HOST, find_free_port, wait_until

STARTUP_TIMEOUT_SECONDS = 200  # a worker's first start compiles its kernels


class Worker:
    def __init__(self, program, environment, directory):
        self.port = find_free_port()
        self._log = directory / f"worker-{self.port}.log"
        environment = os.environ | environment | {"DAYPART_HTTP": f"{HOST}:{self.port}"}
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [program, "worker"], env=environment, stdout=log, stderr=log
            )

    @property
    def log(self):
        return self._log.read_text()

    @property
    def is_running(self):
        return self.process.poll() is None

    def send_request(self, method, path, body=None):
        """Return the status and the body, parsed if it is JSON."""
        connection = http.client.HTTPConnection(HOST, self.port, timeout=60)
        try:
            connection.request(method, path, None if body is None else orjson.dumps(body))
            response = connection.getresponse()
            text = response.read().decode()
        finally:
            connection.close()
        is_json = "json" in response.getheader("Content-Type", "")
        return response.status, json.loads(text) if is_json else text

    def probe_status(self, path):
        """Return the status of `path`, or None if the connection fails."""
        assert self.is_running, self.log
        with suppress(ConnectionError):
            return self.send_request("GET", path)[0]
        return None

    def wait_until_ready(self):
        wait_until(lambda: self.probe_status("/readyz") == 200, STARTUP_TIMEOUT_SECONDS)
        return self

    def is_recovered(self):
        status = self.send_request("GET", "/v1/status")[1]
        return status["redis_up"] and not status["recovering_shards"]

    def rerank(self, request):
        status, response = self.send_request("POST", "/v1/rerank", request)
        assert status == 200, response
        return response

    def get_metric(self, name, **labels):
        families = text_string_to_metric_families(self.send_request("GET", "/metrics")[1])
        samples = (sample for family in families for sample in family.samples)
        return sum(s.value for s in samples if (s.name, s.labels) == (f"daypart_{name}", labels))

    def stop(self):
        """Send SIGTERM, and return how many seconds a clean exit took."""
        started = time.monotonic()
        self.process.terminate()
        assert self.process.wait(60) == 0, self.log
        return time.monotonic() - started

    def kill(self):
        self.process.kill()
        self.process.wait()

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)
