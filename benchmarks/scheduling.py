"""One tenant: late records, sustained volume, the default pool, and several workers."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.measure import (
    add_tenants,
    create_deployment,
    start_ready_worker,
)
from benchmarks.quota import format_throttled_share
from exporter.time_range import parse_timestamp
from tests.deployment import QUEUE_KEY

HEADERS = ("measure", "result")


def generate_rows():
    """The measures run in real time and mostly wait, so they run concurrently."""
    measures = measure_late_records, measure_sustained_volume, measure_default_pool, measure_workers
    with ThreadPoolExecutor(len(measures)) as executor:
        for rows in executor.map(lambda measure: list(measure()), measures):
            yield from rows


def read_arrivals(deployment):
    """Return `(arrival time, record)` for each entry of the stream."""
    return [
        (int(entry_id.split(b"-")[0]) / 1000, fields[b"body"])
        for entry_id, fields in deployment.redis.xrange(QUEUE_KEY)
    ]


def measure_late_records(ages=(200, 600, 1800, 3600, 5400, 7190), period=60):
    with create_deployment() as deployment:
        deployment.start_beat()
        start_ready_worker(deployment, start_from=None, rate_limit=None, queue_type="stream")
        visible_times = {}
        for age in ages:
            record = deployment.graph.add_record(time.time() - age, visible_from=time.time())
            visible_times[record] = time.time()
            time.sleep(period / 5)
        deployment.wait_until(lambda: deployment.redis.xlen(QUEUE_KEY) == len(ages), 3 * period)
        delays = [time - visible_times[record] for time, record in read_arrivals(deployment)]
    label = f"longest wait of {len(ages)} records that Graph shows up to 2 h late"
    yield label, f"{max(delays) / period:.2f} periods"


def measure_sustained_volume(rate=220, warmup_seconds=120, seconds=240):
    """Real quota and page time. The re-reads end at 10 minutes, so that the last one runs."""
    with create_deployment() as deployment:
        start = int(time.time()) - 900
        deployment.graph.add_traffic(start, None, rate, record_size=200)
        deployment.set_start_from(start)
        deployment.settings |= {"rereads": "3m,5m,10m", "queue_type": "stream"}
        start_ready_worker(deployment).stop_process()  # Without a quota, as if it had run before.
        deployment.graph.set_options(enforce_quota=True, full_page_seconds=7)
        deployment.start_beat()
        deployment.start_worker(rate_limit=None)
        time.sleep(warmup_seconds)
        deployment.graph.clear_requests()
        samples, started_at = [], time.time()
        while time.time() < started_at + seconds:
            samples.append(deployment.get_feed())
            time.sleep(1)
        requests, config = deployment.graph.get_requests(), samples[0].config
        delays = [
            arrival - parse_timestamp(json.loads(record)["createdDateTime"]) - config.timelag
            for arrival, record in read_arrivals(deployment)
            if arrival > started_at
        ]
    ok_count = sum(feed.health.state == "ok" for feed in samples)
    yield f"{rate} records/s: samples of status that are ok", f"{ok_count} of {len(samples)}"
    yield "longest delay beyond timelag", f"{max(delays) / config.period:.2f} periods"
    yield (
        "longest that the last re-read was overdue; quota_share",
        f"{max(feed.reread_lag_seconds for feed in samples)} s; {samples[-1].quota_share:.2f}",
    )
    yield "responses with status 429", format_throttled_share(requests)


def measure_default_pool(seconds=360):
    """`celery worker` with no flags is a prefork pool with a process per core.

    A record that a re-read stores again counts. One in a query's padding does not.
    """
    with create_deployment() as deployment:
        deployment.graph.set_options(full_page_seconds=20)
        start = int(time.time()) - 20_000
        deployment.graph.add_traffic(start, None, 20, record_size=200)
        deployment.set_start_from(start)
        deployment.start_beat()
        deployment.start_celery("worker", rate_limit=None)
        time.sleep(seconds)
        deployment.admin.set_paused([deployment.get_feed().config.id], is_paused=True)
        fetched_count = sum(
            request.record_count for request in deployment.graph.get_requests() if request.status
        )
        time.sleep(1)
        feed = deployment.get_feed()
    stored_count = feed.get_counter("delivered") + feed.get_counter("duplicates")
    label = "default pool, 20 s pages: fetched records that are stored"
    yield label, f"{stored_count / fetched_count:.1%}"


def measure_workers(tenant_count=12, seconds=15, lease_seconds=10):
    """Pages take 1 s and a worker has 9 slots, so slots are the limit."""

    def measure_request_rate():
        time.sleep(3)
        deployment.graph.clear_requests()
        time.sleep(seconds)
        return len(deployment.graph.get_requests()) / seconds

    with create_deployment() as deployment:
        deployment.graph.set_options(full_page_seconds=20)
        start = int(time.time()) - 20_000
        for tenant in add_tenants(deployment, tenant_count):
            deployment.graph.add_traffic(start, None, 1, tenant=tenant, record_size=200)
        deployment.settings |= {"page_size": 50, "lease": lease_seconds}
        workers = [start_ready_worker(deployment, concurrency=10)]
        deployment.admin.start_backfill(deployment.scripts.list_feed_ids(), start)
        rates = [measure_request_rate()]
        for worker_count in 2, 3:
            workers.append(deployment.start_worker(concurrency=10))
            deployment.wait_until(
                lambda count=worker_count: deployment.get_status().deployment.worker_count == count
            )
            rates.append(measure_request_rate())
        workers.pop().kill_process()
        time.sleep(lease_seconds - 3)
        rates.append(measure_request_rate())
    yield "requests/s of 1, 2 and 3 workers", "{:.1f}, {:.1f}, {:.1f}".format(*rates)
    yield "one lease after one of the three is killed", f"{rates[-1]:.1f}"
