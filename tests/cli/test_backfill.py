"""`graph-exporter backfill`, and the wait that it shares with `replay`."""

import signal
import time

import pytest

from exporter.time_range import DAY_SECONDS, format_timestamp, parse_timestamp
from tests.cli.support import build_command, create_feeds, run_command, run_json
from tests.deployment import DURABLE_REDIS_OPTIONS


def test_backfill_waits_for_its_records_and_repeats_nothing(deployment):
    start, end = deployment.add_backlog(600, 2)
    deployment.set_start_from(start + 400)
    deployment.start_worker()
    deployment.wait_until_complete(end)
    deployment.graph.set_options(full_page_seconds=2)
    report = run_json(deployment, "backfill", "--since", format_timestamp(start))
    deployment.assert_delivered_once()
    assert (report["finished"], report["feeds"][0]["added_seconds"]) == (True, 400)
    result = run_command(deployment, "backfill", "--since", format_timestamp(start + 100))
    assert "already" in result.stdout
    deployment.assert_delivered_once()


def test_backfill_reports_a_start_later_than_requested(deployment):
    deployment.add_backlog(1, 1)
    deployment.start_worker(sources="risk_detections")
    deployment.get_feed("risk_detections")
    result = run_command(deployment, "backfill", "--since", "400d")
    [feed] = deployment.get_status_json()["feeds"]
    assert result.returncode == 0
    assert f"starts at {feed['origin']}" in result.stderr
    assert "later than --since" in result.stderr
    assert parse_timestamp(feed["origin"]) > time.time() - 399 * DAY_SECONDS


def test_backfill_refuses_a_future_time_and_another_queue_key(deployment):
    start = create_feeds(deployment)
    for arguments in ["--since 2999-01-01", "--since 2h --queue_key case42"]:
        assert run_command(deployment, "backfill", *arguments.split()).returncode == 2
    assert deployment.get_feed().start_time == start


def test_wait_ends_without_a_worker_and_the_time_remains_pending(deployment):
    start = create_feeds(deployment)
    report = run_json(deployment, "backfill", "--since", format_timestamp(start - 10), "--no-wait")
    assert not report["finished"]
    result = run_command(deployment, "backfill", "--since", format_timestamp(start - 20))
    assert result.returncode == 1
    assert "no worker is running" in result.stderr
    assert deployment.get_feed().complete_until == start - 20


def test_sigint_ends_the_wait_but_not_the_backfill(deployment):
    start, end = deployment.add_backlog(100, 2)
    deployment.set_start_from(end)
    deployment.start_worker()
    deployment.get_feed()
    deployment.graph.inject_fault(500)
    command = build_command(deployment, "backfill", "--since", format_timestamp(start))
    backfill = deployment.start_process("backfill", command)
    deployment.wait_until(lambda: "is failing" in backfill.output)
    backfill.send_group_signal(signal.SIGINT)
    assert backfill.process.wait(10) == 1
    assert "the workers continue" in backfill.output
    deployment.graph.clear_faults()
    deployment.wait_until_complete(end)
    deployment.assert_delivered_once()


@pytest.mark.parametrize("arguments", ["backfill --since 2h", "report --since 2h --verify"])
def test_wait_continues_through_a_redis_restart(deployment, arguments):
    server = deployment.start_redis(*DURABLE_REDIS_OPTIONS)
    start, end = deployment.add_backlog(100, 2)
    deployment.set_start_from(start)
    deployment.start_worker(lease=3)
    deployment.wait_until_complete(end)
    deployment.graph.inject_fault(500)
    command = deployment.start_process("command", build_command(deployment, *arguments.split()))
    deployment.wait_until(
        lambda: any(feed.snapshot.state.error for feed in deployment.get_status().feeds)
    )

    server.kill_process()
    deployment.wait_until(lambda: "Retrying for 60 s" in command.output or not command.is_alive)
    deployment.graph.clear_faults()
    server.start_process()
    assert command.process.wait(60) == 0, command.output
    assert command.output.count("Redis cannot be reached") == 1
    deployment.assert_delivered_once()
