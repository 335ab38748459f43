"""`/metrics` and `/healthz` of real workers."""

import os
import signal
import socket
import sys
import time
from contextlib import suppress

import pytest

from exporter.emulator import TENANT
from exporter.time_range import DAY_SECONDS
from tests.deployment import QUEUE_KEY
from tests.monitoring.metrics_client import MonitoredWorker
from tests.support import stays_true

LIVENESS_TIMEOUT_SECONDS = 4
SHORT_TIMEOUT_SCRIPT = f"""
import sys, celery
del sys.argv[0]
celery.maybe_patch_concurrency()
from exporter.celery import maintenance
assert maintenance.LIVENESS_TIMEOUT_SECONDS == 60
maintenance.LIVENESS_TIMEOUT_SECONDS = {LIVENESS_TIMEOUT_SECONDS}
from celery.__main__ import main
main()
"""
SHORT_TIMEOUT_PREFIX = [sys.executable, "-c", SHORT_TIMEOUT_SCRIPT]


def test_a_gevent_and_a_prefork_worker_each_report_the_work_of_both(deployment):
    deployment.settings |= {"rereads": "5s", "page_size": 100, "start_from": "10s"}
    fetch_worker = MonitoredWorker(deployment, "-Q", "graph.map,graph.fetch")
    store_worker = MonitoredWorker(deployment, "-Q", "graph.store", pool="prefork")
    deployment.start_beat()
    deployment.wait_until(lambda: deployment.get_status().deployment.is_beat_running)
    deployment.graph.inject_fault(429, count=1, retry_after=0.1)
    start = int(time.time()) + 3
    deployment.graph.add_traffic(start, start + 1, 250)
    deployment.graph.add_record(start, visible_from=start + 5)
    deployment.wait_until_final(start + 1)
    deployment.assert_delivered_once()

    feed = deployment.get_feed()
    late_count = feed.get_labeled_counters("late").get("5", 0)  # 1, unless the first read was slow.
    labels = {"tenant": TENANT, "source": "signins"}
    for worker in fetch_worker, store_worker:
        assert worker.get_value("records_delivered_total", **labels) == 251
        assert worker.get_value("queue_length", **labels) == 251
        assert worker.get_value("records_late_total", delay="5", **labels) == late_count
        duplicate_count = deployment.get_feed().get_counter("duplicates")
        assert worker.get_value("records_duplicate_total", **labels) == duplicate_count
        assert worker.get_value("requests_total", status="429", **labels) == 1
        assert worker.get_value("owed_seconds", lane="reread", **labels) > 0
        assert 0 < worker.get_value("lag_seconds", **labels) < 30
        assert start < worker.get_value("final_until_timestamp_seconds", **labels) < time.time()
        assert worker.get_value("workers") == 2
        assert worker.get_value("beat_up") == 1

    store_worker.process.kill_process()
    deployment.wait_until(lambda: fetch_worker.get_value("lost_workers") == 1)
    assert fetch_worker.get_value("needs_attention", cause="unserved_queue", **labels) == 1


def test_metrics_show_a_gap_and_a_feed_that_waits_for_its_consumer(deployment):
    deployment.redis.rpush(QUEUE_KEY, "unconsumed")
    worker = MonitoredWorker(deployment, start_from="31d", max_queue_length=1, stream_frame=30)
    deployment.wait_until(
        lambda: worker.get_value("state", state="blocked") and worker.get_value("gaps")
    )
    assert worker.get_value("state", state="ok") == 0
    assert worker.get_value("needs_attention", cause="queue_full") == 1
    assert worker.get_value("gap_seconds") == pytest.approx(DAY_SECONDS, abs=120)
    backlog_seconds = worker.get_value("owed_seconds", lane="backlog")
    assert backlog_seconds == pytest.approx(30 * DAY_SECONDS, abs=120)


def test_healthz_stays_200_while_graph_and_redis_are_down(deployment):
    deployment.graph.inject_fault(503)
    worker = MonitoredWorker(deployment, command_prefix=SHORT_TIMEOUT_PREFIX)

    def assert_stays_healthy():
        assert stays_true(lambda: worker.get_health_status() == 200, LIVENESS_TIMEOUT_SECONDS + 1)

    deployment.wait_until(lambda: worker.get_value("requests_total", status="503"))
    assert_stays_healthy()

    deployment.redis.config_set("maxmemory", 1)
    assert worker.get_value("redis_writable") == 0
    assert worker.get_value("needs_attention", cause="redis_error") == 1

    deployment.redis_server.kill_process()
    assert_stays_healthy()
    samples = [sample for family in worker.scrape_metrics() for sample in family.samples]
    assert [(each.name, each.value) for each in samples] == [("graph_exporter_redis_up", 0)]


def test_healthz_times_out_while_the_process_is_frozen(deployment):
    worker = MonitoredWorker(deployment)
    worker.process.send_group_signal(signal.SIGSTOP)
    assert worker.get_health_status(timeout=1) is None
    worker.process.send_group_signal(signal.SIGCONT)
    assert worker.get_health_status() == 200


def test_healthz_fails_while_the_maintenance_loop_blocks_on_a_full_log_pipe(deployment, tmp_path):
    os.mkfifo(log_path := tmp_path / "log")
    pipe = os.open(log_path, os.O_RDWR | os.O_NONBLOCK)
    deployment.callback(os.close, pipe)
    worker = MonitoredWorker(
        deployment,
        *("--logfile", str(log_path)),
        pool="prefork",
        command_prefix=SHORT_TIMEOUT_PREFIX,
    )
    deployment.wait_until_complete(deployment.get_feed().start_time + 1)
    with suppress(BlockingIOError):
        while True:
            os.write(pipe, b".")

    deployment.redis.flushall()  # The maintenance loop logs the loss of the ledger.
    deployment.wait_until(lambda: worker.get_health_status() == 503, description="status 503")
    os.read(pipe, 1 << 20)
    deployment.wait_until(lambda: worker.get_health_status() == 200, description="status 200")


def test_a_port_in_use_stops_the_worker_with_one_line(deployment):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        environment = {"PYTHONWARNINGS": "ignore:You're running the worker with superuser"}
        worker = deployment.start_worker(metrics_port=port, environment=environment)
        assert worker.process.wait(60) == 2
    [line] = worker.output.splitlines()
    assert f"metrics_port ({port} from " in line
    assert "in use" in line
