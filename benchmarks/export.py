"""`graph-exporter export`, from the command's start to its exit

The CPU time and the peak memory are those of the command and, separately, of its private Redis.
"""

import json
import subprocess
import time
from contextlib import suppress

import psutil

from benchmarks.measure import create_deployment, prepare_backlog
from tests.deployment import BIN_DIRECTORY

HEADERS = ("records", "seconds", "records/s", "CPU s", "Redis CPU s", "peak MB", "Redis peak MB")
RECORD_COUNTS = (100, 1_000_000)
POLL_SECONDS = 0.02


def generate_rows():
    yield from map(measure_export, RECORD_COUNTS)


def measure_export(record_count):
    with create_deployment() as deployment:
        prepare_backlog(deployment, record_count)
        directory = deployment.directory / "export"
        command = [BIN_DIRECTORY / "graph-exporter", "export", "--since", "7d"]
        command += ["--output-dir", directory, "--app_config", deployment.write_config()]
        started_at = time.monotonic()
        process = psutil.Popen(
            command, env=deployment.build_environment(), stdout=subprocess.DEVNULL
        )
        try:
            cpu_seconds, peak_bytes = sample_until_exit(process)
        finally:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        seconds = time.monotonic() - started_at
        manifest = json.loads((directory / "manifest.json").read_text())
        assert manifest["complete"]
        assert manifest["feeds"][0]["record_count"] == record_count
    return (
        f"{record_count:,}",
        f"{seconds:.1f}",
        f"{record_count / seconds:,.0f}",
        *(f"{value:.1f}" for value in cpu_seconds),
        *(f"{value / 1e6:.0f}" for value in peak_bytes),
    )


def sample_until_exit(process):
    """Return the CPU seconds and the peak resident bytes, each of the command and of its Redis."""
    cpu_seconds, peak_bytes, processes = [0, 0], [0, 0], [process]
    while process.poll() is None:
        with suppress(psutil.Error):
            if len(processes) == 1:
                processes += [child for child in process.children() if "-server" in child.name()]
            for index, each in enumerate(processes):
                # Redis's children rewrite its append-only file. The command's child is Redis.
                cpu_seconds[index] = sum(each.cpu_times()[: 4 if index else 2])
                peak_bytes[index] = max(peak_bytes[index], each.memory_info().rss)
        time.sleep(POLL_SECONDS)
    return cpu_seconds, peak_bytes
