"""Slow or absent consumers block the feed, and its unread time stays pending."""

import os
import re

import pytest

from tests.deployment import QUEUE_KEY
from tests.support import get_warnings, stays_true

MAX_QUEUE_LENGTH, PAGE_SIZE = 100, 20
MAX_OBSERVED_LENGTH = MAX_QUEUE_LENGTH + 3 * PAGE_SIZE
"""One slice holds all records. It has at most two pages staged and one in flight."""


@pytest.fixture
def end(deployment):
    """The end of a backlog that is several times the limit."""
    deployment.settings |= {
        "max_queue_length": MAX_QUEUE_LENGTH,
        "page_size": PAGE_SIZE,
        "lease": 3,
    }
    return deployment.add_backlog(1, 500)[1]


def assert_feed_blocks(deployment, get_length):
    deployment.wait_until(
        lambda: (
            deployment.get_feed().health.state == "blocked"
            and not deployment.get_feed().snapshot.lease_count
        )
    )
    deployment.graph.clear_requests()
    assert stays_true(lambda: MAX_QUEUE_LENGTH <= get_length() <= MAX_OBSERVED_LENGTH, 1)
    assert not deployment.graph.get_requests()


def test_a_full_list_blocks_the_feed_until_it_is_consumed(deployment, end):
    worker = deployment.start_worker()
    deployment.start_beat()
    assert_feed_blocks(deployment, lambda: deployment.redis.llen(QUEUE_KEY))
    deployment.wait_until(lambda: "waits for its consumer" in worker.output)
    consumed = []

    def consume_records():
        assert deployment.redis.llen(QUEUE_KEY) <= MAX_OBSERVED_LENGTH
        consumed.extend(deployment.redis.lpop(QUEUE_KEY, 10) or [])
        return deployment.get_feed().complete_until >= end

    deployment.wait_until(consume_records)
    deployment.assert_delivered_once(consumed + deployment.read_records())


def test_a_stream_counts_and_trims_only_by_what_every_group_has_acknowledged(deployment, end):
    def read_group(group, *, ack, after=">"):
        for _, entries in deployment.redis.xreadgroup(group, "reader", {QUEUE_KEY: after}):
            if ack and entries:
                deployment.redis.xack(QUEUE_KEY, group, *(entry for entry, _ in entries))
            return [fields[b"body"] for _, fields in entries]
        return []

    deployment.start_worker(queue_type="stream")
    deployment.start_beat()
    # Without a group, the stream's whole length counts.
    assert_feed_blocks(deployment, lambda: deployment.redis.xlen(QUEUE_KEY))
    length = deployment.redis.xlen(QUEUE_KEY)
    for group in ("fast", "slow"):
        deployment.redis.xgroup_create(QUEUE_KEY, group, id="0")
    fast = read_group("fast", ack=True)
    assert stays_true(lambda: deployment.redis.xlen(QUEUE_KEY) == length, 1)
    read_group("slow", ack=False)
    assert stays_true(lambda: deployment.redis.xlen(QUEUE_KEY) == length, 1)
    slow = read_group("slow", ack=True, after="0")

    def consume_records():
        is_complete = deployment.get_feed().complete_until >= end
        fast.extend(read_group("fast", ack=True))
        slow.extend(read_group("slow", ack=True))
        return is_complete

    deployment.wait_until(consume_records)
    deployment.assert_delivered_once(fast)
    deployment.assert_delivered_once(slow)
    deployment.wait_until(lambda: not deployment.redis.xlen(QUEUE_KEY))


def receive_records(deployment, subscription):
    """Receive as many messages as the emulator has records."""
    received, expected_count = [], deployment.graph.count_records()
    while len(received) < expected_count:
        message = subscription.get_message(timeout=60)
        assert message, f"received only {len(received)} of {expected_count}"
        if message["type"].endswith("message"):
            received.append(message["data"])
    return received


def test_a_channel_waits_for_a_subscriber_even_one_by_pattern(deployment, end):
    worker = deployment.start_worker(queue_type="channel")
    deployment.start_beat()
    deployment.wait_until(lambda: "has no subscriber" in worker.output)
    # Two leases expire meanwhile.
    assert stays_true(lambda: deployment.get_feed().complete_until < end, 7)
    assert len(get_warnings(worker)) == 1
    with deployment.redis.pubsub() as subscription:
        subscription.psubscribe("ms_graph_*")
        deployment.assert_delivered_once(receive_records(deployment, subscription))
        deployment.wait_until_complete(end)
    assert deployment.get_feed().get_counter("delivered") == deployment.graph.count_records()


def test_a_channel_waits_for_a_slow_subscriber_before_redis_disconnects_it(deployment):
    deployment.redis.config_set("client-output-buffer-limit", "pubsub 6mb 0 0")
    deployment.add_backlog(1, 1500, record_size=20_000)
    with deployment.redis.pubsub() as subscription:
        subscription.subscribe(QUEUE_KEY)
        deployment.start_worker(queue_type="channel", page_size=200, lease=30)
        deployment.wait_until(lambda: deployment.get_feed().snapshot.queue.blocked_reason)
        assert "slow subscriber" in deployment.get_feed().snapshot.queue.blocked_reason
        deployment.assert_delivered_once(receive_records(deployment, subscription))


def test_records_stay_pending_while_the_log_is_unwritable(deployment):
    start, end = deployment.add_backlog(1, 50)
    os.mkfifo(pipe := deployment.directory / "log")
    deployment.graph.inject_fault(500)
    collector = deployment.start_process("collector", ["cat", str(pipe)])
    deployment.start_worker("--logfile", str(pipe), queue_backend="log")
    deployment.wait_until(lambda: "returned 500" in collector.output)
    collector.kill_process()
    deployment.graph.clear_faults()
    deployment.wait_until(
        lambda: "the log cannot be written" in (deployment.get_feed().last_error or "")
    )
    feed = deployment.get_feed()
    assert (feed.get_counter("delivered"), feed.complete_until) == (0, start)

    collector = deployment.start_process("collector", ["cat", str(pipe)])
    deployment.wait_until_complete(end)

    def get_logged_records():
        return {line.encode() for line in re.findall(r"\] (\{.*\})\n", collector.output)}

    deployment.wait_until(lambda: deployment.graph.audit_records(list(get_logged_records())).ok)
