"""Redis restarts, loses data, runs out of memory, fails over, or is unsupported."""

import signal
from collections import Counter

import pytest

from exporter.emulator.local import PrivateRedis
from tests.deployment import DURABLE_REDIS_OPTIONS, QUEUE_KEY
from tests.support import (
    KEY_SPACE,
    get_faulted_requests,
    get_warnings,
    parametrize_pools,
    run_tcp_proxy,
    stays_true,
)


def assert_outage_logged_once(child):
    """Assert that each process of `child` logged the outage at most once, and no other warning."""
    expected = ("Redis cannot be reached", "Redis works again")
    counts = Counter(
        (process, next((text for text in expected if text in message), message))
        for process, message in get_warnings(child)
    )
    assert counts["MainProcess", expected[0]]
    assert {message for _, message in counts} <= set(expected)
    assert max(counts.values()) == 1, counts
    assert "Traceback" not in child.output


@parametrize_pools
def test_worker_and_beat_survive_a_restart_of_redis_and_log_it_once(deployment, pool, tmp_path):
    deployment.start_redis(*DURABLE_REDIS_OPTIONS)
    deployment.settings["rereads"] = "3s"
    deployment.graph.set_options(full_page_seconds=10)  # So that tasks are always running.
    deployment.start_live_traffic(20, late_fraction=0.1, late_seconds=2)
    (temporary_directory := tmp_path / "tmp").mkdir()
    worker = deployment.start_worker(pool=pool, environment={"TMPDIR": str(temporary_directory)})
    beat = deployment.start_beat()
    deployment.wait_until(
        lambda: deployment.read_records() and deployment.get_feed().snapshot.lease_count
    )

    deployment.redis_server.kill_process()
    assert stays_true(lambda: worker.is_alive and beat.is_alive, 8)
    deployment.redis_server.start_process()
    deployment.assert_converges()
    for child in (worker, beat):
        deployment.wait_until(lambda: "Redis works again" in child.output)  # noqa: B023
        assert_outage_logged_once(child)

    deployment.redis_server.kill_process()
    assert worker.stop_process(timeout=10) == beat.stop_process(timeout=10) == 0
    # By default, kombu writes its unacked messages to pickle files.
    assert not [path for path in temporary_directory.iterdir() if path.is_file()]


def test_a_page_lost_in_a_rollback_to_a_snapshot_is_read_again(deployment):
    deployment.settings |= {"page_size": 10, "lease": 12}
    _, end = deployment.add_backlog(1, 30)
    deployment.graph.inject_fault("stall", next_pages_only=True, count=2, delay_seconds=3)
    worker = deployment.start_worker()
    deployment.wait_until(deployment.read_records)
    deployment.redis.save()
    deployment.wait_until(
        lambda: len(get_faulted_requests(deployment)) == 2 and len(deployment.read_records()) >= 20
    )

    # The worker sees no error, and continues with the third page under the same lease.
    worker.send_group_signal(signal.SIGSTOP)
    deployment.redis_server.kill_process()
    deployment.redis_server.start_process()
    worker.send_group_signal(signal.SIGCONT)
    deployment.assert_converges(end)


def test_worker_and_beat_can_start_before_redis(deployment):
    deployment.start_live_traffic(20)
    deployment.redis_server.kill_process()
    worker = deployment.start_worker()
    beat = deployment.start_beat()
    deployment.wait_until(lambda: get_warnings(worker) and get_warnings(beat))
    deployment.redis_server.start_process()
    deployment.assert_converges()
    assert_outage_logged_once(worker)
    assert_outage_logged_once(beat)


@parametrize_pools
def test_running_workers_restore_a_redis_that_restarts_empty(deployment, pool):
    deployment.start_live_traffic(20)
    worker = deployment.start_worker(pool=pool)
    beat = deployment.start_beat()
    deployment.wait_for_new_record()

    # No record has been consumed, so the records that Redis lost are delivered again.
    deployment.redis_server.kill_process()
    deployment.redis_server.start_process()
    deployment.wait_for_new_record()
    deployment.redis.flushall()  # No connection breaks this time.
    deployment.wait_until_complete(deployment.end_traffic())
    deployment.wait_until(lambda: deployment.graph.audit_records(deployment.read_records()).ok)
    assert worker.output.count("Redis has lost the ledger") == 2
    assert beat.is_alive


def test_a_worker_restores_its_pending_time_into_a_ledger_that_another_recreated(deployment):
    start, end = deployment.add_backlog(20, 5)
    deployment.graph.inject_fault(500, covered_time=start)
    first_worker = deployment.start_worker()
    deployment.wait_until(lambda: get_faulted_requests(deployment))
    first_worker.send_group_signal(signal.SIGSTOP)
    deployment.redis.flushall()
    deployment.graph.clear_faults()
    deployment.start_worker(start_from="1s")
    assert deployment.get_feed().snapshot.state.start_time > end

    first_worker.send_group_signal(signal.SIGCONT)
    deployment.wait_until(lambda: deployment.get_feed().snapshot.state.start_time == start)
    deployment.assert_converges(end)


def test_a_restored_feed_stays_paused_and_a_later_restart_repeats_nothing(deployment):
    _, end = deployment.add_backlog(20, 5)
    worker = deployment.start_worker()
    deployment.wait_until_final(end)
    deployment.redis.delete(QUEUE_KEY)  # Unconsumed records would be delivered again.
    assert deployment.run_cli("pause").returncode == 0
    heartbeats = set()  # The worker reads the feed's state between two heartbeats.
    deployment.wait_until(
        lambda: (
            heartbeats.add(deployment.redis.dump(KEY_SPACE.get_global_key("heartbeats")))
            or len(heartbeats) > 2
        )
    )
    for loss_count in (1, 2):
        deployment.redis.flushall()
        deployment.wait_until(lambda: worker.output.count("lost the ledger") == loss_count)  # noqa: B023
        assert deployment.get_feed().snapshot.state.is_paused
    assert worker.stop_process() == 0

    deployment.start_worker()
    deployment.wait_until(lambda: deployment.get_status().deployment.worker_count)
    assert deployment.get_feed().complete_until >= end


def test_out_of_memory_keeps_the_time_pending_and_names_the_cause(deployment):
    deployment.settings |= {"push_mode": "naive", "page_size": 200}
    _, end = deployment.add_backlog(2, 1500)
    deployment.redis.config_set("maxmemory", deployment.redis.info()["used_memory"] + 4_000_000)
    worker = deployment.start_worker()
    beat = deployment.start_beat()
    deployment.wait_until(
        lambda: "Redis is out of memory (OOM); raise its maxmemory" in worker.output
    )
    assert deployment.get_feed().complete_until < end

    deployment.redis.config_set("maxmemory", 1)
    deployment.wait_until(lambda: "Redis is out of memory" in beat.output)
    assert "out of memory" in deployment.get_feed().last_error
    assert stays_true(lambda: worker.is_alive and beat.is_alive, 3)
    deployment.redis.config_set("maxmemory", 0)
    deployment.assert_converges(end)
    assert len(get_warnings(worker)) < 10
    assert "returned an error: Redis is out of memory" not in worker.output
    assert "Traceback" not in deployment.read_logs()
    assert "createdDateTime" not in deployment.read_logs()


def test_a_stream_that_has_filled_redis_is_trimmed_once_it_is_acknowledged(deployment):
    deployment.settings["queue_type"] = "stream"
    deployment.redis.xgroup_create(QUEUE_KEY, "siem", mkstream=True)
    _, end = deployment.add_backlog(1, 3000)
    worker = deployment.start_worker()
    deployment.wait_until_complete(end)
    deployment.redis.config_set("maxmemory", deployment.redis.info()["used_memory"] - 2_000_000)
    worker.kill_process()
    deployment.start_worker(stream_frame=2)  # It cannot write its new schedule yet.

    [(_, entries)] = deployment.redis.xreadgroup("siem", "reader", {QUEUE_KEY: ">"})
    deployment.redis.xack(QUEUE_KEY, "siem", *(entry for entry, _ in entries))
    deployment.wait_until(lambda: not deployment.redis.xlen(QUEUE_KEY), timeout=30)


def test_a_key_of_the_wrong_type_stores_no_digest_and_is_reported(deployment):
    deployment.settings["lease"] = 600
    start, end = deployment.add_backlog(1, 50)
    deployment.start_worker("-Q", "graph.map,graph.fetch")
    deployment.wait_until(lambda: deployment.redis.llen("graph.store"))
    deployment.redis.set(QUEUE_KEY, "text")
    store_worker = deployment.start_worker("-Q", "graph.store")
    deployment.wait_until(lambda: "has the type string in Redis" in store_worker.output)
    feed = deployment.get_feed()
    assert (feed.health.state, feed.complete_until) == ("failing", start)
    assert QUEUE_KEY in feed.last_error
    assert not deployment.redis.keys(deployment.get_feed_key("digests", "*"))

    deployment.redis.delete(QUEUE_KEY)
    deployment.assert_converges(end)


@pytest.mark.parametrize(
    ("command", "remedy"),
    [
        ("CONFIG SET maxmemory-policy allkeys-lru", "set maxmemory-policy to noeviction"),
        (
            f"HSET {KEY_SPACE.get_global_key('meta')} format 3",
            "written by a newer graph-exporter; upgrade this one",
        ),
        ("CONFIG SET requirepass unknown", "refused the user name or password"),
    ],
    ids=["eviction", "newer format", "password"],
)
def test_a_worker_refuses_an_unsupported_redis_and_names_the_remedy(deployment, command, remedy):
    deployment.redis.execute_command(*command.split())
    worker = deployment.start_worker()
    assert worker.process.wait(60) == 2
    assert remedy in worker.output
    assert "Traceback" not in worker.output
    assert not deployment.redis.keys("graph_ledger:feed:*")


def test_a_running_worker_logs_a_new_eviction_policy_once(deployment):
    worker = deployment.start_worker()
    deployment.wait_until(lambda: deployment.get_status().deployment.worker_count)
    deployment.redis.config_set("maxmemory-policy", "allkeys-random")
    deployment.wait_until(lambda: "set maxmemory-policy to noeviction" in worker.output)
    assert stays_true(lambda: worker.is_alive and len(get_warnings(worker)) == 1, 3)


def test_a_worker_continues_if_the_eviction_policy_cannot_be_read(deployment):
    deployment.start_redis("--rename-command", "INFO", "", "--rename-command", "CONFIG", "")
    _, end = deployment.add_backlog(5, 10)
    deployment.start_worker()
    deployment.assert_converges(end)


def test_an_exhausted_pool_only_delays(deployment):
    deployment.settings |= {
        "redis_pool_block": False,
        "redis_pool_max_connections": 1,
    }
    _, end = deployment.add_backlog(4, 1000, record_size=600)
    worker = deployment.start_worker(push_strategy="spawn")
    deployment.assert_converges(end)
    assert "raise redis_pool_max_connections" in worker.output
    assert len(get_warnings(worker)) < 5


def test_the_broker_may_be_a_second_redis_and_lose_its_data(deployment, tmp_path):
    deployment.start_live_traffic(20)
    with PrivateRedis(tmp_path / "broker") as broker:
        worker = deployment.start_worker(environment={"CELERY_BROKER_URL": broker.url})
        command = [worker.command[0], "-A", "exporter", "-b", broker.url, "beat"]
        beat = deployment.start_process(
            "beat", [*command, "--app_config", deployment.write_config()]
        )
        deployment.wait_for_new_record()
        deployment.wait_until(lambda: deployment.get_status().deployment.is_beat_running)
        broker.kill_process()
        assert stays_true(lambda: worker.is_alive and beat.is_alive, 6)
        broker.start_process()
        deployment.assert_converges()
    assert all(
        key.startswith(b"graph_ledger:")
        for key in set(deployment.redis.keys()) - {QUEUE_KEY.encode()}
    )
    assert worker.output.count("Redis works again") <= 1


def test_clients_reconnect_when_the_primary_behind_their_address_becomes_a_replica(deployment):
    old, old_client = deployment.redis_server, deployment.redis
    new = deployment.start_redis("--replicaof", "127.0.0.1", str(old.port))
    old_client.config_set("repl-diskless-sync-delay", 0)
    primary = old
    port = deployment.enter_context(run_tcp_proxy(lambda _: primary.port))
    deployment.settings["redis_url"] = f"redis://127.0.0.1:{port}/0"
    deployment.start_live_traffic(20)
    deployment.start_worker()
    deployment.start_beat()
    deployment.wait_until(deployment.read_records)

    old_client.execute_command("FAILOVER")
    deployment.wait_until(lambda: deployment.redis.info()["role"] == "master")
    primary = new
    deployment.wait_for_new_record()
    deployment.assert_converges()
    assert "Traceback" not in deployment.read_logs()
