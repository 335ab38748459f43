"""A feed whose keys were deleted or overwritten is rebuilt without a loss."""

from contextlib import suppress
from itertools import combinations

import pytest
import redis

from exporter.time_range import TimeRange
from tests.ledger.harness import DAY, HOUR, START, build_record

KEY_NAMES = [
    *("state", "ranges", "counters", "gaps", "out_of_range", "leases"),
    *("index:all", "index:live", "index:backfill", "index:reread", "index:failed"),
    *("due:live", "due:reread", "due:backlog"),
]
RECORD_SECONDS = range(START - 600, START - 120, 20)
DROPPED = TimeRange(START - 599, START - 595)


def read_records(lease):
    return [build_record(second) for second in RECORD_SECONDS if lease.start <= second < lease.stop]


def create_busy_feed(create_harness):
    """Return a feed that has each of `KEY_NAMES`, and a lease that can be acked."""
    harness = create_harness(history_seconds=None, streams=4, stream_frame=15, start_from="180s")
    first, failed, leased, last = harness.claim_parts(4)
    harness.finish_slice(first, [*read_records(first), build_record(0, is_out_of_range=True)])
    harness.finish_slice(last, read_records(last))
    harness.nack_slice(failed)
    harness.append_page(leased, harness.stage_page(leased, read_records(leased))[1])
    harness.admin.start_backfill(harness.feed_ids, START - 600)
    harness.admin.drop_range(harness.config.id, DROPPED)
    assert harness.redis.exists(*(get_key(harness, name) for name in KEY_NAMES)) == len(KEY_NAMES)
    return harness, leased


def get_key(harness, name):
    return harness.get_key() if name == "state" else harness.get_key(name)


def delete_key(client, key):
    client.delete(key)


def overwrite_with_string(client, key):
    client.set(key, "garbage")


def overwrite_with_list(client, key):
    client.pipeline().delete(key).rpush(key, "garbage").execute()


def overwrite_values(client, key):
    match client.type(key):
        case b"hash":
            client.hset(key, mapping=dict.fromkeys(client.hkeys(key), "garbage"))
        case b"zset":
            client.zadd(key, {"garbage": client.zpopmin(key)[0][1]})
        case _:
            client.set(key, '{"format": 2}')


def run_ignoring_damage(function, *arguments, **options):
    with suppress(redis.ResponseError):
        function(*arguments, **options)


def recover_feed(harness):
    """Run a worker that has just started until every record is final."""
    harness.restart_worker()
    harness.move_time(3 * DAY)
    for _ in range(4):  # A malformed value inside a key is detected by the claim that reads it.
        harness.monitor.sync_feeds()
        harness.drain_slices(read_records)


def assert_recovered(harness, *, may_repeat=False):
    expected = [build_record(second)[0] for second in (0, *RECORD_SECONDS)]
    delivered = set(harness.delivered) if may_repeat else harness.delivered
    assert sorted(delivered) == sorted(expected)
    assert not harness.snapshot.is_damaged
    assert harness.ranges == []


@pytest.mark.parametrize(
    "damage_key", [delete_key, overwrite_with_string, overwrite_with_list, overwrite_values]
)
@pytest.mark.parametrize("name", KEY_NAMES)
def test_one_damaged_key_loses_and_repeats_nothing(create_harness, name, damage_key):
    harness, lease = create_busy_feed(create_harness)
    damage_key(harness.redis, get_key(harness, name))
    run_ignoring_damage(harness.ledger.ack_slice, lease)
    harness.claim_slices()
    recover_feed(harness)
    assert_recovered(harness)
    assert [gap[:2] for gap in harness.gaps] == [DROPPED]


@pytest.mark.parametrize("damage_key", [delete_key, overwrite_with_list])
def test_two_damaged_keys_lose_nothing(create_harness, subtests, damage_key):
    for names in combinations(KEY_NAMES, 2):
        with subtests.test(names=names):
            harness, lease = create_busy_feed(create_harness)
            for name in names:
                damage_key(harness.redis, get_key(harness, name))
            run_ignoring_damage(harness.ledger.ack_slice, lease)
            for is_paused in (True, False):  # This saves the state of the damaged feed.
                run_ignoring_damage(harness.admin.set_paused, harness.feed_ids, is_paused=is_paused)
            recover_feed(harness)
            assert_recovered(harness)
            assert [gap[:2] for gap in harness.gaps] == [DROPPED]


def test_script_that_fails_halfway_loses_nothing(create_harness):
    harness = create_harness()
    older, newer = harness.claim_parts(2)
    harness.finish_slice(newer)
    harness.redis.hset(harness.get_key("ranges"), newer.start, "garbage")
    with pytest.raises(redis.ResponseError):
        harness.finish_slice(older)
    harness.monitor.sync_feeds()
    assert [each.time_range for each in harness.ranges] == [(older.start, newer.stop)]


@pytest.mark.parametrize("name", [f"digests:{START // HOUR - 1}", "blocked"])
def test_optional_key_of_another_type_does_not_stall_the_feed(create_harness, name):
    harness, _ = create_busy_feed(create_harness)
    overwrite_with_list(harness.redis, harness.get_key(name))
    recover_feed(harness)
    assert_recovered(harness, may_repeat=name != "blocked")


def test_consumer_progress_key_of_another_type_is_replaced(create_harness):
    harness, _ = create_busy_feed(create_harness)
    key = harness.scripts.keys.get_global_key("queue", harness.config.queue.key)
    overwrite_with_string(harness.redis, key)
    recover_feed(harness)
    assert_recovered(harness)


def test_damaged_feed_does_not_stall_another(create_harness):
    harness = create_harness(sources="signins,alerts")
    overwrite_with_string(harness.redis, harness.get_key("ranges"))
    harness.advance_watermark(60)
    harness.register_slots(10)
    leases = [claim.lease for claim in harness.dispatch_slices()]
    assert {lease.source_name for lease in leases} == {"alerts"}
    assert max(lease.stop for lease in leases) == START - 60


def test_running_worker_restores_a_lost_paused_feed(create_harness):
    harness = create_harness(history_seconds=20 * DAY)
    harness.admin.set_paused(harness.feed_ids, is_paused=True)
    harness.monitor.sync_feeds()
    harness.redis.flushall()
    harness.move_time(0)
    harness.monitor.sync_feeds()
    assert harness.snapshot.state.is_paused
    assert harness.complete_until == START - 20 * DAY


def test_backfill_over_a_forgotten_early_replay_enqueues_each_second_once(create_harness):
    harness = create_harness()
    harness.admin.start_replay(harness.feed_ids, TimeRange(START - 900, START - 800))
    harness.redis.delete(harness.get_key())
    harness.restart_worker()
    assert harness.admin.start_backfill(harness.feed_ids, START - 1000) == [720]
    assert sum(each.time_range.seconds for each in harness.ranges) == 880


def test_unconfigured_feed_whose_keys_were_deleted_is_unregistered(create_harness):
    harness = create_harness()
    keys = [harness.get_key(), *harness.list_keys("")]
    harness.restart_worker(sources="alerts")
    harness.redis.delete(*keys)
    harness.monitor.sync_feeds()
    assert harness.scripts.list_feed_ids() == ["a.example/alerts"]
    due_key = harness.scripts.keys.get_global_key("due")
    assert harness.redis.zrange(due_key, 0, -1) == [b"a.example/alerts"]
