"""Changes of a feed's config, and the progress of its consumer."""

import msgspec

from exporter.pipeline.recovery import FeedMonitor
from exporter.sources.base import Identity
from tests.ledger.harness import DAY, HOUR, START, build_record


def build_sources(id_field):
    return [{"name": "custom", "base": "signins", "id_field": id_field}]


def get_id_field(lease):
    return msgspec.json.decode(lease.identity, type=Identity).id_field


def test_each_second_keeps_the_identity_of_its_first_read(create_harness):
    harness = create_harness(sources=build_sources("first"))
    for id_field in ("second", "third"):
        harness.drain_slices(lambda lease: [build_record(lease.start)])
        harness.restart_worker(sources=build_sources("unused"))
        harness.restart_worker(sources=build_sources(id_field))
        harness.advance_watermark(60)
    harness.drain_slices()
    harness.move_time(3 * DAY)
    assert [(lease.time_range, get_id_field(lease)) for lease in harness.drain_slices()] == [
        ((START - 180, START - 120), "first"),
        ((START - 120, START - 60), "second"),
        ((START - 60, START), "third"),
    ]


def test_identity_of_a_feed_without_digests_changes_for_all_time(create_harness):
    harness = create_harness(sources=build_sources("first"))
    harness.restart_worker(sources=build_sources("second"))
    assert set(map(get_id_field, harness.claim_slices())) == {"second"}


def test_destination_changes_only_after_its_last_worker_stops(create_harness):
    harness = create_harness(queue_key="old")
    harness.ledger.send_heartbeat([], 10)
    lease = harness.claim_slices()[0]
    successor = harness.create_runtime("successor", queue_key="new")
    successor.ledger.send_heartbeat([], 10)
    monitor = FeedMonitor(successor)
    for _ in range(2):
        monitor.sync_feeds()
        harness.monitor.sync_feeds()
        state = harness.snapshot.state
        assert (state.config.queue.key, state.conflict.queue.key) == ("old", "new")

    harness.ledger.send_heartbeat([], 0)
    monitor.sync_feeds()
    assert harness.snapshot.state.conflict is None
    assert not harness.finish_slice(lease)
    assert {each.queue.key for each in harness.claim_slices(successor.ledger)} == {"new"}


def test_conflict_ends_when_the_other_worker_stops(create_harness):
    harness = create_harness()
    harness.ledger.send_heartbeat([], 30)
    other = harness.create_runtime("other", queue_key="other")
    other.ledger.send_heartbeat([], 10)
    FeedMonitor(other).sync_feeds()
    harness.move_time(11)
    assert harness.snapshot.state.conflict is None


def test_other_settings_with_the_same_destination_apply_at_once(create_harness):
    harness = create_harness()
    harness.ledger.send_heartbeat([], 10)
    FeedMonitor(harness.create_runtime("successor", lease=90)).sync_feeds()
    state = harness.snapshot.state
    assert (state.config.lease_seconds, state.conflict) == (90, None)


def test_consumer_lag_counts_from_the_last_consumed_record(create_harness):
    harness = create_harness()
    harness.advance_watermark(1000)
    assert harness.snapshot.queue.consumer_lag_seconds == 0
    for expected_lag in (0, 60, 120):  # An append is no progress.
        harness.drain_slices(lambda lease: [build_record(lease.start)])
        assert harness.snapshot.queue.consumer_lag_seconds == expected_lag
        harness.advance_watermark(60)

    harness.redis.lpop(harness.config.queue.key)
    harness.drain_slices(lambda lease: [build_record(lease.start)])
    harness.advance_watermark(60)
    assert harness.snapshot.queue.consumer_lag_seconds == 60
    harness.monitor.sync_feeds()
    assert harness.monitor.summaries[harness.config.id].consumed_count == 1


def test_tenant_entry_overrides_start_from(create_harness):
    entries = [
        {"name": "new", "tenant": "new.example", "start_from": "1h"},
        {"name": "old", "tenant": "old.example"},
    ]
    harness = create_harness(history_seconds=DAY, tenant="", tenants=entries)
    start_times = {key: each.start_time for key, each in harness.monitor.summaries.items()}
    assert start_times == {"new.example/signins": START - HOUR, "old.example/signins": START - DAY}
