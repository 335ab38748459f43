"""Three workers under Graph's quota and page time, both ten times as fast as the real ones."""

import time
from contextlib import contextmanager

from benchmarks.measure import (
    add_tenants,
    create_deployment,
    prepare_backlog,
    run_peer,
    wait_for_first_reads,
)
from exporter.time_range import DAY_SECONDS

TIME_SCALE = 10
REQUESTS_PER_SECOND = 0.5 * TIME_SCALE
WORKER_COUNT = 3
HEADERS = ("measure", "result")


def generate_rows():
    yield from measure_backlog()
    yield from measure_single_burst()
    yield from measure_halved_limit()
    yield from measure_sparse_bursts()
    yield from measure_live_lag_during_backfill()
    yield from measure_many_tenants()


@contextmanager
def create_throttled_deployment(**emulator_options):
    with create_deployment() as deployment:
        deployment.graph.set_options(
            enforce_quota=True,
            time_scale=TIME_SCALE,
            full_page_seconds=7 / TIME_SCALE,
            **emulator_options,
        )
        deployment.settings["rate_limit"] = f"5/{10 / TIME_SCALE}s"
        yield deployment


def start_workers(deployment):
    for _ in range(WORKER_COUNT):
        deployment.start_worker()
    deployment.wait_until(lambda: deployment.get_status().deployment.worker_count == WORKER_COUNT)


def run_backfill(deployment, start):
    """Start the workers, backfill to `start`, and return the backfill's requests."""
    start_workers(deployment)
    wait_for_first_reads(deployment)
    deployment.graph.clear_requests()
    deployment.admin.start_backfill([deployment.get_feed().config.id], start)
    wait_for_first_reads(deployment, timeout=600)
    assert deployment.get_feed().get_counter("delivered") == deployment.graph.count_records(start)
    return deployment.graph.get_requests()


def format_quota_usage(requests, requests_per_second=REQUESTS_PER_SECOND):
    """Return the share of the quota that got status 200, from the first request to the last."""
    success_count = sum(request.status == 200 for request in requests)
    seconds = requests[-1].time - requests[0].time
    return f"{(success_count - 1) / seconds / requests_per_second:.1%}"


def format_throttled_share(requests):
    return f"{sum(request.status == 429 for request in requests) / len(requests):.1%}"


def measure_backlog(record_count=600_000):
    with create_throttled_deployment() as deployment:
        start, end = prepare_backlog(deployment, record_count, rate=20)
        serial_result = run_peer(deployment, "plain", end - (end - start) // 20, end)
        deployment.redis.flushall()
        requests = run_backfill(deployment, start)
    seconds = max(request.response_time for request in requests) - requests[0].time
    speedup = record_count / seconds / serial_result.records_per_second
    yield f"quota used, backlog of {record_count // 1000} pages", format_quota_usage(requests)
    yield "responses with status 429", format_throttled_share(requests)
    yield "records/s ÷ the serial reader's", f"{speedup:.2f}"


def measure_single_burst(record_count=150_000):
    with create_throttled_deployment() as deployment:
        _, end = prepare_backlog(deployment, record_count, rate=250)
        requests = run_backfill(deployment, end - 5 * DAY_SECONDS)
    label = f"quota used, {record_count // 1000} pages after 5 days without records"
    yield label, format_quota_usage(requests)


def measure_halved_limit(record_count=200_000):
    with create_throttled_deployment(quota_factor=0.5) as deployment:
        start, _ = prepare_backlog(deployment, record_count)
        requests = run_backfill(deployment, start)
    yield "responses with status 429, real limit halved", format_throttled_share(requests)
    yield "share of that real limit used", format_quota_usage(requests, REQUESTS_PER_SECOND / 2)


def measure_sparse_bursts(
    bursts=((27, 60, 50), (21, 3000, 20), (14.5, 20, 1000), (9, 40_000, 1), (3, 300, 300)),
):
    """Each burst is `(age in days, seconds, records per second)`."""
    with create_throttled_deployment() as deployment:
        now = int(time.time())
        for age_days, seconds, rate in bursts:
            start = now - int(age_days * DAY_SECONDS)
            deployment.graph.add_traffic(start, start + seconds, rate, precompressed=True)
        requests = run_backfill(deployment, now - 29 * DAY_SECONDS)
    page_count = sum(seconds * rate for _, seconds, rate in bursts) // 1000
    yield f"requests, {page_count} pages in {len(bursts)} bursts over 29 days", str(len(requests))


def sample_maximum(get_value, seconds, interval_seconds):
    values, deadline = [], time.monotonic() + seconds
    while time.monotonic() < deadline:
        values.append(get_value())
        time.sleep(interval_seconds)
    return max(values)


def measure_live_lag_during_backfill(seconds=30):
    """Compare the maximum age of the newest record before a backfill and during it."""

    def get_newest_record_age():
        return time.time() - deployment.get_feed().get_counter("newest_record_at")

    with create_throttled_deployment() as deployment:
        start = deployment.start_live_traffic(50)
        deployment.graph.add_traffic(start - 29 * DAY_SECONDS, start - DAY_SECONDS, 5)
        deployment.settings |= {"timelag": 120 // TIME_SCALE, "stream_frame": 30 // TIME_SCALE}
        deployment.start_beat()
        start_workers(deployment)
        deployment.wait_for_new_record()
        config = deployment.get_feed().config
        age_before = sample_maximum(get_newest_record_age, seconds / 2, 0.05)
        deployment.admin.start_backfill([config.id], start - 29 * DAY_SECONDS)
        added_delay = sample_maximum(get_newest_record_age, seconds, 0.05) - age_before
    label = "added delay of live records during a backfill"
    yield label, f"{added_delay / config.period:.2f} periods"


def measure_many_tenants(tenant_count=100, seconds=150):
    """Not scaled: one worker with the default settings, and the real quota and page time."""
    sources = ["signins", "alerts", "intune_audits"]

    def get_maximum_lag():
        return max(feed.lag_seconds for feed in deployment.get_status().feeds)

    with create_deployment() as deployment:
        deployment.graph.set_options(enforce_quota=True, full_page_seconds=7)
        start = int(time.time()) - 600
        for tenant in add_tenants(deployment, tenant_count):
            for source in sources:
                deployment.graph.add_traffic(start, None, 1, tenant=tenant, source=source)
        deployment.settings |= {"sources": sources, "rate_limit": None}
        deployment.start_worker()
        deployment.start_beat()
        feed_count = tenant_count * len(sources)
        deployment.wait_until(lambda: len(deployment.get_status().feeds) == feed_count)
        maximum_lag = sample_maximum(get_maximum_lag, seconds, 1)
        requests = deployment.graph.get_requests()
    yield f"{tenant_count} tenants, 3 sources, one worker: maximum lag", f"{maximum_lag} s"
    yield "responses with status 429", format_throttled_share(requests)
