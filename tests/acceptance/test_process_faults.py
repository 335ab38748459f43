"""Killed, suspended and terminated workers and beats, and lost or duplicated messages."""

import json
import signal
import time

import psutil
import pytest

from exporter.celery.config import PROFILES
from exporter.celery.scheduler import ENTRY_NAME
from exporter.ledger.keys import TASK_QUEUES
from tests.deployment import QUEUE_KEY
from tests.support import (
    KEY_SPACE,
    duplicate_messages,
    get_faulted_requests,
    parametrize_pools,
    stays_true,
)

BEAT_LOCK_KEY = KEY_SPACE.get_beat_lock_key()


def get_schedule_metadata(deployment):
    return json.loads(deployment.redis.hget(KEY_SPACE.schedule_prefix + ENTRY_NAME, "meta") or "{}")


def get_run_count(deployment):
    """Return how many times beat has sent `map_streams`."""
    return get_schedule_metadata(deployment).get("total_run_count", 0)


def test_beat_schedules_on_whole_seconds_so_that_runs_do_not_drift(deployment):
    deployment.start_worker()
    deployment.start_beat()
    deployment.wait_until(lambda: get_run_count(deployment) >= 2)
    assert get_schedule_metadata(deployment)["last_run_at"]["microsecond"] == 0


def test_another_worker_finishes_the_slice_of_one_killed_mid_fetch(deployment):
    _, end = deployment.add_backlog(1, 100)
    deployment.graph.inject_fault("stall", next_pages_only=True, count=1)
    first_worker = deployment.start_worker(page_size=20)
    deployment.wait_until(lambda: get_faulted_requests(deployment) and deployment.read_records())
    first_worker.kill_process()
    deployment.start_worker(page_size=20)
    deployment.assert_converges(end)
    assert deployment.get_feed().get_counter("duplicates") >= 20


def test_another_worker_finishes_the_page_of_one_killed_mid_store(deployment):
    deployment.settings |= {"push_mode": "naive"}
    _, end = deployment.add_backlog(1, 4000, record_size=600)
    first_worker = deployment.start_worker("-Q", "graph.store")
    deployment.start_worker("-Q", "graph.map,graph.fetch")
    deployment.wait_until(lambda: deployment.redis.llen(QUEUE_KEY))
    first_worker.kill_process()
    assert deployment.redis.llen(QUEUE_KEY) < 4000
    deployment.start_worker("-Q", "graph.store", push_mode="pipe")
    deployment.assert_converges(end)


def test_a_prefork_worker_outlives_its_killed_children(deployment):
    _, end = deployment.add_backlog(1, 100)
    deployment.graph.inject_fault("stall", next_pages_only=True, count=1)
    worker = deployment.start_worker(pool="prefork", page_size=20)
    deployment.wait_until(lambda: get_faulted_requests(deployment))
    for child in psutil.Process(worker.process.pid).children():
        child.kill()
    deployment.assert_converges(end)


def test_the_late_page_of_a_worker_suspended_past_its_lease_changes_nothing(deployment):
    start, end = deployment.add_backlog(1, 50)
    deployment.graph.inject_fault("stall", covered_time=start, count=1, delay_seconds=3)
    deployment.graph.inject_fault("stall", covered_time=start, count=1)
    suspended = deployment.start_worker("-l", "INFO")
    deployment.wait_until(lambda: get_faulted_requests(deployment))
    suspended.send_group_signal(signal.SIGSTOP)
    successor = deployment.start_worker()
    deployment.wait_until(lambda: len(get_faulted_requests(deployment)) == 2)

    # The response is in the suspended worker's socket, and its successor holds the lease.
    suspended.send_group_signal(signal.SIGCONT)
    deployment.wait_until(
        lambda: suspended.output.count("] received") == suspended.output.count("] succeeded")
    )
    assert stays_true(
        lambda: not deployment.read_records() and deployment.get_feed().complete_until == start, 1
    )

    successor.stop_process()
    deployment.assert_converges(end)


def test_a_request_that_outlasts_the_lease_keeps_it(deployment):
    start, end = deployment.add_backlog(1, 50)
    deployment.graph.inject_fault("stall", covered_time=start, count=1, delay_seconds=6)
    deployment.start_worker(lease=4)
    deployment.assert_converges(end)
    [stalled] = get_faulted_requests(deployment)
    later_requests = [r for r in deployment.graph.get_requests() if r.time > stalled.time]
    assert not [r for r in later_requests if r.start <= start and r.time < stalled.time + 6]


@parametrize_pools
@pytest.mark.parametrize("busy_with", ["quota", "a stalled request", "a full pool"])
def test_sigterm_stops_a_worker_in_ten_seconds_and_releases_its_leases(deployment, pool, busy_with):
    deployment.settings |= {"lease": 600, "streams": 8}
    start, end = deployment.add_backlog(20, 5)
    if busy_with == "quota":
        worker = deployment.start_worker(pool=pool, rate_limit="1/300s")
        deployment.wait_until(lambda: deployment.get_feed().get_counter("quota_waits"))
    elif busy_with == "a stalled request":
        deployment.graph.inject_fault("stall", covered_time=start)
        worker = deployment.start_worker(pool=pool)
        deployment.wait_until(lambda: get_faulted_requests(deployment))
    else:
        deployment.graph.inject_fault("stall")
        worker = deployment.start_worker("-c", "2", pool=pool)
        deployment.wait_until(lambda: len(get_faulted_requests(deployment)) == 2)
    assert deployment.get_feed().snapshot.lease_count

    assert worker.stop_process(timeout=10) == 0
    # A fetch that waits for quota is suspended. It keeps its lease, and any worker resumes it.
    assert busy_with == "quota" or not deployment.get_feed().snapshot.lease_count
    assert not deployment.get_status().deployment.worker_count
    assert "Traceback" not in worker.output

    deployment.graph.clear_faults()
    deployment.redis.delete(*deployment.redis.keys("graph_ledger:bucket:*"), "none")
    deployment.start_worker()
    deployment.assert_converges(end)


def test_one_slot_is_enough_when_graph_is_slow_and_leases_expire_in_the_queue(deployment):
    deployment.graph.set_options(full_page_seconds=30)  # 0.9 s for each of these pages.
    deployment.settings |= {"streams": 4, "stream_frame": 3, "page_size": 4, "lease": 3}
    _, end = deployment.add_backlog(10, 3)
    deployment.start_worker("-c", "1", pool="prefork")
    deployment.assert_converges(end)


def test_duplicated_messages_repeat_nothing(deployment):
    deployment.settings |= {"lease": 600, "page_size": 20}
    _, end = deployment.add_backlog(2, 50)
    deployment.redis.execute_command("ACL SETUSER default -brpop")  # Messages stay in the broker.
    deployment.start_worker("-Q", "graph.map,graph.fetch")
    for queue in ("graph.fetch", "graph.store"):
        deployment.wait_until(lambda: deployment.redis.llen(queue))  # noqa: B023
        assert duplicate_messages(deployment.redis, TASK_QUEUES)
        deployment.redis.execute_command("ACL SETUSER default +brpop")
    deployment.start_worker("-Q", "graph.store")
    deployment.assert_converges(end)


def test_a_purged_broker_only_delays_and_staged_pages_do_not_accumulate(deployment):
    deployment.settings |= {"lease": 2, "page_size": 10}
    _, end = deployment.add_backlog(1, 100)
    deployment.start_worker("-Q", "graph.map,graph.fetch")
    all_page_keys = set()

    def purge_broker():
        deployment.redis.delete(*TASK_QUEUES)
        all_page_keys.update(page_keys := deployment.redis.keys("*:page:*"))
        assert len(page_keys) <= 2
        return len(all_page_keys) >= 6

    deployment.wait_until(purge_broker)
    deployment.start_worker("-Q", "graph.store", lease=5)
    deployment.assert_converges(end)


@parametrize_pools
def test_sigterm_stops_a_worker_in_ten_seconds_while_redis_hangs(deployment, pool):
    deployment.graph.inject_fault("stall")
    worker = deployment.start_worker("-E", pool=pool)
    deployment.wait_until(lambda: get_faulted_requests(deployment))
    deployment.redis_server.send_group_signal(signal.SIGSTOP)
    assert worker.stop_process(timeout=10) == 0


@pytest.mark.parametrize("profile", PROFILES)
def test_the_standby_takes_over_from_a_killed_beat_in_twenty_seconds(deployment, profile):
    environment = {"GRAPH_ENV": profile, "GRAPH_REDIS_URL": deployment.redis_server.url}
    deployment.start_worker()
    active = deployment.start_beat(environment=environment)
    lock_owner = deployment.wait_until(lambda: deployment.redis.get(BEAT_LOCK_KEY))
    standby = deployment.start_beat("-l", "INFO", environment=environment)
    deployment.wait_until(lambda: "beat: Starting" in standby.output and get_run_count(deployment))
    assert deployment.redis.get(BEAT_LOCK_KEY) == lock_owner

    active.kill_process()
    kill_time = time.time()
    deployment.wait_until(
        lambda: deployment.get_feed().snapshot.state.advanced_at > kill_time + 2, timeout=20
    )
    assert standby.stop_process() == 0
    assert not deployment.redis.exists(BEAT_LOCK_KEY)


def test_the_schedule_fires_while_workers_restart_in_a_loop(deployment):
    deployment.settings |= {"streams": 1, "stream_frame": 8}
    deployment.start_beat()
    deadline = time.monotonic() + 60
    while get_run_count(deployment) < 2:
        assert time.monotonic() < deadline
        worker = deployment.start_worker("-l", "INFO")
        deployment.wait_until(lambda: "ready." in worker.output)  # noqa: B023
        worker.kill_process()


def test_an_unserved_queue_stays_short(deployment):
    deployment.start_worker("-Q", "graph.fetch", streams=1)
    deployment.start_beat()
    deployment.wait_until(lambda: get_run_count(deployment) >= 6)
    assert deployment.redis.llen("graph.map") <= 4


@pytest.mark.parametrize(("worker_clock", "beat_clock"), [("+10m", "-10m"), ("-10m", "+10m")])
def test_clock_skew_of_minutes_leaves_no_gap(deployment, worker_clock, beat_clock):
    def build_faketime_prefix(offset):
        # With an unmodified monotonic clock, libfaketime 0.9.10 breaks Python's `sleep`.
        return ["env", "FAKETIME_DONT_FAKE_MONOTONIC=0", "faketime", "-f", offset]

    deployment.start_live_traffic(20)
    deployment.start_worker(command_prefix=build_faketime_prefix(worker_clock))
    skewed_beat = deployment.start_beat(command_prefix=build_faketime_prefix(beat_clock))
    deployment.wait_until(lambda: get_run_count(deployment))
    deployment.wait_for_new_record()
    skewed_beat.kill_process()
    deployment.redis.delete(BEAT_LOCK_KEY)
    deployment.start_beat()
    deployment.wait_for_new_record()
    assert deployment.get_feed().snapshot.state.watermark <= time.time()
    deployment.assert_converges()


@parametrize_pools
def test_a_rollout_that_adds_a_feed_does_not_wait_for_the_old_workers_to_stop(deployment, pool):
    deployment.settings |= {"lease": 600, "page_size": 10}
    deployment.start_worker(pool=pool)
    deployment.wait_until(lambda: deployment.get_status().deployment.worker_count)
    _, end = deployment.add_backlog(2, 100, source="directory_audits")
    deployment.start_worker(sources="signins,directory_audits")
    deployment.wait_until_complete(end, source="directory_audits")
    deployment.assert_delivered_once(
        deployment.read_records(f"{QUEUE_KEY}:directory_audits"), source="directory_audits"
    )


def test_a_rollback_restores_the_old_period(deployment):
    deployment.start_live_traffic(20)
    deployment.start_worker()
    deployment.start_beat()
    deployment.wait_for_new_record()
    new_worker = deployment.start_worker(stream_frame=3600)
    deployment.wait_until(lambda: deployment.get_status().deployment.worker_count == 2)
    assert new_worker.stop_process() == 0
    deployment.wait_for_new_record()
