"""Record queues whose consumer is slow or misconfigured."""

import os
import re
import sys
import time

from tests.deployment import QUEUE_KEY
from tests.support import stays_true

SLOW_COLLECTOR = """
import sys, time
with open(sys.argv[1], "rb", buffering=0) as pipe:
    while data := pipe.read(4096):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
        time.sleep(0.002)
"""


def consume_stream(deployment):
    """Read and acknowledge the entries that the group has not received, and return the records."""
    reply = deployment.redis.xreadgroup("siem", "member", {QUEUE_KEY: ">"})
    entries = reply[0][1] if reply else []
    if entries:
        deployment.redis.xack(QUEUE_KEY, "siem", *(entry_id for entry_id, _ in entries))
    return [fields[b"body"] for _, fields in entries]


def test_entries_that_the_first_group_skips_stay_until_it_is_rewound(deployment):
    deployment.add_backlog(5, 10)
    deployment.settings["queue_type"] = "stream"
    deployment.start_worker(), deployment.start_beat()
    deployment.wait_until_delivered()
    skipped_records = deployment.read_records()
    deployment.redis.xgroup_create(QUEUE_KEY, "siem", "$")

    now, records = int(time.time()), []
    deployment.graph.add_traffic(now + 1, now + 3, 10)
    deployment.wait_until(lambda: records.extend(consume_stream(deployment)) or len(records) == 20)
    deployment.wait_until(lambda: deployment.redis.xlen(QUEUE_KEY) <= len(skipped_records))
    assert deployment.read_records() == skipped_records
    status = deployment.get_status_json()
    assert (status["feeds"][0]["state"], status["exit_code"]) == ("blocked", 1)
    assert f"XGROUP SETID {QUEUE_KEY} GROUP 0" in str(status)

    deployment.redis.xgroup_setid(QUEUE_KEY, "siem", "0")
    deployment.assert_delivered_once(records + consume_stream(deployment))
    deployment.wait_until(lambda: not deployment.redis.xlen(QUEUE_KEY))
    assert deployment.get_status_json()["feeds"][0]["state"] != "blocked"


def test_prefork_workers_write_each_record_once_as_a_whole_line_to_a_slow_pipe(deployment):
    deployment.add_backlog(20, 20, record_size=6000)
    os.mkfifo(pipe_path := deployment.directory / "log")
    command = [sys.executable, "-c", SLOW_COLLECTOR, str(pipe_path)]
    collector = deployment.start_process("collector", command)
    flags = "--logfile", str(pipe_path), "--loglevel", "info", "-c", "3"
    for _ in range(2):
        deployment.start_worker(*flags, pool="prefork", queue_backend="log", page_size=20, lease=30)
    deployment.start_beat()

    def read_logged_records():
        pattern = rb"(?m)^\[[^]]+: INFO/[\w-]+\] (\{.*)\n"
        return re.findall(pattern, collector.log_path.read_bytes())

    deployment.wait_until(lambda: len(read_logged_records()) >= 400, timeout=40)
    deployment.assert_delivered_once(read_logged_records())


def test_store_tasks_do_not_outlive_their_lease_while_a_subscriber_is_slow(deployment):
    deployment.add_backlog(1, 10)
    with deployment.redis.pubsub() as subscription:
        subscription.subscribe(QUEUE_KEY)
        subscription.get_message(timeout=5)
        deployment.redis.config_set("client-output-buffer-limit", "pubsub 0 0 0")
        for _ in range(16):  # The kernel's socket buffers take the first megabytes.
            deployment.redis.publish(QUEUE_KEY, b"x" * 1_000_000)
        worker = deployment.start_worker(queue_type="channel", lease=2)
        deployment.wait_until(lambda: "slow subscriber" in worker.output)

        def count_buffer_checks():
            return deployment.redis.info("commandstats")["cmdstat_client|list"]["calls"]

        def have_store_tasks_ended():
            call_count = count_buffer_checks()
            return stays_true(lambda: count_buffer_checks() == call_count, 3)

        # A paused feed gets no new lease, so only a task that outlived its own keeps polling.
        assert deployment.run_cli("pause").returncode == 0
        deployment.wait_until(have_store_tasks_ended, timeout=20)
