"""A live request also reads earlier time that awaits a re-read, as far as its page has room."""

from itertools import pairwise

import pytest

from exporter.time_range import TimeRange
from tests.ledger.harness import DAY, HOUR, START, build_record
from tests.ledger.simulation import build_steady_source


def select_records(records, lease):
    return [record for record in records if lease.query_start <= record[1] < lease.stop]


def run_periods(harness, period_count, read_records=lambda lease: ()):
    """Return the leases that `period_count` runs of beat lead to."""
    leases = []
    for _ in range(period_count):
        harness.advance_watermark(60)
        leases += harness.drain_slices(read_records)
    return leases


def select_live(leases):
    return [lease for lease in leases if lease.priority_class == "live"]


def test_a_quiet_feed_makes_at_most_1_1_requests_a_period(create_harness):
    """A week of history puts every re-read in its steady state from the start."""
    harness = create_harness(history_seconds=None)
    harness.drain_slices()
    leases = run_periods(harness, 600)  # Every re-read recurs within these 10 hours.
    assert len(leases) <= 1.1 * 600
    assert len(harness.ranges) <= 10
    assert harness.ranges[0].start >= harness.now - 1.2 * 48 * HOUR - 60


def test_a_record_up_to_2_hours_late_arrives_with_the_next_live_read(create_harness):
    harness = create_harness(history_seconds=DAY)
    harness.drain_slices()
    for period_number in range(20):
        harness.advance_watermark(60)
        delays = (200, 400, 1000, HOUR, 2 * HOUR)
        records = [build_record(harness.now - delay, period_number) for delay in delays]
        live = harness.ledger.claim_slice(harness.config.id).lease
        harness.finish_slice(live, select_records(records, live))
        assert harness.delivered[-5:] == [record[0] for record in records]
        harness.drain_slices()


def test_rereads_that_the_lookback_served_are_due_again_when_live_reads_stop(create_harness):
    harness = create_harness()
    run_periods(harness, 10)
    harness.move_time(120)
    assert {lease.priority_class for lease in harness.claim_slices()} == {"reread"}


def test_the_lookback_never_replaces_the_last_reread(create_harness):
    harness = create_harness(rereads="5m,10m")
    leases = run_periods(harness, 40)
    last_reads = [lease for lease in leases if lease.is_last_read]
    assert all(older.stop == newer.start for older, newer in pairwise(last_reads))
    assert (last_reads[0].start, last_reads[-1].stop) == (START - 180, harness.ranges[0].start)


def finalize_range(harness, time_range, records):
    harness.move_time(200)
    [reread] = harness.claim_slices()
    assert reread.is_last_read
    assert reread.stop >= time_range.stop
    assert harness.finish_slice(reread, select_records(records, reread))


def drop_range(harness, time_range, records):
    harness.admin.drop_range(harness.config.id, time_range)


def replay_range(harness, time_range, records):
    harness.admin.start_replay(harness.feed_ids, time_range)
    harness.drain_slices(lambda lease: select_records(records, lease))


def expire_range(harness, time_range, records):
    harness.admin.start_backfill(harness.feed_ids, START - 300)
    [backfill] = harness.claim_slices()
    harness.ledger.set_retention_start(backfill, time_range.stop)
    harness.claim_slices()


@pytest.mark.parametrize("is_staged_first", [False, True])
@pytest.mark.parametrize("delete_digests", [finalize_range, drop_range, replay_range, expire_range])
def test_a_lookback_in_flight_repeats_no_record_whose_digest_is_deleted(
    create_harness, delete_digests, is_staged_first
):
    harness = create_harness(rereads="10m", lease=600)
    records = [build_record(second) for second in range(START - 180, START + 300, 30)]
    run_periods(harness, 6, lambda lease: select_records(records, lease))
    harness.advance_watermark(60)
    [live] = harness.claim_slices()
    assert live.query_start == START - 180
    late_record = build_record(live.start - 1, "late")
    page = [*records, late_record]
    if is_staged_first:
        _, staged_page = harness.stage_page(live, page)
    delete_digests(harness, TimeRange(START - 180, START - 120), records)
    if not is_staged_first:
        _, staged_page = harness.stage_page(live, page)
    harness.append_page(live, staged_page)
    assert harness.ledger.ack_slice(live)
    replayed = records[:2] if delete_digests is replay_range else []
    assert sorted(harness.delivered) == sorted(record[0] for record in page + replayed)


def test_the_lookback_stops_at_time_that_is_unread_or_has_no_digests(create_harness):
    harness = create_harness()
    run_periods(harness, 3)
    harness.admin.drop_range(harness.config.id, TimeRange(START - 100, START - 90))
    assert run_periods(harness, 1)[0].query_start == START - 90
    harness.admin.start_replay(harness.feed_ids, TimeRange(START - 50, START - 40))
    assert run_periods(harness, 1)[0].query_start == START - 40


def test_the_lookback_excludes_a_burst_and_then_grows_again(create_harness):
    harness = create_harness(page_size=10)
    run_periods(harness, 5)
    burst = [build_record(harness.now - 100, number) for number in range(30)]
    first, *others = select_live(run_periods(harness, 4, lambda each: select_records(burst, each)))
    assert first.query_start == START - 180
    assert [lease.query_start for lease in others] == [first.stop] * 3


def test_the_lookback_shrinks_after_a_burst_of_late_records(create_harness):
    harness = create_harness(page_size=10)
    run_periods(harness, 5)
    burst = [build_record(START, number) for number in range(30)]
    leases = select_live(run_periods(harness, 4, lambda lease: select_records(burst, lease)))
    assert [len(select_records(burst, lease)) for lease in leases] == [30, 0, 0, 0]


@pytest.mark.parametrize("rate", [1, 2, 4, 6, 7, 8, 12, 15])
def test_the_lookback_of_a_steady_feed_is_stable_and_fits_in_one_page(create_harness, rate):
    """Pages and `rate` are scaled down to a tenth."""
    harness = create_harness(page_size=100, rereads="24h")
    read_records = build_steady_source(rate / 10)
    leases = run_periods(harness, 30, read_records)
    page_fills = [len(read_records(lease)) / 100 for lease in leases[-12:]]
    assert len(leases) == 30
    assert max(len(read_records(lease)) for lease in leases[1:]) <= 100
    assert min(page_fills) >= 0.75
    assert max(page_fills) - min(page_fills) <= 0.05
