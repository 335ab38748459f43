"""Runs the private, durable Redis of a `state_dir`.

The server's files and its socket are in a directory that only its user can open. Two `flock` locks,
which the kernel releases when their process dies, coordinate restarts: the owner holds one, and the
server holds the other for as long as it can write.
"""

import fcntl
import logging
import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

import redis

from exporter.redis.connection import create_client
from exporter.settings.redis_address import RedisAddress

SERVER_PROGRAMS = ("redis-server", "valkey-server")
SERVER_OPTIONS = {
    "port": "0",
    "unixsocketperm": "600",
    "appendonly": "yes",
    "appendfsync": "always",
    "maxmemory-policy": "noeviction",
    "auto-aof-rewrite-min-size": "256mb",  # The default costs a busy server 25% more CPU time.
    "save": "",
    "loglevel": "warning",
}
INSTALL_COMMANDS = {
    "apt-get": "sudo apt-get install redis-server",
    "dnf": "sudo dnf install valkey",
    "apk": "apk add redis",
    "pacman": "sudo pacman -S valkey",
    "brew": "brew install redis",
}
"""By package manager."""
WATCHDOG_SCRIPT = '{ { read -r _ <&3; kill 0; } & } 3<&0; exec "$@"'
"""Terminates the server's process group at the end of stdin, so also when the owner is killed."""
POLL_SECONDS = 0.01
RESTART_DELAY_SECONDS = 1
ORPHAN_TIMEOUT_SECONDS = 30
STOP_TIMEOUT_SECONDS = 5
MAX_LOG_BYTES = 1_000_000

log = logging.getLogger(__name__)


class EmbeddedServerError(Exception):
    """The server cannot start. The message is one line."""


class DirectoryLockedError(EmbeddedServerError):
    """Another running process owns the directory."""


def find_server_program() -> str:
    """Raises `EmbeddedServerError`, with the command that installs the program."""
    if program := next(filter(None, map(shutil.which, SERVER_PROGRAMS)), None):
        return program
    commands = (command for name, command in INSTALL_COMMANDS.items() if shutil.which(name))
    default_command = INSTALL_COMMANDS["brew" if sys.platform == "darwin" else "apt-get"]
    raise EmbeddedServerError(
        f"redis-server is not on PATH; install it with `{next(commands, default_command)}`"
    )


@contextmanager
def run_embedded_server(address: RedisAddress) -> Iterator[None]:
    """Serve `address.socket_path` during the block. Raises `EmbeddedServerError`."""
    server = _EmbeddedServer(address)
    try:
        server.start_server()
        yield
    finally:
        server.stop_server()


class _EmbeddedServer:
    def __init__(self, address: RedisAddress) -> None:
        assert address.socket_path
        self._socket_path = address.socket_path
        self._directory = address.socket_path.parent
        self._log_path = self._directory / "redis.log"
        self._client = create_client(address)
        self._program = find_server_program()
        self._owner_lock: BinaryIO | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._stop_event = threading.Event()

    def start_server(self) -> None:
        try:
            self._create_directory()
            self._owner_lock = (self._directory / "owner.lock").open("ab")
            if not _try_lock(self._owner_lock):
                raise DirectoryLockedError(f"another process is using {self._directory.parent}")
            self._start_process()
        except OSError as error:
            raise EmbeddedServerError(
                f"cannot use {error.filename or self._directory}: {error.strerror}"
            ) from None
        threading.Thread(target=self._supervise_process, name="redis", daemon=True).start()

    def stop_server(self) -> None:
        self._stop_event.set()
        self._stop_process()
        self._client.connection_pool.disconnect()
        if self._owner_lock:
            self._owner_lock.close()

    def _create_directory(self) -> None:
        self._directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._directory.mkdir(mode=0o700, exist_ok=True)
        if self._directory.lstat().st_uid != os.geteuid():
            raise EmbeddedServerError(
                f"{self._directory} belongs to another user; run as that user, or change its owner"
            )
        self._directory.chmod(0o700)

    def _start_process(self) -> None:
        # Relative to the working directory, the socket's path is within the kernel's length limit.
        options = SERVER_OPTIONS | {"unixsocket": self._socket_path.name}
        arguments = [word for name, value in options.items() for word in (f"--{name}", value)]
        with (
            (self._directory / "server.lock").open("ab") as server_lock,
            self._log_path.open("ab") as log_file,
        ):
            self._stop_orphaned_server(server_lock)
            if log_file.tell() > MAX_LOG_BYTES:
                log_file.truncate(0)
            self._process = process = subprocess.Popen(
                ["/bin/sh", "-c", WATCHDOG_SCRIPT, "sh", self._program, *arguments],
                stdin=subprocess.PIPE,
                stdout=log_file,
                stderr=log_file,
                cwd=self._directory,
                pass_fds=[server_lock.fileno()],
                start_new_session=True,  # Ctrl-C must not stop it before the worker.
                umask=0o077,
            )
        while not self._is_ready():  # Loading takes as long as the data requires.
            if process.poll() is not None:
                last_line = self._log_path.read_text(errors="replace").strip().rpartition("\n")[2]
                raise EmbeddedServerError(
                    f"{self._program} exited with code {process.returncode}; "
                    f"the last line of {self._log_path} is: {last_line[:400]}"
                )
            time.sleep(POLL_SECONDS)

    def _stop_orphaned_server(self, server_lock: BinaryIO) -> None:
        """Acquire `server_lock`. A server whose watchdog was killed too would hold it forever."""
        deadline = time.monotonic() + ORPHAN_TIMEOUT_SECONDS
        while not _try_lock(server_lock):
            if time.monotonic() > deadline:
                raise EmbeddedServerError(
                    f"an earlier redis-server in {self._directory} does not stop; kill it"
                )
            with suppress(redis.RedisError):
                self._client.shutdown()
            time.sleep(10 * POLL_SECONDS)

    def _is_ready(self) -> bool:
        try:
            return bool(self._client.ping())
        except redis.RedisError:
            return False

    def _stop_process(self) -> None:
        if not (process := self._process) or not process.stdin:
            return
        process.stdin.close()
        try:
            process.wait(STOP_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:  # Every acknowledged write is on disk.
            process.kill()
            process.wait()

    def _supervise_process(self) -> None:
        """Restart a server that has exited. Its clients reconnect by themselves."""
        has_failed = False
        while not self._stop_event.wait(RESTART_DELAY_SECONDS):
            if not self._process or self._process.poll() is None:
                continue
            self._stop_process()
            try:
                self._start_process()
                has_failed = False
                log.warning("the Redis in %s had exited, and is restarted", self._directory.parent)
            except (EmbeddedServerError, OSError) as error:
                if not has_failed and not self._stop_event.is_set():
                    log.error("cannot restart Redis: %s", error)
                has_failed = True


def _try_lock(file: BinaryIO) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
