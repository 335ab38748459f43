"""Each condition that withholds records has a cause, a remedy, a metric and one log line."""

import time

import pytest

from exporter.emulator.local import find_free_port
from exporter.time_range import format_timestamp
from tests.acceptance.attention import (
    SHORT_PERIOD,
    TIMEOUT_SECONDS,
    advance_clocks,
    assert_cause_reported,
    assert_recovery,
    find_log_lines,
)
from tests.deployment import QUEUE_KEY
from tests.monitoring.metrics_client import MonitoredWorker


def test_a_feed_whose_every_request_gets_429_is_throttled(deployment):
    deployment.settings |= SHORT_PERIOD | {"sources": "signins,alerts"}
    deployment.add_backlog(2, 5)
    # The short delay exhausts a page's attempts within the grace period, and the long one does not.
    deployment.graph.inject_fault(429, source="signins", retry_after=0.5)
    deployment.graph.inject_fault(429, source="alerts", retry_after=6)
    deployment.start_beat()
    worker = MonitoredWorker(deployment)
    for source in ("signins", "alerts"):
        remedy = "another program that uses the same quota"
        assert_cause_reported(deployment, worker, "failing", "throttled", remedy, source=source)
    deployment.wait_until(lambda: find_log_lines(worker.process, "/alerts"))

    deployment.graph.clear_faults()
    deployment.wait_until_delivered()
    assert_recovery(deployment, worker)
    lines = find_log_lines(worker.process, "429")
    assert [sum(name in line for line in lines) for name in ("/signins", "/alerts")] == [1, 1]


@pytest.mark.parametrize("queue_type", ["list", "stream"])
def test_a_consumer_that_takes_nothing_blocks_a_quiet_feed(deployment, queue_type):
    deployment.settings |= {"queue_type": queue_type, "stream_frame": 1}
    deployment.add_backlog(1, 3)
    deployment.start_beat()
    worker = MonitoredWorker(deployment, environment={"GRAPH_CONSUMER_TIMEOUT": "3"})
    deployment.wait_until_delivered()
    if queue_type == "stream":  # An entry that was read is not consumed until it is acknowledged.
        deployment.redis.xgroup_create(QUEUE_KEY, "siem", "0")
        [(_, entries)] = deployment.redis.xreadgroup("siem", "consumer", {QUEUE_KEY: ">"})
    remedy = "start or repair the consumer"
    feed = assert_cause_reported(deployment, worker, "blocked", "consumer_timeout", remedy)
    assert feed["consumer_lag_seconds"] >= 3
    assert worker.get_value("consumer_lag_seconds") >= 3

    if queue_type == "stream":
        deployment.redis.xack(QUEUE_KEY, "siem", *(entry_id for entry_id, _ in entries))
    else:
        deployment.redis.lpop(QUEUE_KEY, 3)
    assert_recovery(deployment, worker)
    assert len(find_log_lines(worker.process, remedy)) == 1


def test_an_overdue_last_reread_needs_attention(deployment):
    redis_clock = deployment.start_redis_with_clock()
    start = int(time.time()) - 30
    deployment.set_start_from(start)
    deployment.graph.add_record(start)
    deployment.start_beat()
    worker = MonitoredWorker(
        deployment, rereads="1h", environment={"GRAPH_CONSUMER_TIMEOUT": "off"}
    )
    deployment.wait_until_delivered()

    deployment.graph.add_record(start + 0.5)
    deployment.graph.inject_fault("stall", covered_time=start, count=1, delay_seconds=9)
    advance_clocks(deployment, redis_clock, 7200)
    remedy = "or add a worker"
    feed = assert_cause_reported(deployment, worker, "catching_up", "reread_overdue", remedy)
    assert feed["reread_lag_seconds"] > 2000
    assert feed["final_until"] == format_timestamp(start)

    deployment.wait_until_delivered()
    assert_recovery(deployment, worker)
    assert worker.get_value("final_until_timestamp_seconds") > start
    assert len(find_log_lines(worker.process, remedy)) == 1


def test_idle_feeds_that_exceed_the_app_quota_need_attention(deployment):
    names = [f"t{index}" for index in range(32)]
    for name in names:
        deployment.graph.add_tenant(f"{name}.example")
    # Each tenant needs 82% of its own limit, and together they need 108% of the app's.
    deployment.settings |= {
        "tenant": None,
        "tenants": [{"name": name, "tenant": f"{name}.example"} for name in names],
        "rate_limit": "5/120s",
        "streams": 1,
        "start_from": "5s",
    }
    worker = MonitoredWorker(deployment, stream_frame=30)
    remedy = "fewer tenants per app"
    feed = assert_cause_reported(
        deployment, worker, "catching_up", "over_quota", remedy, tenant="t0"
    )
    assert feed["quota_share"] == pytest.approx(1.08, abs=0.01)
    worker.process.stop_process()
    assert len(find_log_lines(worker.process, remedy)) == 1

    assert_recovery(deployment, MonitoredWorker(deployment, stream_frame=60))


def test_a_redis_that_cannot_save_to_disk_fails_the_feed(deployment):
    server = deployment.start_redis("--save", "3600 1")
    deployment.start_live_traffic(3)
    deployment.start_beat()
    worker = MonitoredWorker(deployment)
    deployment.wait_until(deployment.read_records)

    snapshot_path = server.log_path.parent / "dump.rdb"
    snapshot_path.mkdir()
    deployment.redis.bgsave()
    remedy = "fix the disk error"
    assert_cause_reported(deployment, worker, "failing", "redis_error", remedy)
    assert worker.get_value("redis_writable") == 0

    snapshot_path.rmdir()
    deployment.redis.save()
    deployment.end_traffic()
    deployment.wait_until_delivered()
    assert_recovery(deployment, worker)
    assert len(find_log_lines(worker.process, "MISCONF")) == 1


def test_a_redis_that_refuses_multi_key_scripts_is_reported(deployment):
    cluster_options = ["--cluster-enabled", "yes", "--cluster-port", str(find_free_port())]
    server = deployment.start_redis(*cluster_options)
    deployment.redis.execute_command("CLUSTER ADDSLOTSRANGE", 0, 16383)
    deployment.wait_until(lambda: deployment.redis.cluster("INFO")["cluster_state"] == "ok")
    # Behind a proxy, a sharded Redis does not report `cluster_enabled` either.
    deployment.redis.execute_command("ACL SETUSER default -info")
    deployment.add_backlog(1, 3)
    worker = MonitoredWorker(deployment)
    remedy = "set key_prefix to a hash tag"
    deployment.wait_until(lambda: remedy in worker.process.output, TIMEOUT_SECONDS, "a log line")
    assert worker.get_value("redis_writable") == 0
    status = deployment.get_status_json()
    assert status["exit_code"] == 1
    assert remedy in status["redis_error"]
    assert len(find_log_lines(worker.process, "")) == 1

    server.kill_process()
    server.command = server.command[: -len(cluster_options)]
    server.start_process()
    deployment.start_beat()
    deployment.wait_until_delivered()
    assert_recovery(deployment, worker)


def test_a_gap_needs_attention_until_a_replay_has_read_it(deployment):
    start, _ = deployment.add_backlog(20, 1)
    deployment.graph.inject_fault("retention_error", retention_start=start + 10)
    deployment.start_beat()
    worker = MonitoredWorker(deployment)
    feed = assert_cause_reported(deployment, worker, "failing", "gap", "`graph-exporter ")
    [gap] = feed["gaps"]
    assert (gap["since"], gap["acknowledged"]) == (format_timestamp(start), False)
    assert gap["reason"] in feed["detail"]
    assert gap["recorded_at"] >= gap["until"]
    assert worker.get_value("unacknowledged_gaps") == 1
    assert "1 gap, 1 unacknowledged" in deployment.run_cli("status").stdout

    deployment.graph.clear_faults()
    result = deployment.run_cli("replay", "--since", gap["since"], "--until", gap["until"])
    assert result.returncode == 0, result.stderr
    deployment.wait_until(
        lambda: not deployment.graph.audit_records(deployment.read_records()).missing
    )
    assert_recovery(deployment, worker)
    assert len(find_log_lines(worker.process, "recorded as a gap")) == 1


def test_a_killed_worker_is_counted_and_its_unserved_queue_stalls_the_feed(deployment):
    deployment.add_backlog(1, 3)
    deployment.start_beat()
    store_worker = deployment.start_worker("-Q", "graph.store")
    deployment.wait_until(lambda: deployment.redis.keys("graph_ledger:feed:*"))
    worker = MonitoredWorker(deployment, "-Q", "graph.map,graph.fetch")
    deployment.wait_until_delivered()
    remedy = "no worker serves graph.store; start one"
    startup_line_count = len(find_log_lines(worker.process, remedy))

    store_worker.kill_process()
    deployment.graph.add_record(time.time())
    assert_cause_reported(deployment, worker, "stalled", "unserved_queue", remedy)
    assert worker.get_value("lost_workers") == 1
    deployment.wait_until(lambda: len(find_log_lines(worker.process, remedy)) > startup_line_count)

    deployment.start_worker("-Q", "graph.store")
    deployment.wait_until_delivered()
    assert_recovery(deployment, worker)
    assert len(find_log_lines(worker.process, remedy)) == startup_line_count + 1
