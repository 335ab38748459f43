"""A fault of one feed, tenant, slice or request stalls nothing else, and ends by itself."""

import json
import signal
import time

import pytest

from exporter.emulator import CLIENT_SECRET
from tests.acceptance.attention import (
    TIMEOUT_SECONDS,
    advance_clocks,
    assert_cause_reported,
    assert_recovery,
    find_log_lines,
)
from tests.deployment import QUEUE_KEY
from tests.monitoring.metrics_client import MonitoredWorker
from tests.support import get_faulted_requests


def test_a_deleted_ledger_key_is_rebuilt_and_stalls_no_other_feed(deployment):
    deployment.settings |= {"sources": "directory_audits,signins", "rereads": "1h"}
    audit_key = f"{QUEUE_KEY}:directory_audits"
    start = deployment.start_live_traffic(3)
    deployment.graph.add_traffic(start, None, 3, source="directory_audits")
    deployment.start_beat()
    worker = MonitoredWorker(deployment)
    deployment.wait_until(lambda: deployment.read_records(audit_key))

    worker.process.send_group_signal(signal.SIGSTOP)  # Otherwise `status` races with the repair.
    [ranges_key] = [
        key
        for key in deployment.redis.scan_iter("graph_ledger:*/directory_audits:*", _type="hash")
        if all(value.startswith(b'{"') for value in deployment.redis.hvals(key))
    ]
    deployment.redis.delete(ranges_key)
    status = deployment.get_status_json()
    worker.process.send_group_signal(signal.SIGCONT)

    deployment.graph.end_traffic(time.time() + 3)
    end = time.time() + 3
    deployment.wait_until(lambda: time.time() > end)
    deployment.wait_until_delivered(timeout=TIMEOUT_SECONDS)
    deployment.wait_until_delivered(audit_key, source="directory_audits")
    assert status["exit_code"] == 1
    assert [feed["cause"] for feed in status["feeds"]] == ["ledger_damaged", None]
    assert "a worker rebuilds it" in status["feeds"][0]["detail"]
    assert_recovery(deployment, worker)
    assert len(find_log_lines(worker.process, "deleted or overwritten")) == 1


def test_an_unreadable_secret_file_fails_only_its_tenant_until_it_appears(deployment):
    secret_path = deployment.directory / "secret"
    deployment.graph.add_tenant("b.example")
    deployment.settings["tenants"] = [
        {"name": "b", "tenant": "b.example", "client_secret_file": str(secret_path)}
    ]
    start, end = deployment.add_backlog(2, 3)
    deployment.graph.add_traffic(start, end, 3, tenant="b.example")
    deployment.start_beat()
    worker = MonitoredWorker(deployment)
    deployment.wait_until_delivered()
    remedy = "client_secret_file"
    assert_cause_reported(deployment, worker, "failing", "read_error", remedy, tenant="b")
    assert worker.get_value("state", tenant=deployment.settings["tenant"], state="ok") == 1

    secret_path.write_text(CLIENT_SECRET)
    deployment.wait_until_delivered(f"{QUEUE_KEY}:b", tenant="b.example")
    assert_recovery(deployment, worker)
    assert len(find_log_lines(worker.process, remedy)) == 1


@pytest.mark.parametrize(("pool", "queue_key"), [("gevent", None), ("prefork", "siem")])
def test_map_and_store_workers_need_no_tenant_or_credentials(deployment, pool, queue_key):
    deployment.start_live_traffic(3)
    no_settings = dict.fromkeys(deployment.settings.keys() - {"redis_url"})
    deployment.start_beat(**no_settings)
    map_worker = deployment.start_worker("-Q", "graph.map", pool=pool, **no_settings)
    store_worker = deployment.start_worker(
        "-Q", "graph.store", pool=pool, queue_key=queue_key, **no_settings
    )
    fetch_worker = MonitoredWorker(deployment, "-Q", "graph.fetch")
    key = queue_key or QUEUE_KEY
    deployment.wait_until(lambda: deployment.read_records(key) or not store_worker.is_alive)
    assert (map_worker.is_alive, store_worker.is_alive) == (True, True), store_worker.output

    deployment.end_traffic()
    deployment.wait_until_delivered(key)
    assert_recovery(deployment, fetch_worker)
    assert [feed["key"] for feed in deployment.get_status_json()["feeds"]] == [key]
    assert deployment.redis.exists(QUEUE_KEY, "siem") == 1


def test_last_rereads_free_a_redis_that_digests_have_filled(deployment):
    redis_clock = deployment.start_redis_with_clock()
    _, end = deployment.add_backlog(40_000, 1, source="directory_audits", record_size=300)
    key, labels = f"{QUEUE_KEY}:directory_audits", {"source": "directory_audits"}
    deployment.settings |= {"sources": "directory_audits", "rereads": "1d"}
    deployment.start_beat()
    first_worker = MonitoredWorker(deployment)
    deployment.wait_until(lambda: deployment.redis.llen(key) == 40_000)
    deployment.redis.delete(key)

    # The digests take about 2 MB.
    deployment.redis.config_set("maxmemory", deployment.redis.info()["used_memory"] - 700_000)
    deployment.graph.add_record(time.time() + 1, **labels)
    remedy = "raise its maxmemory"
    assert_cause_reported(deployment, first_worker, "failing", "redis_error", remedy, **labels)
    first_worker.process.stop_process()
    assert len(find_log_lines(first_worker.process, remedy)) == 1

    advance_clocks(deployment, redis_clock, 30 * 3600)  # The last re-reads are now due.
    worker = MonitoredWorker(deployment)
    deployment.wait_until_delivered(key, TIMEOUT_SECONDS, start=end, **labels)
    assert_recovery(deployment, worker)


def test_a_slice_whose_lease_keeps_expiring_fails_and_is_split(deployment):
    deployment.settings["lease"] = 1
    start = int(time.time()) - 100
    deployment.set_start_from(start)
    deployment.graph.add_record(start)
    deployment.start_beat()
    # This worker has a heartbeat, but the store messages go to another database than it reads.
    other_broker = {"CELERY_BROKER_URL": deployment.redis_server.url.removesuffix("0") + "1"}
    misconfigured_worker = deployment.start_worker("-Q", "graph.store", environment=other_broker)
    worker = MonitoredWorker(deployment, "-Q", "graph.map,graph.fetch")
    remedy = "its messages are lost"
    assert_cause_reported(deployment, worker, "failing", "read_error", remedy)

    def is_oldest_slice_split():
        oldest = json.loads(deployment.run_cli("slices", "list", "--json").stdout)["slices"][0]
        return oldest["seconds"] <= 55 and remedy in oldest["last_error"]

    deployment.wait_until(is_oldest_slice_split)
    misconfigured_worker.stop_process()
    deployment.start_worker("-Q", "graph.store")
    deployment.wait_until_delivered()
    assert_recovery(deployment, worker)
    assert len(find_log_lines(worker.process, remedy)) == 1


def test_an_abandoned_request_closes_its_socket(deployment):
    deployment.add_backlog(1, 3)
    deployment.graph.inject_fault("slow_body", delay_seconds=0.1)
    deployment.start_beat()
    worker = MonitoredWorker(deployment, http_timeout=0.6)
    [request, *_] = deployment.wait_until(lambda: get_faulted_requests(deployment))
    deployment.wait_until(
        lambda: request.connection_id not in deployment.graph.get_open_connection_ids(),
        TIMEOUT_SECONDS,
        "the connection to close",
    )
    assert_cause_reported(deployment, worker, "failing", "read_error", "5 times http_timeout")
    deployment.wait_until(lambda: deployment.get_feed().snapshot.state.failure_count >= 2)
    # Later, a request from before the recovery may fail after it, which is a new error.
    assert len(find_log_lines(worker.process, "http_timeout")) == 1

    deployment.graph.clear_faults()
    deployment.wait_until_delivered()
    assert_recovery(deployment, worker)
