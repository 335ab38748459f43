import pytest

from exporter.ledger.models import AppendResult
from exporter.queues.base import QueueNotReadableError
from exporter.queues.subscribers import MAX_OUTPUT_BUFFER_BYTES
from tests.queues.support import QUEUE_KEY, build_queue, stage_records
from tests.support import KEY_SPACE


@pytest.fixture
def channel(page_store):
    return build_queue("channel", page_store)


def test_a_page_stays_staged_until_the_channel_has_a_subscriber(channel, page_store, shared_redis):
    staged_page = stage_records(page_store, [b"1", b"2", b"3"], batch_size=2)
    assert channel.append_page(None, staged_page) == AppendResult.BLOCKED
    reason = shared_redis.get(KEY_SPACE.get_feed_key(staged_page.feed_id, "blocked"))
    assert reason == b"the channel records has no subscriber"

    with shared_redis.pubsub() as subscription:
        subscription.subscribe(QUEUE_KEY)
        subscription.get_message(timeout=5)
        assert channel.append_page(None, staged_page) == AppendResult.APPENDED
        assert [subscription.get_message(timeout=5)["data"] for _ in range(3)] == [b"1", b"2", b"3"]


def test_a_slow_subscriber_blocks_only_a_page_that_still_exists(channel, page_store, shared_redis):
    staged_page = stage_records(page_store, [b"1"])
    with shared_redis.pubsub() as subscription:
        subscription.subscribe(QUEUE_KEY)
        subscription.get_message(timeout=5)
        for _ in range(8):  # The kernel's socket buffers take the first megabytes.
            shared_redis.publish(QUEUE_KEY, b"x" * MAX_OUTPUT_BUFFER_BYTES)
        assert channel.append_page(None, staged_page) == AppendResult.BLOCKED
        shared_redis.delete(
            KEY_SPACE.get_feed_key(staged_page.feed_id, "page", staged_page.page_id)
        )
        assert channel.append_page(None, staged_page) == AppendResult.LOST


def test_read_newest_explains_why_a_channel_cannot_be_read(channel):
    with pytest.raises(QueueNotReadableError, match="is a channel, which keeps nothing"):
        channel.read_newest(1)
