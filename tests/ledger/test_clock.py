"""Redis's clock differs from the source's, and is then corrected."""

import pytest

from tests.ledger.harness import DAY, HOUR, START, build_record


def run_periods(harness, period_count):
    """Every tenth second has a record, and one that is 10 minutes late. Count the requests."""

    def read_records(lease):
        return [
            build_record(second, delay)
            for second in range(lease.start + -lease.start % 10, min(lease.stop, harness.now), 10)
            for delay in (0, 600)
            if second + delay < harness.now
        ]

    request_count = 0
    for _ in range(period_count):
        harness.monitor.sync_feeds()
        harness.advance_watermark()
        request_count += len(harness.drain_slices(read_records))
        harness.move_time(60)
    return request_count


@pytest.mark.parametrize("offset", [HOUR, 2 * DAY, -HOUR, -2 * DAY])
def test_wrong_clock_loses_and_repeats_nothing(create_harness, offset):
    harness = create_harness(rereads="5m,15m")
    run_periods(harness, 2)
    harness.set_clock_offset(offset)
    assert run_periods(harness, 3) < 100
    assert harness.complete_until <= harness.now
    assert harness.snapshot.state.clock_skew_seconds == pytest.approx(offset, abs=180)
    harness.set_clock_offset(0)
    run_periods(harness, 1)
    assert harness.complete_until == harness.now - 60 - 120
    assert harness.snapshot.state.clock_skew_seconds is None

    stop = harness.complete_until
    run_periods(harness, 20)
    assert len(harness.delivered) == len(set(harness.delivered))
    assert set(harness.delivered) >= {
        build_record(second, delay)[0]
        for second in range(START - 180, stop, 10)
        for delay in (0, 600)
    }
    assert (harness.gaps, harness.snapshot.state.start_time) == ([], START - 180)


def test_unread_time_ahead_of_a_slow_clock_is_not_read_in_a_loop(create_harness):
    harness = create_harness(history_seconds=2 * HOUR)
    harness.finish_slice(harness.claim_slices()[0])
    harness.set_clock_offset(-HOUR - 7)
    harness.monitor.sync_feeds()
    assert len(harness.drain_slices()) < 10
    assert harness.complete_until == START - HOUR - 7


@pytest.mark.parametrize(
    ("history_seconds", "days_kept"), [(29 * DAY, 30), (None, 8)], ids=["backfill", "default"]
)
def test_time_that_only_a_fast_clock_expired_is_read(create_harness, history_seconds, days_kept):
    source = {"name": "custom", "base": "signins", "days_kept": days_kept}
    harness = create_harness(history_seconds=history_seconds, sources=[source])
    oldest_unread = harness.complete_until
    harness.set_clock_offset(2 * DAY)
    harness.claim_slices()
    assert harness.gaps
    harness.set_clock_offset(0)
    harness.monitor.sync_feeds()
    assert (harness.gaps, harness.complete_until) == ([], oldest_unread)


def test_lease_from_a_fast_clock_is_not_acked_after_the_correction(create_harness):
    harness = create_harness()
    harness.set_clock_offset(HOUR)
    leases = harness.claim_slices()
    harness.set_clock_offset(0)
    assert not harness.finish_slice(leases[0])
    harness.monitor.sync_feeds()
    assert len(harness.claim_slices()) == len(leases)


def test_worker_that_died_under_a_fast_clock_does_not_keep_its_feed(create_harness):
    harness = create_harness()
    harness.set_clock_offset(2 * DAY)
    harness.ledger.send_heartbeat(["graph.fetch"], 10)
    harness.set_clock_offset(0)
    harness.restart_worker(queue_key="other")
    assert harness.snapshot.state.config.queue.key == "other"


def test_feed_created_under_a_fast_clock_starts_in_the_past(create_harness):
    harness = create_harness(history_seconds=None)
    harness.redis.flushall()
    harness.set_clock_offset(40 * DAY)
    harness.restart_worker()
    harness.drain_slices()
    harness.set_clock_offset(0)
    harness.monitor.sync_feeds()
    assert [each.time_range for each in harness.ranges] == [(START - 7 * DAY, START - 120)]


def test_requested_start_in_the_future_survives_a_fast_clock(create_harness):
    harness = create_harness(history_seconds=-1000)
    harness.set_clock_offset(HOUR)
    harness.advance_watermark()
    harness.set_clock_offset(0)
    harness.monitor.sync_feeds()
    assert (harness.ranges, harness.complete_until) == ([], START + 1000)


def test_reread_that_only_a_fast_clock_expired_is_pending_again(create_harness):
    harness = create_harness()
    harness.drain_slices()
    harness.set_clock_offset(40 * DAY)
    harness.advance_watermark()
    harness.claim_slices()
    harness.set_clock_offset(0)
    harness.monitor.sync_feeds()
    assert harness.gaps == []
    assert [each.time_range for each in harness.ranges] == [(START - 180, START - 120)]


def test_gap_that_the_source_reported_survives_a_fast_clock(create_harness):
    harness = create_harness()
    harness.ledger.set_retention_start(harness.claim_slices()[0], START - 170)
    harness.set_clock_offset(HOUR)
    harness.claim_slices()
    harness.set_clock_offset(0)
    harness.monitor.sync_feeds()
    assert harness.gaps == [(START - 180, START - 170, "expired")]
