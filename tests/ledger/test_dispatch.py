"""Priorities, slots, suspension and wake-ups, on a clock that the test moves."""

from collections import Counter
from contextlib import suppress

import pytest
import redis

from exporter.ledger.models import RequestDenial, StageResult
from exporter.pipeline.recovery import FeedMonitor
from exporter.pipeline.runtime import Runtime
from exporter.time_range import TimeRange
from tests.ledger.harness import DAY, HOUR, START, build_record, build_tenants, list_seconds
from tests.ledger.simulation import Simulation, build_steady_source, count_peak_requests


@pytest.fixture
def create_worker(create_harness):
    """Create a harness whose worker has slots and, by default, no rate limit."""

    def create_with_slots(slot_count=100, **options):
        harness = create_harness(**{"rate_limit": "off"} | options)
        harness.register_slots(slot_count)
        return harness

    return create_with_slots


def dispatch_leases(harness, **options):
    return [claim.lease for claim in harness.dispatch_slices(**options)]


def count_writes(harness, seconds):
    """Return Redis's changes while a dispatcher that finds no work polls for `seconds`."""
    write_count = 0
    for _ in range(seconds):
        harness.move_time(1)
        before = harness.redis.info("persistence")["rdb_changes_since_last_save"]
        assert harness.dispatch_slices(check_blocked=True) == []
        write_count += harness.redis.info("persistence")["rdb_changes_since_last_save"] - before
    return write_count


def test_live_time_goes_first_then_last_rereads_then_backfills(create_worker):
    harness = create_worker(slot_count=1, history_seconds=HOUR, rereads="5m,1h")
    harness.drain_slices()
    for _ in range(13):
        harness.advance_watermark(60)
        harness.finish_slice(harness.ledger.claim_slice(harness.config.id).lease)
    harness.advance_watermark(60)
    harness.admin.start_backfill(harness.feed_ids, START - 2 * HOUR)
    leases = []
    while claims := harness.dispatch_slices():
        leases.append(claims[0].lease)
        harness.finish_slice(leases[-1])
    assert [(lease.priority_class, lease.start) for lease in leases] == [
        ("live", START + 13 * 60 - 120),
        ("reread", START - HOUR),
        ("backlog", START - 2 * HOUR),
    ]


def test_live_time_of_every_feed_goes_before_any_backfill(create_worker):
    harness = create_worker(slot_count=60, history_seconds=DAY, **build_tenants(50))
    priority_classes = [lease.priority_class for lease in dispatch_leases(harness)]
    assert priority_classes == ["live"] * 50 + ["backlog"] * 10


def test_a_backfill_yields_to_live_time_between_its_pages(create_worker):
    harness = create_worker(slot_count=1, history_seconds=DAY, lease=600)
    harness.finish_slice(*dispatch_leases(harness))
    [backfill] = dispatch_leases(harness)
    assert harness.ledger.start_request(backfill, 0, can_suspend=True) == 0
    harness.stage_page(backfill, is_last=False)
    assert harness.ledger.start_request(backfill, 1, can_suspend=True) == 0
    harness.stage_page(backfill, page_number=2, is_last=False)
    harness.advance_watermark(60)
    assert harness.dispatch_slices() == []
    assert harness.ledger.start_request(backfill, 2, can_suspend=True) == RequestDenial.SUSPEND
    harness.ledger.suspend_fetch(backfill, 2, "position")
    [live] = dispatch_leases(harness)
    assert live.priority_class == "live"
    harness.finish_slice(live)
    assert harness.dispatch_slices() == [(backfill, "position")]


@pytest.mark.parametrize(("slot_count", "is_suspended"), [(2, True), (8, False)])
def test_a_full_pool_yields_to_an_overdue_map_streams(create_worker, slot_count, is_suspended):
    harness = create_worker(slot_count=slot_count, history_seconds=600, lease=600)
    _, backfill = dispatch_leases(harness)
    assert harness.ledger.start_request(backfill, 0, can_suspend=True) == 0
    assert harness.ledger.start_request(backfill, 0, can_suspend=True) == 0
    harness.move_time(harness.config.period + 1)
    result = harness.ledger.start_request(backfill, 0, can_suspend=True)
    assert result == (RequestDenial.SUSPEND if is_suspended else 0)


def test_claims_are_bounded_by_the_slots_of_the_running_workers(create_worker):
    harness = create_worker(slot_count=3, **build_tenants(10))
    leases = dispatch_leases(harness)
    assert (len(leases), harness.dispatch_slices()) == (3, [])
    harness.create_runtime("second").ledger.send_heartbeat([], 10, 2)
    harness.ledger.send_heartbeat([], 30, 3)
    leases += dispatch_leases(harness)
    assert len(leases) == 5
    harness.move_time(11)
    for lease in leases:
        harness.finish_slice(lease)
    assert len(harness.dispatch_slices()) == 3


def expire_lease(harness, lease):
    harness.move_time(60)


def split_slice(harness, lease):
    harness.ledger.split_slice(lease, [lease.time_range], 2, None)


def release_lease(harness, lease):
    harness.create_runtime("stopping").ledger.release_worker_leases([lease.token])


def repair_deleted_ranges(harness, lease):
    harness.redis.delete(harness.get_key("ranges"))
    harness.monitor.sync_feeds()


def delete_all_keys(harness, lease):
    harness.redis.delete(*harness.list_keys(""), harness.get_key())
    harness.monitor.sync_feeds()


SLOT_RELEASES = {
    "ack": lambda harness, lease: harness.finish_slice(lease),
    "last_page": lambda harness, lease: harness.stage_page(lease, [build_record(lease.start)]),
    "nack": lambda harness, lease: harness.nack_slice(lease),
    "expiry": expire_lease,
    "split": split_slice,
    "release": release_lease,
    "suspension": lambda harness, lease: harness.ledger.suspend_fetch(lease, 0, "{}"),
    "retention": lambda harness, lease: harness.ledger.set_retention_start(lease, lease.stop),
    "drop": lambda harness, lease: harness.admin.drop_range(lease.feed_id, lease.time_range),
    "replay": lambda harness, lease: harness.admin.start_replay(harness.feed_ids, lease.time_range),
    "repair": repair_deleted_ranges,
    "deleted_keys": delete_all_keys,
    "unused_feed": lambda harness, lease: harness.runtime.registry.delete_unused_feeds(
        harness.feed_ids
    ),
}


@pytest.mark.parametrize("end_fetch", SLOT_RELEASES.values(), ids=SLOT_RELEASES)
def test_every_end_of_a_fetch_frees_its_slot(create_worker, end_fetch):
    harness = create_worker(slot_count=1, sources="signins,alerts")
    harness.admin.set_paused(["a.example/alerts"], is_paused=True)
    [lease] = dispatch_leases(harness)
    harness.admin.set_paused(["a.example/alerts"], is_paused=False)
    assert harness.dispatch_slices() == []
    end_fetch(harness, lease)
    assert len(harness.dispatch_slices()) == 1


@pytest.mark.parametrize("sources", ["signins", "signins,alerts,risk_detections"])
def test_a_tenant_whose_requests_hang_leaves_slots_for_others(create_worker, sources):
    harness = create_worker(slot_count=9, history_seconds=DAY, sources=sources, **build_tenants(2))
    finished_leases, hanging_leases = [], []
    while leases := dispatch_leases(harness):
        for lease in leases:
            if lease.tenant_id == "t0.example":
                hanging_leases.append(lease)
            elif harness.finish_slice(lease):
                finished_leases.append(lease)
        harness.move_time(0.5)
    assert len(hanging_leases) == 5
    finished_seconds = sum(lease.time_range.seconds for lease in finished_leases)
    assert finished_seconds >= (DAY - 120) * len(sources.split(","))


def test_a_suspended_fetch_resumes_once_after_its_delay(create_worker):
    harness = create_worker()
    [lease] = dispatch_leases(harness)
    harness.stage_page(lease, is_last=False)
    harness.ledger.suspend_fetch(lease, 1, "position", delay_seconds=100)
    assert harness.ledger.dispatch_slices() == ([], 100)
    harness.move_time(100)  # Longer than `lease`.
    assert harness.dispatch_slices() == [(lease, "position")]
    assert harness.dispatch_slices() == []
    assert harness.stage_page(lease, page_number=2)[0] == StageResult.COMPLETE


def test_a_duplicate_message_neither_continues_nor_rewinds_a_suspended_fetch(create_worker):
    harness = create_worker()
    [lease] = dispatch_leases(harness)
    ledger = harness.ledger
    harness.stage_page(lease, is_last=False)
    ledger.suspend_fetch(lease, 1, "position")
    for page_count in (0, 1):
        assert ledger.start_request(lease, page_count, can_suspend=True) == RequestDenial.LOST
        assert not ledger.renew_lease(lease, page_count)
        assert harness.stage_page(lease, page_number=page_count + 1)[0] == StageResult.LOST
        ledger.suspend_fetch(lease, page_count, "stale")
    assert harness.dispatch_slices() == [(lease, "position")]
    assert ledger.start_request(lease, 0, can_suspend=True) == RequestDenial.LOST
    ledger.suspend_fetch(lease, 0, "stale")
    assert ledger.start_request(lease, 1, can_suspend=True) == 0


def test_a_fetch_that_waits_for_its_staged_pages_resumes_when_one_is_appended(create_worker):
    harness = create_worker()
    [lease] = dispatch_leases(harness)
    for number in (1, 2):
        records = [build_record(lease.start, number)]
        _, staged_page = harness.stage_page(lease, records, page_number=number, is_last=False)
    harness.ledger.suspend_fetch(lease, 2, "position")
    assert harness.dispatch_slices() == []
    harness.append_page(lease, staged_page)
    assert harness.dispatch_slices() == [(lease, "position")]


@pytest.mark.parametrize(("is_message_lost", "seconds"), [(True, 60), (False, 600)])
def test_a_suspended_fetch_that_does_not_resume_starts_again(
    create_worker, is_message_lost, seconds
):
    harness = create_worker()
    [lease] = dispatch_leases(harness)
    harness.ledger.suspend_fetch(lease, 0, "position", 0 if is_message_lost else HOUR)
    assert len(harness.dispatch_slices()) == is_message_lost
    harness.move_time(seconds)
    [(successor, progress)] = harness.dispatch_slices()
    assert (successor.time_range, progress) == (lease.time_range, None)
    assert successor.token != lease.token


def test_idle_feeds_write_nothing_between_runs(create_worker):
    harness = create_worker(rate_limit="documented", **build_tenants(3))
    assert len(Simulation(harness, lambda lease: []).run_for(1)) == 3
    assert count_writes(harness, 58) == 0


def test_blocked_feeds_write_nothing_between_runs_and_resume_when_there_is_room(create_worker):
    harness = create_worker(max_queue_length=1, **build_tenants(3))
    for lease in dispatch_leases(harness):
        harness.finish_slice(lease, [build_record(lease.start)])
    harness.advance_watermark(60)
    assert harness.dispatch_slices() == []
    assert count_writes(harness, 58) == 0
    harness.redis.delete(*(config.queue.key for config in harness.configs))
    assert len(harness.dispatch_slices(check_blocked=True)) == 3


def test_a_failed_slice_and_a_reread_are_dispatched_when_due_without_a_run(create_worker):
    harness = create_worker(rereads="5m,15m")
    harness.nack_slice(*dispatch_leases(harness))
    for _ in range(3):
        claims, wait_seconds = harness.ledger.dispatch_slices()
        assert claims == []
        harness.move_time(wait_seconds)
        [lease] = dispatch_leases(harness)
        assert lease.time_range == TimeRange(START - 180, START - 120)
        harness.finish_slice(lease)
    assert harness.ranges == []


@pytest.mark.parametrize("is_overwritten", [False, True])
@pytest.mark.parametrize(
    "pattern",
    ["due", "blocked", "runnable", "sleeping", "slots", "fetching*", "bucket:*"],
)
def test_damaged_scheduler_keys_are_restored(create_worker, pattern, is_overwritten):
    harness = create_worker(rate_limit="documented", sources="signins,provisioning")
    [lease] = dispatch_leases(harness)
    harness.ledger.start_request(lease, 0, can_suspend=True)
    key = harness.scripts.keys.get_global_key(pattern)
    for each in harness.redis.keys(key) or [key]:
        harness.redis.set(each, "garbage") if is_overwritten else harness.redis.delete(each)
    for _ in range(3):
        harness.advance_watermark(60)
        with suppress(redis.ResponseError):
            harness.dispatch_slices(check_blocked=True)
        harness.monitor.sync_feeds()
        with suppress(redis.ResponseError):
            harness.register_slots(100)
    Simulation(harness, lambda lease: []).run_for(100)
    assert harness.complete_until > START


def test_220_records_a_second_keep_live_time_current_and_the_last_reread_on_time(create_harness):
    """Pages and the rate are a fortieth of Graph's 1,000 records and 220 records a second."""
    harness = create_harness(page_size=25, rereads="5m,10m")
    simulation = Simulation(harness, build_steady_source(5.5), page_seconds=7)
    simulation.beat_seconds = 60.3
    simulation.run_for(1200)
    simulation.acks.clear()
    requests = simulation.run_for(900)
    assert count_peak_requests(requests, 10) <= 5
    first_reads = [(at, lease) for at, lease in simulation.acks if lease.priority_class != "reread"]
    assert max(at - 120 - lease.start for at, lease in first_reads) <= 120

    def compute_request_rate(leases):
        request_counts = Counter(request.lease for request in simulation.requests)
        return sum(map(request_counts.get, leases)) / sum(each.stop - each.start for each in leases)

    live_rate = compute_request_rate([lease for _, lease in first_reads])
    reread_rate = compute_request_rate([each for _, each in simulation.acks if each.is_last_read])
    assert live_rate + reread_rate <= 0.99 * len(requests) / 900
    # A slice of 45 pages, which yield to live time, is in flight for up to 10 minutes.
    assert harness.now - harness.snapshot.last_reread_due_at < 660


def test_under_load_intermediate_rereads_are_skipped_and_the_last_is_not(create_harness):
    harness = create_harness(page_size=2, rereads="3m,4m,5m,6m,7m,8m,9m,10m")
    simulation = Simulation(harness, build_steady_source(0.35))
    simulation.run_for(1500)
    final_seconds = range(START - 180, harness.ranges[0].start)
    assert len(final_seconds) >= 1500 - 900
    leases = [lease for _, lease in simulation.acks]
    read_counts = Counter(list_seconds(leases))
    assert max(read_counts[second] for second in final_seconds[300:]) <= 5
    assert set(list_seconds(each for each in leases if each.is_last_read)) >= set(final_seconds)


@pytest.mark.parametrize("slice_count", [5, 6, 9, 10])
def test_the_last_slice_of_a_backlog_does_not_run_alone(create_harness, slice_count):
    """A slice takes 26 requests with its verification, and the quota needs four readers."""
    harness = create_harness(page_size=10, rereads="off", timelag=3600)
    harness.drain_slices()
    backlog_start = harness.snapshot.state.start_time - 100 * slice_count
    harness.admin.start_backfill(harness.feed_ids, backlog_start)
    [lease] = harness.claim_slices()
    parts = lease.time_range.split_at(list(range(lease.start + 100, lease.stop, 100)))
    harness.ledger.split_slice(lease, parts, 4, None)
    simulation = Simulation(harness, build_steady_source(2.4), page_seconds=7)
    simulation.beat_seconds = DAY
    requests = simulation.run_for(1000)
    assert len(requests) == 26 * slice_count
    assert (len(requests) - 1) * 2 / (requests[-1].sent_at - requests[0].sent_at) > 0.93


def test_the_live_reads_of_one_tenant_are_spread_over_the_wait_queue(create_harness, shared_redis):
    """On Redis's own clock, because feeds wait in the order of their arrival."""
    sources = "signins,signins_noninteractive,directory_audits,provisioning"
    harness = create_harness(history_seconds=None, sources=sources, **build_tenants(100))
    shared_redis.flushall()
    runtime = Runtime(harness.runtime.settings)
    FeedMonitor(runtime).sync_feeds()
    runtime.registry.advance_watermarks()
    runtime.close_idle_connections()
    feed_ids = shared_redis.zrange(runtime.scripts.keys.get_global_key("due"), 0, -1)
    assert len(feed_ids) == 400
    assert len({feed_id.partition(b"/")[0] for feed_id in feed_ids[-60:]}) >= 50
