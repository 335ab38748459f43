"""Child processes for the demo, tests and benchmarks: any command, and a private Redis."""

import os
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def wait_until[T](condition: Callable[[], T], timeout: float = 30, description: str = "") -> T:
    """Return the first true value of `condition`, or raise TimeoutError after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(
                f"Timed out after {timeout} s waiting for {description or condition}"
            )
        time.sleep(0.05)
    return value


def build_clean_environment() -> dict[str, str]:
    """Copy `os.environ` without the variables that could point a child at a real deployment."""
    prefixes = ("GRAPH_", "CELERY_", "IDENTITY_")
    variables = {name: value for name, value in os.environ.items() if not name.startswith(prefixes)}
    return variables | {"no_proxy": "127.0.0.1,localhost"}


class ChildProcess:
    """A context manager that runs `command` in a new process group, with output to `log_path`."""

    def __init__(
        self, command: Sequence[str], log_path: Path, environment: Mapping[str, str] | None = None
    ) -> None:
        self.command = command
        self.log_path = log_path
        self.environment = build_clean_environment() | dict(environment or {})

    def start_process(self) -> Self:
        with self.log_path.open("ab") as output:
            self.process = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=self.log_path.parent,
                env=self.environment,
                start_new_session=True,
            )
        return self

    @property
    def is_alive(self) -> bool:
        return self.process.poll() is None

    @property
    def output(self) -> str:
        return self.log_path.read_text(errors="replace")

    def send_group_signal(self, signal_number: signal.Signals) -> None:
        """Send a signal to the process and its children."""
        if self.process.returncode is None:  # The pid of a reaped process can be reused.
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal_number)

    def kill_process(self) -> None:
        self.send_group_signal(signal.SIGKILL)
        self.process.wait()

    def stop_process(self, timeout: float = 10) -> int:
        """Send SIGTERM, wait up to `timeout` seconds, and return the exit code."""
        self.process.terminate()
        return self.process.wait(timeout)

    def __enter__(self) -> Self:
        return self.start_process()

    def __exit__(self, *_: object) -> None:
        self.kill_process()


class PrivateRedis(ChildProcess):
    """A server on a free loopback port, with files in `directory` and command-line `options`."""

    def __init__(self, directory: Path, *options: str) -> None:
        server = shutil.which("redis-server") or shutil.which("valkey-server")
        if not server:
            raise FileNotFoundError(
                "neither redis-server nor valkey-server is on PATH; install one"
            )
        self.port = find_free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        base_options = ["--port", str(self.port), "--bind", "127.0.0.1", "--save", ""]
        directory.mkdir(parents=True, exist_ok=True)
        super().__init__([server, *base_options, *options], directory / "redis.log")

    def start_process(self) -> Self:
        start_count = self.output.count("Ready to accept") if self.log_path.exists() else 0
        super().start_process()
        try:
            wait_until(
                lambda: self.output.count("Ready to accept") > start_count or not self.is_alive
            )
        except BaseException:
            self.kill_process()
            raise
        if not self.is_alive:
            raise RuntimeError(f"Redis did not start: {self.output[-500:]}")
        return self
