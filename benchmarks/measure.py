"""Times a worker or a peer on a backlog. The figures exclude startup and authentication."""

import json
import re
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

from exporter.time_range import format_timestamp
from tests.deployment import FAST_SETTINGS, QUEUE_KEY, Deployment
from tests.support import KEY_SPACE, REPOSITORY_ROOT

BENCHMARK_SETTINGS = dict.fromkeys(FAST_SETTINGS) | {
    "rate_limit": "off",
    "max_queue_length": "off",
    "start_from": "3m",
}
"""The default settings, without the two limits that would dominate every figure.

`start_from` keeps a new feed out of the backlog until the measurement starts a backfill.
"""
TIMEOUT_SECONDS = 900


class Result(NamedTuple):
    records_per_second: float
    client_cpu_us: float
    """Per record, as is `redis_cpu_us`."""
    redis_cpu_us: float
    peak_memory_mb: float

    HEADERS = ("records/s", "CPU µs/record", "Redis µs/record", "peak MB")

    def format_cells(self):
        return (
            f"{self.records_per_second:,.0f}",
            f"{self.client_cpu_us:.1f}",
            f"{self.redis_cpu_us:.1f}",
            f"{self.peak_memory_mb:.0f}",
        )


def compute_medians(results):
    return Result(*map(median, zip(*results, strict=True)))


@contextmanager
def create_deployment():
    with tempfile.TemporaryDirectory() as directory, Deployment(directory) as deployment:
        deployment.settings |= BENCHMARK_SETTINGS
        yield deployment


def add_tenants(deployment, tenant_count, tenants_per_app=None):
    """Replace the default tenant in the settings with new ones, and return their domains."""
    domains = [f"t{index}.example" for index in range(tenant_count)]
    tenants = []
    for index, domain in enumerate(domains):
        client_id = f"app-{index // (tenants_per_app or tenant_count)}"
        deployment.graph.add_tenant(domain, client_id=client_id)
        tenants.append({"name": f"t{index}", "tenant": domain, "client_id": client_id})
    deployment.settings |= {"tenant": None, "tenants": tenants}
    return domains


def prepare_backlog(deployment, record_count, rate=50, **traffic_options):
    """Add precompressed traffic that ended an hour ago, and return `(start, end)`."""
    end = int(time.time()) - 3600
    start = end - round(record_count / rate)
    deployment.graph.add_traffic(start, end, rate, precompressed=True, **traffic_options)
    return start, end


def list_process_tree(child):
    process = psutil.Process(child.process.pid)
    return [process, *process.children()]


def get_cpu_seconds(child):
    return sum(sum(process.cpu_times()[:2]) for process in list_process_tree(child))


def get_peak_memory_mb(child):
    statuses = (Path(f"/proc/{each.pid}/status").read_text() for each in list_process_tree(child))
    return sum(int(re.search(r"VmHWM:\s+(\d+)", status)[1]) for status in statuses) * 1024 / 1e6


def measure_client(deployment, client, record_count, start_export, is_finished):
    """Measure from the first Graph request after `start_export()` until `is_finished()`."""
    deployment.graph.clear_requests()
    processes = client, deployment.redis_server
    initial_cpu_seconds = [get_cpu_seconds(process) for process in processes]
    start_export()
    deadline = time.time() + TIMEOUT_SECONDS
    while not is_finished():
        if not client.is_alive or time.time() > deadline:
            raise RuntimeError(f"the client did not finish:\n{client.output[-2000:]}")
        time.sleep(0.01)
    finished_at = time.time()
    cpu_us = [
        (get_cpu_seconds(process) - initial) / record_count * 1e6
        for process, initial in zip(processes, initial_cpu_seconds, strict=True)
    ]
    seconds = finished_at - deployment.graph.get_requests()[0].time
    return Result(record_count / seconds, *cpu_us, get_peak_memory_mb(client))


def replace_redis(deployment, *options):
    deployment.redis_server.kill_process()
    deployment.start_redis(*options)


def wait_for_first_reads(deployment, timeout=60):
    def is_complete():
        feeds = deployment.get_status().feeds
        return feeds and all(  # A new ledger has nothing unread until its watermark first moves.
            feed.get_counter("requests:200") and feed.snapshot.oldest_unread is None
            for feed in feeds
        )

    deployment.wait_until(is_complete, timeout, "the first reads")


def start_ready_worker(deployment, **options):
    """Start a worker, and wait until it has authenticated and read its first slices."""
    worker = deployment.start_worker(**options)
    wait_for_first_reads(deployment)
    return worker


def sum_counter(deployment, feed_ids, name):
    """Read the counter directly: polling the whole status would add to Redis's CPU time."""
    with deployment.redis.pipeline(transaction=False) as pipeline:
        for feed_id in feed_ids:
            pipeline.hget(KEY_SPACE.get_feed_key(feed_id, "counters"), name)
        return sum(int(count or 0) for count in pipeline.execute())


def measure_backfill(deployment, worker, start, record_count):
    """Measure a ready `worker` on a backfill of all feeds to `start`."""
    feed_ids = [feed.config.id for feed in deployment.get_status().feeds]
    result = measure_client(
        deployment,
        worker,
        record_count,
        start_export=lambda: deployment.admin.start_backfill(feed_ids, start),
        is_finished=lambda: sum_counter(deployment, feed_ids, "delivered") >= record_count,
    )
    wait_for_first_reads(deployment)
    assert sum_counter(deployment, feed_ids, "delivered") == record_count
    return result


def measure_worker(deployment, start, record_count, **options):
    """Measure a new worker on the current Redis."""
    worker = start_ready_worker(deployment, **options)
    result = measure_backfill(deployment, worker, start, record_count)
    worker.kill_process()
    return result


def run_worker(deployment, start, record_count, **options):
    """Measure a new worker on a new Redis."""
    replace_redis(deployment)
    return measure_worker(deployment, start, record_count, **options)


def start_peer(deployment, module_name, start, end, **job_fields):
    """Start benchmarks/peers/`module_name`.py on a new Redis, and wait until it is ready."""
    replace_redis(deployment)
    since, until = format_timestamp(start - 1), format_timestamp(end + 1)
    job = deployment.graph.get_settings() | {
        "redis_url": deployment.redis_server.url,
        "key": QUEUE_KEY,
        "filter": f"createdDateTime ge {since} and createdDateTime le {until}",
        **job_fields,
    }
    peer = deployment.start_process(
        module_name,
        [sys.executable, "-m", "benchmarks.peers", module_name, json.dumps(job)],
        {"PYTHONPATH": str(REPOSITORY_ROOT), "REQUESTS_CA_BUNDLE": deployment.graph.ca_bundle},
    )
    deployment.wait_until(lambda: deployment.redis.lpop("ready") is not None or not peer.is_alive)
    if not peer.is_alive:
        raise RuntimeError(f"the peer {module_name} did not start:\n{peer.output[-2000:]}")
    return peer


def run_peer(deployment, module_name, start, end):
    """Measure a peer that pushes to a list."""
    record_count = deployment.graph.count_records(start, end)
    peer = start_peer(deployment, module_name, start, end)
    result = measure_client(
        deployment,
        peer,
        record_count,
        start_export=lambda: deployment.redis.rpush("start", ""),
        is_finished=lambda: deployment.redis.llen(QUEUE_KEY) >= record_count,
    )
    peer.kill_process()
    # The filter is a second wider than the range, so the peer may have read more.
    assert len({json.loads(record)["id"] for record in deployment.read_records()}) >= record_count
    return result
