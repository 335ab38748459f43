"""Many tenants on one worker, at Graph's real quota and page time."""

import time
from collections import Counter
from contextlib import contextmanager
from functools import partial
from statistics import median

from benchmarks.measure import (
    add_tenants,
    create_deployment,
    get_cpu_seconds,
    get_peak_memory_mb,
    sum_counter,
)
from benchmarks.quota import format_quota_usage, format_throttled_share
from exporter.time_range import DAY_SECONDS
from tests.cli.support import run_program
from tests.deployment import DURABLE_REDIS_OPTIONS, QUEUE_KEY
from tests.support import KEY_SPACE

SOURCES = ["signins", "signins_noninteractive", "directory_audits", "provisioning"]
"""They share a tenant's quota and an app's."""
TENANTS_PER_APP = 50
APP_REQUESTS_PER_SECOND = 12.2
PERIOD_SECONDS = 60
QUIET_RATE = 1 / 300
TIMEOUT_SECONDS = 200
HEADERS = ("measure", "result")


def generate_rows():
    yield from measure_app_quota()
    yield from measure_blocked_feeds()
    yield from measure_quiet_fleet(1000)
    yield from measure_quiet_fleet(2500, should_await_backlog=False)


@contextmanager
def create_fleet(tenant_count, traffic_seconds, rate, **traffic_options):
    """Yield a deployment with default settings whose feeds have traffic, and the feeds' ids."""
    with create_deployment() as deployment:
        deployment.graph.set_options(enforce_quota=True, full_page_seconds=7)
        deployment.settings |= {"sources": SOURCES, "rate_limit": None, "start_from": None}
        start, feed_ids = int(time.time()) - traffic_seconds, []
        for tenant in add_tenants(deployment, tenant_count, TENANTS_PER_APP):
            for source in SOURCES:
                feed = {"tenant": tenant, "source": source}
                deployment.graph.add_traffic(start, None, rate, **feed, **traffic_options)
                feed_ids.append(f"{tenant}/{source}")
        yield deployment, feed_ids


def count_feeds_with_key(deployment, feed_ids, name):
    with deployment.redis.pipeline(transaction=False) as pipeline:
        for feed_id in feed_ids:
            pipeline.exists(KEY_SPACE.get_feed_key(feed_id, name))
        return sum(pipeline.execute())


def wait_until_requested(deployment, feed_ids):
    for feed_id in feed_ids:
        has_request = partial(sum_counter, deployment, [feed_id], "requests:200")
        deployment.wait_until(has_request, TIMEOUT_SECONDS)


def wait_for_backlogs(deployment, feed_ids):
    def is_complete():
        time.sleep(1)  # Each poll costs Redis a command per feed.
        return not count_feeds_with_key(deployment, feed_ids, "index:backfill")

    deployment.wait_until(is_complete, TIMEOUT_SECONDS)


def measure_app_quota(warmup_seconds=10, seconds=75):
    with create_fleet(TENANTS_PER_APP, 7 * DAY_SECONDS, 1, record_size=200) as (deployment, _):
        deployment.start_beat()
        deployment.start_worker()
        deployment.wait_until(deployment.graph.get_requests)
        time.sleep(warmup_seconds)
        deployment.graph.clear_requests()
        time.sleep(seconds)
        requests = [request for request in deployment.graph.get_requests() if request.status]
    requests = [request for request in requests if request.time < requests[-1].time - 8]
    counts = Counter(request.tenant for request in requests)
    label = f"{TENANTS_PER_APP} tenants, 4 sources, one app, backlog"
    yield f"{label}: app quota used", format_quota_usage(requests, APP_REQUESTS_PER_SECOND)
    yield "responses with status 429", format_throttled_share(requests)
    yield (
        "tenants served; fewest and most requests of one",
        f"{len(counts)}; {min(counts.values())}, {max(counts.values())}",
    )


def measure_blocked_feeds(tenant_count=75):
    with create_fleet(tenant_count, 0, QUIET_RATE) as (deployment, feed_ids):
        deployment.start_redis(*DURABLE_REDIS_OPTIONS, "--auto-aof-rewrite-percentage", "0")
        for tenant in deployment.settings["tenants"]:
            for source in SOURCES:
                suffix = "" if source == "signins" else f":{source}"
                deployment.redis.rpush(f"{QUEUE_KEY}:{tenant['name']}{suffix}", "{}")
        deployment.start_beat()
        deployment.start_worker(max_queue_length=1)
        deployment.wait_until(lambda: deployment.scripts.count_feeds() == len(feed_ids))
        time.sleep(10)
        initial_bytes = deployment.redis.info("persistence")["aof_current_size"]
        time.sleep(PERIOD_SECONDS)
        byte_count = deployment.redis.info("persistence")["aof_current_size"] - initial_bytes
        assert {feed.health.state for feed in deployment.get_status().feeds} == {"blocked"}
    label = f"append-only file, {len(feed_ids)} blocked feeds"
    yield label, f"{byte_count / PERIOD_SECONDS / 1000:.1f} kB/s"


def measure_quiet_fleet(tenant_count, *, should_await_backlog=True):
    """Each feed has a record every 5 minutes, since 3 hours ago.

    If live reads saturate the worker, its backlog does not end, and must not be awaited.
    """
    with create_fleet(tenant_count, 3 * 3600, QUIET_RATE) as (deployment, feed_ids):
        deployment.start_beat()
        started_at = time.time()
        worker = deployment.start_worker()
        wait_until_requested(deployment, feed_ids)
        if should_await_backlog:
            wait_for_backlogs(deployment, feed_ids)
        backlog_seconds = time.time() - started_at
        first_reads = {}
        for request in deployment.graph.get_requests():
            first_reads.setdefault((request.tenant, request.source), request)
        cold_start_seconds = max(request.time for request in first_reads.values()) - started_at
        live_first_count = sum(request.end > started_at - 130 for request in first_reads.values())

        deployment.graph.clear_requests()
        processes = worker, deployment.redis_server
        initial_cpu_seconds = [get_cpu_seconds(process) for process in processes]
        time.sleep(PERIOD_SECONDS)
        worker_share, redis_share = (
            (get_cpu_seconds(process) - initial) / PERIOD_SECONDS
            for process, initial in zip(processes, initial_cpu_seconds, strict=True)
        )
        requests = deployment.graph.get_requests()
        feeds = deployment.get_status().feeds
        config_path = deployment.write_config()
        status_seconds = [
            measure_command_seconds("status", *flags, "--app_config", config_path)
            for flags in ([], ["--json"])
        ]
        memory_mb = get_peak_memory_mb(worker)
        redis_mb = deployment.redis.info("memory")["used_memory"] / 1e6
    yield (
        f"{len(feed_ids):,} quiet feeds, cold start: all read once; with live time first",
        f"{cold_start_seconds:.0f} s; {live_first_count:,}",
    )
    if should_await_backlog:
        yield "the 7 days before the start read too", f"{backlog_seconds:.0f} s"
    yield "then: requests per feed and period", f"{len(requests) / len(feed_ids):.2f}"
    yield "worker: share of a core; peak memory", f"{worker_share:.0%}; {memory_mb:.0f} MB"
    yield "Redis: share of a core; memory", f"{redis_share:.0%}; {redis_mb:.0f} MB"
    yield (
        "CPU per request: worker; Redis",
        "{:.1f} ms; {:.1f} ms".format(
            *(
                share * PERIOD_SECONDS / len(requests) * 1000
                for share in (worker_share, redis_share)
            )
        ),
    )
    yield (
        "feeds that are ok; longest live lag",
        f"{sum(feed.health.state == 'ok' for feed in feeds):,}; "
        f"{max(feed.live_lag_seconds for feed in feeds)} s",
    )
    yield "status: text; JSON", "{:.2f} s; {:.2f} s".format(*status_seconds)


def measure_command_seconds(*arguments, run_count=5):
    """Return the median duration of a command, including the start of its process."""
    durations = []
    for _ in range(run_count):
        started_at = time.monotonic()
        result = run_program(*arguments)
        durations.append(time.monotonic() - started_at)
        assert result.stdout, result.stderr
    return median(durations)
