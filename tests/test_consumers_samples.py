"""The sample consumers of a stream group and of a list."""

import subprocess
import sys

import pytest

from tests.deployment import QUEUE_KEY
from tests.support import REPOSITORY_ROOT

SAMPLE_PATH = REPOSITORY_ROOT / "config/consumers/stream_group.py"
LIST_SAMPLE_PATH = REPOSITORY_ROOT / "config/consumers/reliable_list.py"


@pytest.fixture
def start_member(deployment):
    def start_process(name):
        command = [sys.executable, str(SAMPLE_PATH), QUEUE_KEY, "siem", name]
        return deployment.start_process(name, command, {"REDIS_URL": deployment.redis_server.url})

    return start_process


def read_output_lines(*members):
    return [line for member in members for line in member.log_path.read_bytes().splitlines()]


def is_drained(deployment):
    [group] = deployment.redis.xinfo_groups(QUEUE_KEY)
    newest_id = deployment.redis.xinfo_stream(QUEUE_KEY)["last-generated-id"]
    return group["last-delivered-id"] == newest_id and not group["pending"]


def test_two_members_get_each_record_once_from_a_backlog_longer_than_the_stream(
    deployment, start_member
):
    _, end = deployment.add_backlog(100, 50)
    members = start_member("first"), start_member("second")
    deployment.start_worker(queue_type="stream", max_queue_length=500, page_size=200)
    deployment.wait_until_complete(end)
    deployment.wait_until(lambda: is_drained(deployment))
    deployment.assert_delivered_once(read_output_lines(*members))
    assert all(member.is_alive for member in members)


def test_a_member_finishes_its_pending_entries_and_those_of_an_idle_member(
    deployment, start_member
):
    deployment.redis.xgroup_create(QUEUE_KEY, "siem", mkstream=True)
    for owner in "idle", "restarted", "busy":
        entry_id = deployment.redis.xadd(QUEUE_KEY, {"body": owner})
        deployment.redis.xreadgroup("siem", owner, {QUEUE_KEY: ">"})
        if owner == "idle":
            deployment.redis.xclaim(QUEUE_KEY, "siem", owner, 0, [entry_id], idle=3_600_000)
    deployment.redis.xadd(QUEUE_KEY, {"body": "new"})

    restarted = start_member("restarted")
    deployment.wait_until(lambda: b"new" in read_output_lines(restarted))
    assert read_output_lines(restarted) == [b"idle", b"restarted", b"new"]


def test_a_member_starts_while_redis_is_at_maxmemory(deployment, start_member):
    deployment.redis.xgroup_create(QUEUE_KEY, "siem", mkstream=True)
    deployment.redis.xadd(QUEUE_KEY, {"body": "record"})
    deployment.redis.config_set("maxmemory", 1)
    member = start_member("first")
    deployment.wait_until(lambda: is_drained(deployment) or not member.is_alive)
    assert read_output_lines(member) == [b"record"]


def test_a_list_consumer_that_is_killed_mid_batch_loses_nothing_even_at_maxmemory(deployment):
    records = [b"%01000d" % number for number in range(1200)]
    deployment.redis.rpush(QUEUE_KEY, *records)
    deployment.redis.config_set("maxmemory", 1)
    command = [sys.executable, str(LIST_SAMPLE_PATH), QUEUE_KEY, "first"]
    environment = {"REDIS_URL": deployment.redis_server.url}
    # Nothing reads the pipe, so the consumer blocks in its first batch.
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as blocked:
        try:
            deployment.wait_until(lambda: deployment.redis.llen(QUEUE_KEY) < len(records))
        finally:
            blocked.kill()

    restarted = deployment.start_process("restarted", command, environment)
    deployment.wait_until(lambda: not deployment.redis.dbsize())
    assert read_output_lines(restarted) == records
