"""Helpers for tests that use a `Deployment`."""

import re
import select
import socket
import socketserver
import subprocess
import sys
import tarfile
import threading
import time
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path

import pytest

from exporter.ledger.keys import KeySpace

KEY_SPACE = KeySpace(None)
"""The keys of a deployment without `key_prefix`."""
REPOSITORY_ROOT = Path(__file__).parent.parent
FORMAT_1_COMMIT = "67449a4"
"""The last commit that writes ledger format 1."""

STARTUP_WARNINGS = ("created a new ledger", "Redis has no append-only file")
"""What a worker logs when it starts on an empty Redis without persistence."""

parametrize_pools = pytest.mark.parametrize("pool", ["gevent", "prefork"])


def extract_commit(commit, directory):
    """Extract the `exporter` package of `commit` into `directory`, and return `directory`."""
    command = ["git", "-C", REPOSITORY_ROOT, "archive", commit, "exporter"]
    with tarfile.open(fileobj=BytesIO(subprocess.check_output(command))) as archive:
        archive.extractall(directory, filter="data")
    return directory


def read_documented_acl(password, key_prefix=""):
    """Return the ACL rules that docs/redis.rst recommends, with `key_prefix` as it describes."""
    page = (REPOSITORY_ROOT / "docs" / "redis.rst").read_text()
    rules = re.search(r"(?s)ACL SETUSER exporter (.*?)\n\n", page)[1]
    rules = re.sub("(?<=[~&])", key_prefix, rules)
    if "{" in key_prefix:
        rules += " " + re.search(r"With a hash tag, add ``(.*?)``", page)[1]
    return rules.replace("PASSWORD", password).split()


def list_acl_denials(client):
    """Omit CLIENT SETINFO, which redis-py sends, and which an ACL of Redis 7.0 cannot name."""
    return [entry["object"] for entry in client.acl_log() if entry["object"] != "client|setinfo"]


def run_celery(deployment, *arguments, environment=None):
    """Run one of Celery's own commands, and return its output."""
    return subprocess.check_output(
        [Path(sys.executable).with_name("celery"), "-A", "exporter", *arguments],
        cwd=deployment.directory,
        env=deployment.build_environment(environment),
        text=True,
        timeout=60,
    )


def duplicate_messages(client, broker_lists):
    """Enqueue a copy of each message in `broker_lists`, and return the number of copies."""
    return sum(
        bool(client.lpush(key, message))
        for key in broker_lists
        for message in client.lrange(key, 0, -1)
    )


def get_warnings(process):
    """Return `(process name, message)` for each line logged at WARNING or above.

    `STARTUP_WARNINGS` are omitted.
    """
    lines = re.findall(r"(?m)^\[.*?: (?:WARNING|ERROR|CRITICAL)/(\S+?)\] (.*)", process.output)
    return [line for line in lines if not any(text in line[1] for text in STARTUP_WARNINGS)]


def get_faulted_requests(deployment, fault=None):
    """Return the Graph requests to which the emulator applied `fault`, or any fault."""
    requests = deployment.graph.get_requests()
    return [request for request in requests if request.fault and fault in {None, request.fault}]


def stays_true(condition, seconds):
    """Return whether `condition` is true at every poll for `seconds`."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        if not condition():
            return False
        time.sleep(0.1)
    return True


@contextmanager
def run_tcp_proxy(select_port):
    """Yield the port of a loopback proxy. `select_port(client_socket)` returns the upstream's."""

    class ProxyHandler(socketserver.BaseRequestHandler):
        def handle(self):
            client = self.request
            with (
                suppress(OSError),
                socket.create_connection(("127.0.0.1", select_port(client))) as upstream,
            ):
                while True:
                    for sender in select.select([client, upstream], [], [])[0]:
                        if not (data := sender.recv(65536)):
                            return
                        (upstream if sender is client else client).sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), ProxyHandler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
