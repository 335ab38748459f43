"""Faults of the broker and the schedule."""

import pytest

from tests.celery.malformed_entries import (
    MALFORMED_COMMANDS,
    MALFORMED_ENVELOPES,
    MALFORMED_TASKS,
    MARKER,
)
from tests.support import get_warnings, parametrize_pools, run_celery

BROKER_LISTS = ("graph.map", "graph.fetch", "graph.fetch\x06\x166", "graph.store")
CONTROL_CHANNEL = "/0.celery.pidbox"


@parametrize_pools
def test_a_worker_drops_each_malformed_entry_with_one_log_line(deployment, pool):
    deployment.add_backlog(5, 10)
    list_entries = MALFORMED_ENVELOPES + MALFORMED_TASKS
    control_entries = MALFORMED_ENVELOPES + MALFORMED_COMMANDS
    for key in BROKER_LISTS:
        deployment.redis.lpush(key, *list_entries)
    worker = deployment.start_worker(pool=pool)
    deployment.wait_until(lambda: deployment.redis.pubsub_numpat() or not worker.is_alive)
    for entry in control_entries:
        deployment.redis.publish(CONTROL_CHANNEL, entry)
    entry_count = len(BROKER_LISTS) * len(list_entries) + len(control_entries)

    def count_dropped():
        return sum("Dropped a malformed message" in line for _, line in get_warnings(worker))

    deployment.wait_until(lambda: count_dropped() >= entry_count or not worker.is_alive)
    assert worker.is_alive
    deployment.wait_until_delivered()
    broker_flag = "-b", deployment.redis_server.url
    assert "pong" in run_celery(deployment, *broker_flag, "inspect", "ping", "--timeout", "3")
    assert count_dropped() == entry_count
    assert MARKER not in worker.output
    assert "Traceback" not in worker.output


def test_a_quoted_broker_variable_works_for_the_worker_and_for_purge(deployment):
    ledger_redis, ledger_url = deployment.redis, deployment.redis_server.url
    environment = {"CELERY_BROKER_URL": f'"{deployment.start_redis().url}"'}
    deployment.redis.lpush("graph.fetch", "first", "second")
    assert "Purged 2 messages" in run_celery(deployment, "purge", "-f", environment=environment)

    deployment.add_backlog(5, 10)
    deployment.start_worker(environment=environment, redis_url=ledger_url)
    deployment.wait_until(deployment.redis.pubsub_numpat)
    deployment.redis = ledger_redis
    deployment.wait_until_delivered()


@pytest.mark.parametrize(("offset_hours", "is_beat_killed"), [(1, False), (48, True), (-1, False)])
def test_the_schedule_resumes_after_a_step_of_the_redis_clock(
    deployment, offset_hours, is_beat_killed
):
    """The worker does not consume graph.map, so each run of the schedule leaves a message there."""
    clock = deployment.start_redis_with_clock()
    deployment.start_live_traffic(10)
    deployment.start_worker("-Q", "graph.fetch,graph.store")
    beat = deployment.start_beat()

    def wait_for_run(timeout=30):
        deployment.redis.delete("graph.map")
        deployment.wait_until(lambda: deployment.redis.llen("graph.map"), timeout, "a run")

    wait_for_run()
    clock.set_offset(offset_hours * 3600)
    wait_for_run(), wait_for_run()
    if is_beat_killed:  # Its lock now expires in 48 hours.
        beat.kill_process()
        deployment.start_beat()
    clock.set_offset(0)
    wait_for_run(timeout=25 if is_beat_killed else 8)
    wait_for_run(timeout=8)
