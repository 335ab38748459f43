"""A config file that a test edits while workers are running."""

import time
from itertools import count
from pathlib import Path

from tests.deployment import BIN_DIRECTORY, QUEUE_KEY

RELOAD_TIMEOUT_SECONDS = 10


def add_tenants(deployment, *names, rate=10):
    """Give each emulated tenant live traffic, and return their entries for `tenants` by name."""
    deployment.set_start_from(start := int(time.time()))
    deployment.settings["tenant"] = None
    for name in names:
        deployment.graph.add_tenant(f"{name}.example")
        deployment.graph.add_traffic(start, None, rate, tenant=f"{name}.example")
    return {name: {"name": name, "tenant": f"{name}.example"} for name in names}


def get_tenant_key(name):
    return f"{QUEUE_KEY}:{name}"


class LiveConfig:
    """Laid out as the kubelet mounts a ConfigMap: config.yaml -> ..data/config.yaml."""

    def __init__(self, deployment, name="mount", **overrides):
        self._deployment, self._version_numbers = deployment, count()
        self._directory = deployment.directory / name
        self._directory.mkdir()
        self.path = self._directory / "config.yaml"
        self.path.symlink_to("..data/config.yaml")
        self.swap_settings(**overrides)

    def swap_settings(self, **overrides):
        """Replace the file with the deployment's settings, by swapping the symlink."""
        version = self._directory / f"..{next(self._version_numbers)}"
        version.mkdir()
        Path(self._deployment.write_config(**overrides)).rename(version / "config.yaml")
        (self._directory / "..data_tmp").symlink_to(version.name)
        (self._directory / "..data_tmp").rename(self._directory / "..data")

    def start_worker(self, *arguments, pool="gevent"):
        command = [BIN_DIRECTORY / "celery", "-A", "exporter", "worker", "-P", pool, "-c", "3"]
        command += ["-n", self._directory.name, "--app_config", self.path, *arguments]
        return self._deployment.start_process("worker", command)

    def start_run(self, *arguments):
        command = [BIN_DIRECTORY / "graph-exporter", "run", "--app_config", self.path, *arguments]
        process = self._deployment.start_process("run", command)
        self._deployment.wait_until(lambda: "Ctrl-C stops" in process.output)
        return process

    def apply_settings(self, process, **overrides):
        """Swap the file, and wait until `process` has logged its reload."""
        reload_count = process.output.count("Reloaded ")
        self.swap_settings(**overrides)
        self._deployment.wait_until(
            lambda: process.output.count("Reloaded ") > reload_count,
            RELOAD_TIMEOUT_SECONDS,
            "a reload",
        )
