"""Runs a container's command as a local process, in place of a container engine."""

import os
import re
import shutil
import subprocess

import pytest
import redis

from exporter.emulator.local import find_free_port
from exporter.ledger.scripts import ScriptRunner
from exporter.monitoring.status import read_status
from tests.deployment import BIN_DIRECTORY, QUEUE_KEY
from tests.support import KEY_SPACE

REDIS_PASSWORD = "0123456789abcdef"


class LocalEngine:
    """Maps `hosts` to loopback, container ports to free ports, and mounts to directories."""

    def __init__(self, deployment, hosts):
        self.deployment = deployment
        self.ports = {port: find_free_port() for port in (6379, 8443, 9808)}
        self.replacements = {str(port): str(local) for port, local in self.ports.items()}
        self.replacements["0.0.0.0"] = "127.0.0.1"
        for host in hosts:
            for prefix in "@", "//", "name=":
                self.replacements[f"{prefix}{host}"] = f"{prefix}127.0.0.1"
        self.redis = deployment.enter_context(self._create_client(REDIS_PASSWORD))
        self.bin_directory = deployment.directory / "bin"
        self.bin_directory.mkdir()
        for suffix in "server", "cli":
            executable = shutil.which(f"redis-{suffix}") or shutil.which(f"valkey-{suffix}")
            (self.bin_directory / f"redis-{suffix}").symlink_to(executable)

    def _create_client(self, password):
        return redis.Redis("127.0.0.1", self.ports[6379], password=password, retry=None, protocol=2)

    def mount_volume(self, path, files=()):
        directory = self.deployment.directory / "mounts" / path.strip("/")
        directory.mkdir(parents=True, exist_ok=True)
        for name, text in dict(files).items():
            (directory / name).write_text(text)
        self.replacements[path] = str(directory)

    def _apply_replacements(self, text):
        # Numbers are matched whole, or 6379 would match in the port 46379.
        patterns = [re.escape(key) for key in self.replacements if not key.isdigit()]
        return re.sub(
            "|".join([*patterns, r"\d+"]),
            lambda match: self.replacements.get(match[0], match[0]),
            text,
        )

    def _localize_command(self, command, variables):
        command = [self._apply_replacements(argument) for argument in command]
        variables = {name: self._apply_replacements(value) for name, value in variables.items()}
        # A value that a file omits must not default to a server that this test did not start.
        if any("redis-" in argument for argument in command[:3]):
            assert str(self.ports[6379]) in " ".join(command)
        if command[0] in {"celery", "graph-exporter"}:
            assert variables["GRAPH_REDIS_URL"].endswith(f"@127.0.0.1:{self.ports[6379]}/0")
        if "worker" in command or "run" in command:
            for name in "GRAPH_API_URL", "GRAPH_LOGIN_URL":
                assert re.match(r"https://(127\.0\.0\.1|localhost):", variables[name])
        if "redis-server" in " ".join(command):
            command = bind_to_loopback(command)
        path = os.pathsep.join([str(self.bin_directory), str(BIN_DIRECTORY), os.environ["PATH"]])
        return command, variables | {"PATH": path}

    def start_container(self, name, command, variables):
        return self.deployment.start_process(name, *self._localize_command(command, variables))

    def run_probe(self, command, variables):
        """Return whether `command` exits with 0."""
        command, variables = self._localize_command(command, variables)
        environment = self.deployment.build_environment(variables)
        return subprocess.run(command, env=environment, capture_output=True).returncode == 0

    def assert_working(self, record_count=1, keys=KEY_SPACE):
        """Assert that records arrive, that beat runs, and that Redis is durable and protected."""
        self.deployment.wait_until(
            lambda: self.redis.llen(keys.get_queue_key(QUEUE_KEY)) >= record_count,
            description="records",
        )
        scripts = ScriptRunner(self.redis, keys)
        self.deployment.wait_until(
            lambda: read_status(scripts).deployment.is_beat_running, description="beat"
        )
        assert all(process.is_alive for process in self.deployment.processes)
        assert self.redis.config_get("appendonly", "appendfsync", "maxmemory-policy") == {
            "appendfsync": "always",
            "appendonly": "yes",
            "maxmemory-policy": "noeviction",
        }
        with self._create_client(None) as client, pytest.raises(redis.AuthenticationError):
            client.ping()

    def assert_redis_within_limit(self, memory_limit):
        """A rewrite of the append-only file may double Redis's memory use."""
        max_memory = int(self.redis.config_get("maxmemory")["maxmemory"])
        assert 0 < 2 * max_memory <= int(re.fullmatch(r"(\d+)(m|Mi)", memory_limit)[1]) << 20


def bind_to_loopback(command):
    if command[0] == "sh":
        return [*command[:-1], f"{command[-1]} --bind 127.0.0.1"]
    return [*command, "--bind", "127.0.0.1"]
