"""Redis loses its data while no worker runs, or its clock is wrong for some seconds."""

import time

import pytest

from exporter.time_range import DAY_SECONDS, format_timestamp
from tests.acceptance.support import (
    find_feed_json,
    wait_for_feed_json,
    wait_until_read,
)
from tests.deployment import BIN_DIRECTORY


def test_a_start_on_an_empty_redis_reads_seven_days_and_warns(deployment):
    now = int(time.time())
    deployment.graph.add_traffic(now - 7 * DAY_SECONDS + 600, now - 60, 1 / 3600)
    worker = deployment.start_worker()
    wait_until_read(deployment, now - 60)
    worker.stop_process()
    deployment.redis.flushall()

    command = [BIN_DIRECTORY / "graph-exporter", "run", "--app_config", deployment.write_config()]
    process = deployment.start_process("run", list(map(str, command)))
    deployment.wait_until_delivered()
    assert wait_until_read(deployment, now - 60)["gaps"] == []
    assert "created a new ledger" in process.output
    assert "unconsumed" in process.output
    assert "appendonly yes" in process.output


@pytest.mark.parametrize("offset_seconds", [3600, 48 * 3600])
def test_records_resume_at_once_after_a_wrong_clock(deployment, offset_seconds):
    clock = deployment.start_redis_with_clock()
    deployment.start_live_traffic(20, late_fraction=0.2, late_seconds=3)
    deployment.start_beat()
    deployment.start_worker(rereads="4s", rate_limit="50/1s")
    deployment.wait_until(deployment.read_records)

    clock.set_offset(offset_seconds)
    time.sleep(6)  # The duration of the fault.
    feed = find_feed_json(deployment)
    assert feed["complete_until"] <= format_timestamp(int(time.time()))
    clock.set_offset(0)

    end = deployment.end_traffic()
    deployment.wait_until_delivered(timeout=20)
    feed = wait_until_read(deployment, end)
    assert feed["complete_until"] <= format_timestamp(int(time.time()))
    assert (feed["state"], feed["gaps"]) == ("ok", [])
    deployment.assert_delivered_once()


def test_a_feed_created_while_the_clock_is_weeks_ahead_starts_after_the_correction(deployment):
    clock = deployment.start_redis_with_clock()
    now = int(time.time())
    deployment.graph.add_traffic(now - 20, now - 5, 10)
    clock.set_offset(40 * DAY_SECONDS)
    deployment.start_beat()
    deployment.start_worker()
    deployment.wait_until(deployment.graph.get_requests)
    clock.set_offset(0)
    deployment.wait_until_delivered()


def test_a_clock_that_stays_behind_is_reported(deployment):
    deployment.start_redis_with_clock().set_offset(-3600)
    deployment.start_worker()
    feed = wait_for_feed_json(deployment, lambda feed: feed["cause"] == "clock_skew", "the report")
    assert "behind" in feed["detail"]
