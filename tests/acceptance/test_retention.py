"""Replay and backfill at a feed's start and at the end of its source's retention."""

import time

from exporter.time_range import DAY_SECONDS, format_timestamp
from tests.acceptance.support import find_feed_json, wait_until_read
from tests.deployment import QUEUE_KEY


def run_command(deployment, command, since, until=None):
    bounds = ["--since", format_timestamp(since)]
    if until:
        bounds += ["--until", format_timestamp(until)]
    result = deployment.run_cli(command, *bounds)
    assert result.returncode == 0, result.stdout + result.stderr


def start_worker_near_now(deployment):
    now = int(time.time())
    deployment.set_start_from(now - 60)
    deployment.start_worker()
    wait_until_read(deployment, now - 30)


def test_replay_requests_time_again_that_a_retention_error_made_a_gap(deployment):
    start, end = deployment.add_backlog(100, 2)
    deployment.graph.inject_fault("retention_error", retention_start=start + 50, count=1)
    deployment.start_worker()
    [gap] = wait_until_read(deployment, end)["gaps"]
    assert gap["since"] == format_timestamp(start)

    deployment.redis.delete(QUEUE_KEY)
    run_command(deployment, "replay", start, end)
    deployment.assert_delivered_once()
    assert find_feed_json(deployment)["gaps"] == []


def test_a_backfill_does_not_repeat_a_replay_from_before_the_start_of_the_feed(deployment):
    start = int(time.time()) - 600
    deployment.graph.add_traffic(start, start + 590, 1)
    start_worker_near_now(deployment)
    run_command(deployment, "replay", start + 100, start + 200)
    run_command(deployment, "backfill", start)
    deployment.wait_until_delivered()


def test_a_replay_of_delivered_time_that_has_expired_records_no_gap(deployment):
    clock = deployment.start_redis_with_clock()
    now = int(time.time())
    start = now - 29 * DAY_SECONDS
    deployment.graph.add_traffic(start, start + 60, 1)
    deployment.set_start_from(start)
    deployment.start_worker()
    deployment.wait_until_delivered()
    wait_until_read(deployment, now - 60)

    deployment.graph.set_options(date_offset_seconds=2 * DAY_SECONDS, retention_days=28)
    clock.set_offset(2 * DAY_SECONDS)
    run_command(deployment, "replay", start, start + 2 * DAY_SECONDS)
    assert find_feed_json(deployment)["gaps"] == []


def test_a_backfill_of_sparse_risk_detections_records_no_gap(deployment):
    source, now = "risk_detections", int(time.time())
    deployment.settings["sources"] = source
    deployment.graph.set_options(retention_days={source: 90})
    for age_days in (3, 45, 70):
        deployment.graph.add_record(now - age_days * DAY_SECONDS, source=source)
    start_worker_near_now(deployment)
    run_command(deployment, "backfill", now - 80 * DAY_SECONDS)
    deployment.wait_until_delivered(f"{QUEUE_KEY}:{source}", source=source)
    feed = find_feed_json(deployment)
    assert feed["gaps"] == []
    assert feed["origin"] == format_timestamp(now - 80 * DAY_SECONDS)
