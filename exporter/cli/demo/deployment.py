"""The demo's deployment: a Redis, the emulator, a worker and beat, all on loopback."""

import json
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import click
import redis

from exporter.emulator import Emulator
from exporter.emulator.local import ChildProcess, PrivateRedis
from exporter.ledger.keys import KeySpace
from exporter.ledger.scripts import ScriptRunner
from exporter.redis.connection import create_client
from exporter.settings import get_variable_name
from exporter.settings.redis_address import parse_redis_address

TERMINATION_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


class DemoDeployment:
    def __init__(self, exit_stack: ExitStack) -> None:
        """`exit_stack` stops every process that this deployment starts."""
        self._exit_stack = exit_stack
        self._processes: dict[str, ChildProcess] = {}
        self._is_interrupted = False
        # The handler only sets a flag. An exception could be raised between the start of a process
        # and its registration in `exit_stack`, or during the cleanup.
        for signal_number in TERMINATION_SIGNALS:
            signal.signal(signal_number, lambda *_: setattr(self, "_is_interrupted", True))

    def start_servers(self) -> None:
        enter_context = self._exit_stack.enter_context
        directory = enter_context(tempfile.TemporaryDirectory(prefix="graph-exporter-demo-"))
        self._directory = Path(directory)
        self.output_directory = self._directory / "logs"
        self._processes["Redis"] = server = enter_context(PrivateRedis(self._directory))
        self.redis_url = server.url
        self.scripts = ScriptRunner(create_client(parse_redis_address(server.url)), KeySpace(None))
        self.emulator = enter_context(Emulator())

    def start_celery(self, settings: dict[str, str]) -> None:
        settings = settings | self.emulator.get_settings() | {"redis_url": self.redis_url}
        output = {
            "name": "files",
            "type": "file",
            "path": str(self.output_directory),
            "format": "raw",
            "batch_timeout": 1,
        }
        config_path = self._directory / "config.yaml"  # No variable can hold `outputs`.
        config_path.write_text(json.dumps({"outputs": [output]}, ensure_ascii=False), "utf-8")
        settings["app_config"] = str(config_path)
        environment = {get_variable_name(name): value for name, value in settings.items()}
        for role, *options in [("worker", "-P", "gevent", "-c", "50"), ("beat",)]:
            command = [sys.executable, "-m", "celery", "-A", "exporter", role, *options]
            process = ChildProcess(command, self._directory / f"{role}.log", environment)
            self._processes[f"Celery {role}"] = self._exit_stack.enter_context(process)

    def raise_if_stopped(self) -> None:
        """Raise if a termination signal has arrived, or a process has exited."""
        if self._is_interrupted:
            raise click.Abort
        for name, child in self._processes.items():
            if not child.is_alive:
                last_line = child.output.strip().rpartition("\n")[2][:300]
                raise click.ClickException(
                    f"the demo's {name} exited with code {child.process.returncode}"
                    + (f"; its last line was: {last_line}" if last_line else "")
                )


@contextmanager
def open_deployment() -> Iterator[DemoDeployment]:
    with ExitStack() as exit_stack:
        deployment = DemoDeployment(exit_stack)
        try:
            deployment.start_servers()
            yield deployment
        except (OSError, RuntimeError, redis.RedisError) as error:
            deployment.raise_if_stopped()  # A signal or an exited process is the root cause.
            # Apart from its output, the demo's only pipe leads to the emulator.
            cause = "the emulator has exited" if isinstance(error, BrokenPipeError) else error
            raise click.ClickException(f"the demo cannot continue: {cause}") from None
