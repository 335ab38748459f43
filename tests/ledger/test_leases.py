"""Claims, pages, acks and failures, on a clock that the test moves."""

from functools import partial

import pytest
import redis

from exporter.ledger.models import AppendResult, RequestDenial, StageResult
from exporter.ledger.page_store import PagePosition
from exporter.sources.base import Page
from exporter.time_range import format_timestamp
from tests.ledger.harness import DAY, START, build_record


def test_a_new_feed_enqueues_one_period_as_one_slice(create_harness):
    [lease] = create_harness().claim_slices()
    assert lease.time_range == (START - 180, START - 120)


@pytest.mark.parametrize(
    ("slice_seconds", "expected_seconds"), [(24, [24, 37]), (36, [36, 25]), (10, [10] * 5 + [11])]
)
def test_live_time_is_cut_at_the_claim_and_the_last_slice_takes_a_short_remainder(
    create_harness, slice_seconds, expected_seconds
):
    harness = create_harness()
    [lease] = harness.claim_slices()
    harness.runtime.page_store.stage_page(lease, Page([]), PagePosition(1, slice_seconds), 1)
    harness.ledger.ack_slice(lease)
    harness.advance_watermark(61)
    assert [lease.time_range.seconds for lease in harness.claim_slices()] == expected_seconds


def test_a_page_from_a_lost_lease_is_not_appended(create_harness):
    harness = create_harness(streams=1)
    [lease] = harness.claim_slices()
    _, staged_page = harness.stage_page(lease, [build_record(lease.start)])
    harness.move_time(60)
    [successor] = harness.claim_slices()
    assert harness.append_page(lease, staged_page) == AppendResult.LOST
    assert not harness.ledger.ack_slice(lease)
    assert successor.time_range == lease.time_range
    assert harness.delivered == harness.list_keys("page") == []


def test_a_slice_is_acked_only_when_its_fetch_has_ended_and_each_page_is_stored(create_harness):
    harness = create_harness(streams=1)
    [lease] = harness.claim_slices()
    _, first = harness.stage_page(lease, [build_record(lease.start)], is_last=False)
    assert not harness.ledger.ack_slice(lease)
    _, second = harness.stage_page(lease, [build_record(lease.start, "b")], page_number=2)
    assert harness.append_page(lease, second) == AppendResult.APPENDED
    assert not harness.ledger.ack_slice(lease)
    assert harness.append_page(lease, first) == AppendResult.COMPLETE
    assert harness.ledger.ack_slice(lease)


@pytest.mark.parametrize("number", [1, 3])
def test_a_page_out_of_sequence_is_refused(create_harness, number):
    """A duplicate task delivery repeats a number. After a failover, one may be missing."""
    harness = create_harness(streams=1)
    [lease] = harness.claim_slices()
    harness.stage_page(lease, is_last=False)
    assert harness.stage_page(lease, [build_record(lease.start)], page_number=number) == (
        StageResult.LOST,
        None,
    )
    assert harness.list_keys("page") == []


def test_a_huge_page_is_written_in_parts_and_appended_completely_after_a_script_flush(
    create_harness,
):
    harness = create_harness(streams=1)
    [lease] = harness.claim_slices()
    records = [(b"%d" % n * 1_000_000, *build_record(lease.start, n)[1:]) for n in range(10)]
    harness.redis.script_flush()
    assert harness.finish_slice(lease, records)
    assert harness.delivered == [each[0] for each in records]


def test_a_record_is_appended_once_whether_in_range_or_out_of_range(create_harness):
    harness = create_harness()
    older, newer = harness.claim_parts(2)
    older_record, newer_record = build_record(older.start), build_record(newer.start)
    harness.finish_slice(
        older, [older_record, older_record, build_record(newer.start, is_out_of_range=True)]
    )
    harness.finish_slice(newer, [newer_record, build_record(older.start, is_out_of_range=True)])
    assert harness.delivered == [older_record[0], newer_record[0]]


def test_digests_outlast_an_outage_and_are_deleted_by_the_last_read(create_harness):
    harness = create_harness(streams=1)
    [lease] = harness.claim_slices()
    harness.finish_slice(lease, [build_record(lease.start)])
    harness.move_time(20 * DAY)
    [reread] = harness.claim_slices()
    harness.finish_slice(reread, [build_record(lease.start), build_record(lease.start, "late")])
    assert len(harness.delivered) == 2
    assert harness.ranges == harness.list_keys("digests") == []


def test_old_time_is_read_once_oldest_first_and_an_empty_month_takes_few_requests(create_harness):
    harness = create_harness(history_seconds=29 * DAY)
    read = [lease for lease in harness.drain_slices() if lease.priority_class == "backlog"]
    assert [lease.start for lease in read[1:]] == [lease.stop for lease in read[:-1]]
    assert len(read) <= 20
    assert harness.ranges[0].start == START - 2 * DAY


def test_a_halted_feed_does_not_grow(create_harness):
    harness = create_harness()
    for _ in range(100):
        harness.advance_watermark(60)
    assert [each.priority_class for each in harness.ranges] == ["backlog", "live"]


def test_live_time_is_claimed_however_many_backlog_slices_are_in_flight(create_harness):
    harness = create_harness(history_seconds=20 * DAY, lease=600)
    assert [lease.priority_class for lease in harness.claim_slices()] == ["live"] + ["backlog"] * 8
    harness.advance_watermark(60)
    assert [lease.priority_class for lease in harness.claim_slices()] == ["live"]


def test_when_all_slices_fail_the_feed_backs_off_and_nothing_is_bisected(create_harness):
    harness = create_harness(history_seconds=DAY)
    for pause in (1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300):
        leases = harness.claim_slices()
        assert len(leases) >= 9 if pause <= 2 else len(leases) == 1
        harness.move_time(0.25)
        for lease in leases:
            harness.nack_slice(lease, "refused", "feed")
        harness.advance_watermark(pause - 0.25)
        assert harness.claim_slices() == []
        harness.move_time(0.25)
    assert len(harness.ranges) <= 4


def test_one_bad_second_is_isolated_and_stays_pending(create_harness):
    harness = create_harness(history_seconds=DAY, rereads="off")
    bad = START - 50_000
    for second in range(1, 120):
        for lease in harness.claim_slices():
            if lease.start <= bad < lease.stop:
                harness.nack_slice(lease, "bad", "slice")
            else:
                harness.finish_slice(lease)
        (harness.move_time if second % 60 else harness.advance_watermark)(1)
    [remaining] = harness.ranges
    assert (remaining.time_range, remaining.error, harness.snapshot.gaps) == (
        (bad, bad + 1),
        "bad",
        [],
    )
    harness.advance_watermark(60)
    assert harness.claim_slices()[0].priority_class == "live"


def test_time_that_graph_no_longer_retains_becomes_one_gap(create_harness):
    harness = create_harness(history_seconds=45 * DAY)
    harness.admin.set_paused(harness.feed_ids, is_paused=True)
    for _ in range(3):
        harness.advance_watermark(60)
        assert harness.claim_slices() == []
    [gap] = harness.snapshot.gaps
    assert (gap.start, gap.stop, gap.reason) == (
        START - 45 * DAY,
        harness.now - 30 * DAY,
        "expired",
    )
    assert harness.complete_until == gap.stop


def test_an_empty_response_that_a_lower_license_would_explain_is_a_gap(create_harness):
    harness = create_harness(history_seconds=40 * DAY, sources="risk_detections")
    assert harness.drain_slices()[1].start == START - 40 * DAY
    assert [(gap.start, gap.stop) for gap in harness.snapshot.gaps] == [
        (START - 40 * DAY, START - 30 * DAY)
    ]


def test_records_after_the_minimum_retention_do_not_hide_the_gap_before_it(create_harness):
    harness = create_harness(history_seconds=40 * DAY, sources="risk_detections")
    while leases := harness.claim_slices():
        for lease in leases:
            harness.finish_slice(
                lease, [build_record(lease.stop - 1)] if lease.stop > START - 30 * DAY else []
            )
    assert [(gap.start, gap.stop) for gap in harness.snapshot.gaps] == [
        (START - 40 * DAY, START - 30 * DAY)
    ]


def test_leases_are_released_at_maxmemory(create_harness):
    harness = create_harness()
    leases = harness.claim_parts(2)
    harness.redis.config_set("maxmemory", 1)
    try:
        assert harness.ledger.release_worker_leases([]) == len(leases) == 2
    finally:
        harness.redis.config_set("maxmemory", 0)
    assert (
        len(harness.claim_slices()),
        len(harness.claim_slices(harness.create_runtime("another").ledger)),
    ) == (0, 2)


def test_an_earlier_start_extends_a_feed_and_a_later_one_changes_nothing(create_harness):
    harness = create_harness(history_seconds=1000, rereads="off")
    harness.drain_slices()
    harness.restart_worker(start_from=format_timestamp(START - 500))
    assert harness.ranges == []
    harness.restart_worker(start_from=format_timestamp(START - 3000))
    assert [each.time_range for each in harness.ranges] == [(START - 3000, START - 1000)]


def test_a_start_in_the_future_enqueues_nothing_until_then_and_can_be_moved_back(create_harness):
    harness = create_harness(history_seconds=-1000)
    harness.advance_watermark(60)
    assert harness.ranges == []
    harness.admin.start_backfill(harness.feed_ids, START - 500)
    assert [each.time_range for each in harness.ranges] == [(START - 500, START - 60)]


def test_a_newer_format_is_refused(create_harness):
    harness = create_harness()
    harness.redis.hset(harness.scripts.keys.get_global_key("meta"), "format", 3)
    with pytest.raises(redis.ResponseError, match="newer graph-exporter"):
        harness.claim_slices()


def test_a_request_waits_for_the_store_tasks_and_for_the_consumer(create_harness):
    harness = create_harness(max_queue_length=2)
    [lease] = harness.claim_slices()
    start_request = partial(harness.ledger.start_request, lease, can_suspend=True)
    harness.move_time(50)
    assert start_request(0) == 0
    harness.move_time(50)
    staged_pages = [
        harness.stage_page(lease, [build_record(lease.start, n)], page_number=n, is_last=False)[1]
        for n in (1, 2)
    ]
    assert start_request(2) == RequestDenial.STORE
    for staged_page in staged_pages:
        harness.append_page(lease, staged_page)
    assert start_request(2) == RequestDenial.SUSPEND
    harness.move_time(60)
    assert start_request(2) == RequestDenial.LOST


def test_slice_whose_lease_keeps_expiring_fails_and_is_bisected(create_harness):
    harness = create_harness(history_seconds=1000, rereads="off", lease=10)
    failing_second = START - 500
    for _ in range(40):
        harness.ledger.send_heartbeat(["graph.fetch", "graph.store"], 10)
        for lease in harness.claim_slices():
            if not lease.start <= failing_second < lease.stop:
                harness.finish_slice(lease)
        harness.advance_watermark(11)
    assert harness.ranges[0].time_range == (failing_second, failing_second + 1)
    assert "keeps expiring" in harness.snapshot.state.error


def test_lease_that_expires_without_a_store_worker_is_no_failure(create_harness):
    harness = create_harness(streams=1)
    for _ in range(10):
        harness.ledger.send_heartbeat(["graph.fetch"], 10)
        assert len(harness.claim_slices()) == 1
        harness.move_time(60)
    assert harness.snapshot.state.error is None


def test_last_rereads_run_at_maxmemory_and_delete_digests(create_harness):
    harness = create_harness(rereads="5m,15m")
    harness.drain_slices(lambda lease: [build_record(lease.start)])
    harness.advance_watermark(1200)
    harness.redis.config_set("maxmemory", 1)
    try:
        with pytest.raises(redis.OutOfMemoryError):
            harness.claim_slices()
        harness.runtime = harness.create_runtime(allow_oom=True)
        harness.ledger = harness.runtime.ledger
        [lease] = harness.drain_slices(lambda lease: [build_record(lease.start, "late")])
    finally:
        harness.redis.config_set("maxmemory", 0)
    assert (lease.time_range, lease.is_last_read) == ((START - 180, START - 120), True)
    assert (len(harness.delivered), harness.list_keys("digests")) == (2, [])


@pytest.mark.parametrize("should_renew", [False, True])
def test_reading_new_records_renews_the_lease_on_request(create_harness, should_renew):
    harness = create_harness(streams=1)
    [lease] = harness.claim_slices()
    _, staged_page = harness.stage_page(lease, [build_record(lease.start)])
    harness.move_time(59)
    harness.runtime.page_store.read_new_records(lease, staged_page, 1, should_renew=should_renew)
    harness.move_time(59)
    expected = AppendResult.COMPLETE if should_renew else AppendResult.LOST
    assert harness.append_page(lease, staged_page) == expected


def test_one_overdue_last_reread_covers_ranges_that_awaited_different_delays(create_harness):
    harness = create_harness(history_seconds=800, rereads="5m,10m,15m")
    harness.drain_slices()
    assert [pending.delay for pending in harness.ranges] == [900, 600, 300]
    harness.move_time(800)
    [lease] = harness.claim_slices()
    assert (lease.time_range, lease.is_last_read) == ((START - 800, START - 120), True)


def test_a_last_reread_is_not_overdue_while_its_pages_arrive(create_harness):
    harness = create_harness(rereads="500s")
    harness.drain_slices()
    harness.move_time(1000)
    [lease] = harness.claim_slices()
    assert harness.snapshot.last_reread_due_at < START + 500
    harness.stage_page(lease, is_last=False)
    assert harness.snapshot.last_reread_due_at == START + 1000


def test_a_suspended_backfill_does_not_hold_back_the_live_probe_of_a_failing_feed(create_harness):
    harness = create_harness(history_seconds=600, lease=600)
    live, backfill = harness.claim_slices()
    harness.ledger.suspend_fetch(backfill, 0, "{}", delay_seconds=500)
    for _ in range(3):
        harness.nack_slice(live, scope="feed")
        harness.move_time(10)
        [live] = harness.claim_slices()
    assert live.priority_class == "live"
