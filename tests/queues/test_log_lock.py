from types import SimpleNamespace

from exporter.queues.log_lock import lock_feed_log
from tests.support import KEY_SPACE

LEASE = SimpleNamespace(feed_id="tenant/source", lease_seconds=60)
LOCK_KEY = KEY_SPACE.get_feed_key(LEASE.feed_id, "log_lock")


def test_the_lock_of_another_process_is_kept_and_its_ttl_is_capped(page_store, shared_redis):
    shared_redis.set(LOCK_KEY, "another process", ex=48 * 3600)
    with lock_feed_log(page_store.scripts, LEASE) as is_acquired:
        assert not is_acquired
    assert 0 < shared_redis.ttl(LOCK_KEY) <= LEASE.lease_seconds


def test_a_process_reacquires_a_lock_that_it_failed_to_release(page_store, shared_redis):
    with lock_feed_log(page_store.scripts, LEASE):
        owner_id = shared_redis.get(LOCK_KEY)
    shared_redis.set(LOCK_KEY, owner_id)
    with lock_feed_log(page_store.scripts, LEASE) as is_acquired:
        assert is_acquired
    assert not shared_redis.exists(LOCK_KEY)
