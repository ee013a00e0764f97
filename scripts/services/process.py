"""Starting, signalling and waiting for a server process."""

from __future__ import annotations

import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

HOST = "127.0.0.1"
USER = "daypart"
_TIMEOUT_SECONDS = 120
_allocated_ports: set[int] = set()


class ServiceError(Exception):
    """A server could not be found or started."""


def find_free_port() -> int:
    """Find a port below the ephemeral range, so that no client binds it during a restart."""
    while True:
        port = 15_000 + secrets.randbelow(17_000)
        if port not in _allocated_ports:
            _allocated_ports.add(port)
            with socket.socket() as probe, suppress(OSError):
                probe.bind((HOST, port))
                return port


def find_executable(name: str) -> str:
    path = shutil.which(name)
    if not path:
        raise ServiceError(f"{name} is not on the PATH")
    return path


def run_program(program: str, *arguments: object) -> str:
    command = [find_executable(program), *map(str, arguments)]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if result.returncode:
        raise ServiceError(f"{program} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def wait_until(
    condition: Callable[[], object],
    timeout_seconds: float = 60,
    *,
    description: str = "a condition",
    ignored_errors: tuple[type[Exception], ...] = (),
):
    """Poll `condition`, and return its first true result. `ignored_errors` count as false."""
    deadline = time.monotonic() + timeout_seconds
    while True:
        with suppress(*ignored_errors):
            if result := condition():
                return result
        if time.monotonic() > deadline:
            raise TimeoutError(f"timed out after {timeout_seconds} s waiting for {description}")
        time.sleep(0.05)


class Server:
    """A server process and its temporary directory. `secure` requires TLS and a password."""

    ready_line: str

    def __init__(self, secure: bool) -> None:
        self.secure = secure
        self.password = secrets.token_hex(12)
        self.port = find_free_port()
        self.directory = Path(tempfile.mkdtemp(prefix=f"daypart-{type(self).__name__.lower()}-"))
        self.log_path = self.directory / "server.log"
        self.certificate = self.directory / "certificate.pem"
        self.key = self.directory / "key.pem"
        self.process: subprocess.Popen[bytes] | None = None

    def __enter__(self):
        try:
            if self.secure:
                self._create_certificate()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        shutil.rmtree(self.directory)

    @property
    def pid(self) -> int:
        return self.process.pid

    def start(self) -> None:
        """Start on the same port and data as before, and block until it is ready."""
        command = self._prepare_command()
        with self.log_path.open("wb") as log:
            self.process = subprocess.Popen(
                command, cwd=self.directory, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self.wait_for_log_line(self.ready_line)

    def stop(self) -> None:
        """Shut down cleanly."""
        self._signal_and_wait(signal.SIGTERM)

    def kill(self) -> None:
        self._signal_and_wait(signal.SIGKILL)

    def restart(self) -> None:
        """Shut down cleanly, if it is running, and start again."""
        self.stop()
        self.start()

    def pause(self) -> None:
        """Suspend the process with SIGSTOP: connections stay open, and requests get no response."""
        self.process.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        self.process.send_signal(signal.SIGCONT)

    def wait_for_log_line(self, line: str) -> None:
        def has_line() -> bool:
            return line in self.log_path.read_text(errors="replace")

        with suppress(TimeoutError):
            wait_until(lambda: has_line() or self.process.poll() is not None, _TIMEOUT_SECONDS)
        if not has_line():
            log = self.log_path.read_text(errors="replace")
            raise ServiceError(f"{type(self).__name__} did not start:\n{log[-4000:]}")

    def _signal_and_wait(self, signal_number: signal.Signals) -> None:
        if self.process:
            self.process.send_signal(signal_number)
            self.resume()
            self.process.wait(_TIMEOUT_SECONDS)

    def _prepare_command(self) -> list[str]:
        """Write the configuration files, and return the command that starts the server."""
        raise NotImplementedError

    def _create_certificate(self) -> None:
        run_program(
            *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", 2),
            *("-subj", "/CN=localhost", "-addext", f"subjectAltName=IP:{HOST},DNS:localhost"),
            *("-addext", "keyUsage=digitalSignature,keyEncipherment,keyCertSign"),
            *("-keyout", self.key, "-out", self.certificate),
        )
