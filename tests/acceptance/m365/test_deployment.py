"""The Microsoft 365 sources in whole deployments."""

import re
import time
from pathlib import Path

from exporter.emulator.catalog import MANAGEMENT_SOURCES
from tests.acceptance.m365.support import FEED_QUEUE_KEY, SOURCE
from tests.deployment import QUEUE_KEY
from tests.support import get_warnings


def test_each_source_delivers_its_backlog_and_live_records_once(deployment):
    deployment.settings |= {"sources": ",".join(MANAGEMENT_SOURCES), "rereads": "2s,4s"}
    start = int(time.time()) - 300
    deployment.set_start_from(start)
    traffic = {"duplicate_fraction": 0.1, "late_fraction": 0.2, "late_seconds": 3}
    for source in MANAGEMENT_SOURCES:
        deployment.graph.add_traffic(
            start, start + 304, 4, source=source, records_per_blob=25, **traffic
        )
    worker = deployment.start_worker()
    deployment.start_beat()

    for source in MANAGEMENT_SOURCES:
        deployment.wait_until_final(start + 304, source=source)
        records = deployment.read_records(f"{QUEUE_KEY}:{source}")
        deployment.assert_delivered_once(records, source=source)
    assert not get_warnings(worker)


def test_a_backlog_is_downloaded_in_parallel_within_the_quota(deployment):
    deployment.settings |= {"sources": SOURCE, "rate_limit": "50/1s"}
    deployment.graph.set_options(management_latency_seconds=0.3)
    _, end = deployment.add_backlog(300, 2, source=SOURCE, records_per_blob=2)
    deployment.start_worker()
    deployment.wait_until_complete(end, source=SOURCE)

    deployment.assert_delivered_once(deployment.read_records(FEED_QUEUE_KEY), source=SOURCE)
    times = [request.time for request in deployment.graph.get_requests(endpoint="blob")]
    peak_count = max(sum(start <= other < start + 2 for other in times) for start in times)
    assert 8 * 2 / 0.3 <= peak_count <= 2 * 50 + 10


def test_blobs_of_50_mb_keep_the_worker_within_300_mb(deployment):
    blob_count, record_count = 4, 10_000
    start = int(time.time()) - blob_count * 3600
    for index in range(blob_count):  # Each in a slice of its own, so they download together.
        second = start + index * 3600 + 60
        deployment.graph.add_traffic(
            *(second, second + 1, record_count),
            source=SOURCE,
            records_per_blob=record_count,
            record_size=5000,
            precompressed=True,
        )
    deployment.set_start_from(start)
    worker = deployment.start_worker(sources=SOURCE, lease=30)
    deployment.wait_until(
        lambda: deployment.redis.llen(FEED_QUEUE_KEY) == blob_count * record_count, timeout=90
    )
    status = Path(f"/proc/{worker.process.pid}/status").read_text()
    assert int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * 1024 < 300e6
