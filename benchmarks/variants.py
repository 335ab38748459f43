"""One run each of other settings and inputs. A row changes only what it names."""

import shutil
import sys
import time

from benchmarks.measure import (
    Result,
    add_tenants,
    create_deployment,
    measure_backfill,
    measure_worker,
    prepare_backlog,
    replace_redis,
    run_peer,
    run_worker,
    start_ready_worker,
)
from exporter.emulator.local import find_free_port
from exporter.sources.catalog import CATALOG
from exporter.sources.management_activity import MANAGEMENT_SPECS
from tests.deployment import DURABLE_REDIS_OPTIONS, QUEUE_KEY
from tests.support import REPOSITORY_ROOT

RECORD_COUNT = 100_000
PUSH_STRATEGIES = ("single", "spawn", "imap")
HEADERS = ("variant", *Result.HEADERS)


def generate_rows():
    for measure in measure_settings, measure_traffic_shapes, measure_sources, measure_many_feeds:
        for label, result in measure():
            cells = result.format_cells() if isinstance(result, Result) else [f"{result:.2f} s"]
            yield label, *cells


def measure_settings():
    with create_deployment() as deployment:
        start, end = prepare_backlog(deployment, RECORD_COUNT)

        def run_variant(divisor=1, **options):
            """Measure the worker on the newest 1/`divisor` of the backlog."""
            variant_start = end - (end - start) // divisor
            return run_worker(deployment, variant_start, RECORD_COUNT // divisor, **options)

        yield "defaults", run_variant()
        yield "stream", run_variant(queue_type="stream")
        yield "channel", run_with_subscriber(deployment, start)
        yield "log", run_variant(queue_backend="log")
        for strategy in PUSH_STRATEGIES[1:]:
            yield strategy, run_variant(push_strategy=strategy)
        for strategy in PUSH_STRATEGIES:
            yield f"{strategy}, naive", run_variant(5, push_strategy=strategy, push_mode="naive")
        for strategy in PUSH_STRATEGIES:
            result = run_with_latency(deployment, start, push_strategy=strategy)
            yield f"{strategy}, 5 ms round trip to Redis", result
        replace_redis(deployment, *DURABLE_REDIS_OPTIONS)
        yield "Redis with appendfsync always", measure_worker(deployment, start, RECORD_COUNT)
        yield "prefork, 2 processes", run_variant(pool="prefork")
        yield "pages of 50", run_variant(5, page_size=50)
        yield "pages of 1", run_variant(100, page_size=1)


def run_with_subscriber(deployment, start):
    replace_redis(deployment)
    client = shutil.which("redis-cli") or "valkey-cli"
    port = str(deployment.redis_server.port)
    deployment.start_process("subscriber", [client, "-p", port, "subscribe", QUEUE_KEY])
    return measure_worker(deployment, start, RECORD_COUNT, queue_type="channel")


def run_with_latency(deployment, start, **options):
    replace_redis(deployment)
    port = find_free_port()
    arguments = map(str, [port, deployment.redis_server.port, 5])
    proxy = deployment.start_process(
        "latency-proxy",
        [sys.executable, "-m", "benchmarks.latency_proxy", *arguments],
        {"PYTHONPATH": str(REPOSITORY_ROOT)},
    )
    deployment.wait_until(lambda: proxy.output)
    redis_url = f"redis://127.0.0.1:{port}"
    return measure_worker(deployment, start, RECORD_COUNT, redis_url=redis_url, **options)


def measure_traffic_shapes():
    for label, record_count, traffic_options in [
        ("200 B records", RECORD_COUNT * 3, {"record_size": 200}),
        ("50 kB records", RECORD_COUNT // 10, {"record_size": 50_000, "rate": 1}),
        ("1 record/s", RECORD_COUNT * 4 // 5, {"rate": 1}),
        ("1,000 records/s", RECORD_COUNT * 3 // 2, {"rate": 1000}),
    ]:
        with create_deployment() as deployment:
            start, end = prepare_backlog(deployment, record_count, **traffic_options)
            yield label, run_worker(deployment, start, record_count)
            yield "  the plain script", run_peer(deployment, "plain", start, end)


def measure_sources(page_count=60):
    for name in [name for name in CATALOG if name not in {"signins", *MANAGEMENT_SPECS}]:
        with create_deployment() as deployment:
            record_count = page_count * min(CATALOG[name].page_size, 1000)
            start, _ = prepare_backlog(deployment, record_count, rate=10, source=name)
            yield name, run_worker(deployment, start, record_count, sources=name)


def measure_many_feeds(feed_count=300):
    """Yield a `Result` for the backfill, and seconds for each other row."""
    with create_deployment() as deployment:
        for tenant in add_tenants(deployment, feed_count):
            start, _ = prepare_backlog(deployment, 1000, rate=1, tenant=tenant)
        started_at = time.time()
        worker = start_ready_worker(deployment)
        yield f"{feed_count} feeds: startup, authentication, first reads", time.time() - started_at
        result = measure_backfill(deployment, worker, start - 60, 1000 * feed_count)
        yield f"{feed_count} feeds of 1,000 records", result
        for command in ("--help", "config", "status", "slices list", "pause", "resume", "check"):
            started_at = time.time()
            deployment.run_cli(*command.split())
            yield f"{feed_count} feeds: graph-exporter {command}", time.time() - started_at
    with create_deployment() as deployment:
        started_at = time.time()
        start_ready_worker(deployment)
        yield "1 feed: startup, authentication, first reads", time.time() - started_at
