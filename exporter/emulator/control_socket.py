"""Carries the `fault` command to a standalone emulator: one JSON line each way.

The socket is a file in the emulator's directory, so no other user or host can reach it.
"""

import json
import socket
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import gevent.socket
from gevent.server import StreamServer

from .named_faults import FaultController

SOCKET_NAME = "emulator.sock"
"""Used as a relative path, because a socket's address may have only about 100 bytes."""
TIMEOUT_SECONDS = 30


@contextmanager
def serve_control_socket(directory: Path, controller: FaultController) -> Iterator[None]:
    """Raises `FileExistsError` if another emulator uses `directory`."""
    with suppress(FileNotFoundError, ConnectionRefusedError), _connect_socket(directory):
        raise FileExistsError(f"another emulator uses {directory}; set another --directory")
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / SOCKET_NAME
    path.unlink(missing_ok=True)
    with gevent.socket.socket(socket.AF_UNIX) as listener:
        with chdir(directory):
            listener.bind(SOCKET_NAME)
        path.chmod(0o600)
        listener.listen()
        server = StreamServer(listener, partial(_serve_request, controller))
        server.start()
        try:
            yield
        finally:
            server.stop()
            path.unlink(missing_ok=True)


def send_fault_change(directory: Path, change: dict[str, Any] | None) -> list[list[str]]:
    """Apply `change`, the arguments of `set_fault`, and return the result of `list_faults`.

    Raises `ValueError` if the emulator refuses it, and `OSError` if none responds.
    """
    with _connect_socket(directory) as connection, connection.makefile("rw") as stream:
        print(json.dumps(change), file=stream, flush=True)
        if not (line := stream.readline()):
            raise ConnectionResetError("the emulator closed the connection")
    response = json.loads(line)
    if "error" in response:
        raise ValueError(response["error"])
    return list(response["faults"])


@contextmanager
def _connect_socket(directory: Path) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(TIMEOUT_SECONDS)
        with chdir(directory):
            connection.connect(SOCKET_NAME)
        yield connection


def _serve_request(controller: FaultController, connection: socket.socket, _: object) -> None:
    with suppress(OSError), connection.makefile("rw") as stream:
        response: dict[str, object]
        try:
            if change := json.loads(stream.readline()):
                controller.set_fault(**change)
            response = {"faults": controller.list_faults()}
        except ValueError as error:
            response = {"error": str(error)}
        print(json.dumps(response), file=stream, flush=True)
