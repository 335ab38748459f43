"""An abnormal silence is reported, and its time is read again when records resume."""

import pytest

from tests.ledger.harness import DAY, HOUR, START, build_record, list_seconds


def run_feed(harness, seconds, count_records):
    """Run for `seconds`, and return whether a silence was reported.

    `count_records(lease)` is the size of a response. One record stands for all, as its copies are
    counted before they are dropped as duplicates.
    """
    was_silent = False
    for _ in range(seconds // harness.config.period):
        harness.advance_watermark(harness.config.period)
        for _ in range(50):
            if not (claim := harness.ledger.claim_slice(harness.config.id)):
                break
            lease = claim.lease
            assert harness.finish_slice(
                lease, [build_record(lease.stop - 1)] * count_records(lease)
            )
        assert not claim
        was_silent |= harness.snapshot.state.silence_start is not None
    return was_silent


def count_steady(lease):
    return lease.time_range.seconds


def count_none(lease):
    return 0


@pytest.fixture
def create_steady_feed(create_harness):
    def create_feed(rereads="off", **options):
        harness = create_harness(streams=1, **{"stream_frame": 60} | options, rereads=rereads)
        assert not run_feed(harness, 3 * harness.config.period, count_steady)
        return harness

    return create_feed


@pytest.mark.parametrize("rereads", ["off", "2m", "1m,3m"])
def test_silent_time_is_read_again_when_records_resume(create_steady_feed, rereads):
    harness = create_steady_feed(rereads)
    silence_start = harness.complete_until
    assert not run_feed(harness, 180, count_none)
    assert run_feed(harness, 900, count_none)
    assert harness.snapshot.state.silence_start == silence_start

    silence_stop = harness.complete_until
    harness.advance_watermark(60)
    [lease] = [lease for lease in harness.claim_slices() if lease.priority_class == "live"]
    harness.finish_slice(lease, [build_record(lease.start)])
    assert harness.snapshot.state.silence_start is None
    assert set(list_seconds(harness.drain_slices())) >= set(range(silence_start, silence_stop))
    harness.move_time(HOUR)
    harness.drain_slices()
    assert harness.ranges == harness.list_keys("digests") == []


@pytest.mark.parametrize("silent_seconds", [60, 300])
@pytest.mark.parametrize("key_pattern", ["graph_ledger:feed:*/signins", "graph_ledger:*"])
def test_a_silence_outlasts_the_loss_of_the_ledger(create_steady_feed, key_pattern, silent_seconds):
    harness = create_steady_feed("10m")
    silence_start = harness.complete_until
    run_feed(harness, silent_seconds, count_none)
    harness.monitor.sync_feeds()
    harness.redis.delete(*harness.redis.keys(key_pattern))
    harness.monitor.sync_feeds()
    assert run_feed(harness, 1800, count_none)
    assert harness.ranges[0].start <= silence_start


@pytest.mark.parametrize("silent_seconds", range(600, 1200, 60))
def test_silent_time_has_its_last_read_a_full_delay_after_records_resume(
    create_steady_feed, silent_seconds
):
    harness = create_steady_feed("4m,10m")
    silence_start = harness.complete_until
    assert run_feed(harness, silent_seconds, count_none)
    run_feed(harness, 60, count_steady)
    silent_range = range(silence_start, harness.complete_until - 60)
    for _ in range(9):
        run_feed(harness, 60, count_steady)
        assert set(list_seconds(harness.ranges)) >= set(silent_range)


def test_empty_slice_in_flight_when_records_resume_is_read_again(create_steady_feed):
    harness = create_steady_feed()
    assert run_feed(harness, 300, count_none)
    harness.advance_watermark(60)
    [older] = [lease for lease in harness.claim_slices() if lease.priority_class == "live"]
    harness.stage_page(older)
    harness.advance_watermark(30)
    [newer] = [lease for lease in harness.claim_slices() if lease.priority_class == "live"]
    harness.finish_slice(newer, [build_record(newer.start)])
    harness.ledger.ack_slice(older)
    assert older.start in list_seconds(harness.drain_slices())


def test_long_silence_is_not_reread_in_a_loop(create_steady_feed):
    harness = create_steady_feed()
    assert run_feed(harness, 300, count_none)
    harness.advance_watermark(20 * DAY)
    harness.drain_slices()
    harness.move_time(80)
    harness.runtime.page_store.report_blocked(harness.config.id, "one lease at a time")
    assert len(harness.drain_slices()) < 20


@pytest.mark.parametrize("rereads", ["off", "1m,3m", "2m,5m,15m"])
def test_long_silence_keeps_few_ranges(create_steady_feed, rereads):
    harness = create_steady_feed(rereads)
    assert run_feed(harness, 2 * HOUR, count_none)
    assert len(harness.ranges) <= 12


def test_sparse_feed_is_silent_only_after_days(create_harness):
    harness = create_harness(streams=1, stream_frame=HOUR, rereads="off")
    run_feed(harness, 3 * HOUR, lambda lease: 5)
    assert not run_feed(harness, 3 * DAY, count_none)
    assert run_feed(harness, DAY + HOUR, count_none)


def test_feed_that_never_had_records_is_not_silent(create_harness):
    harness = create_harness(streams=1, stream_frame=6 * HOUR, rereads="off")
    assert not run_feed(harness, 10 * DAY, count_none)


def test_pauses_of_a_bursty_feed_raise_the_threshold(create_steady_feed):
    harness = create_steady_feed()
    for pause_seconds in (180, 480, 1200):
        assert not run_feed(harness, pause_seconds, count_none)
        assert not run_feed(harness, 60, count_steady)


@pytest.mark.parametrize("is_acknowledged", [False, True])
def test_nightly_silence_is_reported_only_once(create_steady_feed, is_acknowledged):
    harness = create_steady_feed()
    assert run_feed(harness, 600, count_none)
    if is_acknowledged:
        assert harness.admin.acknowledge_gaps(harness.feed_ids) == [(0, True)]
    assert run_feed(harness, 600, count_none) != is_acknowledged
    morning = harness.complete_until
    run_feed(harness, 600, lambda lease: max(0, lease.stop - max(lease.start, morning)))
    assert harness.snapshot.state.silence_start is None
    assert not run_feed(harness, 1200, count_none)


def test_silence_that_hid_records_does_not_raise_the_threshold(create_steady_feed):
    harness = create_steady_feed()
    assert run_feed(harness, 1200, count_none)
    run_feed(harness, 300, count_steady)
    assert harness.snapshot.state.silence_start is None
    assert run_feed(harness, 300, count_none)


def test_acknowledged_silence_becomes_final(create_steady_feed):
    harness = create_steady_feed()
    assert run_feed(harness, 300, count_none)
    assert harness.ranges[0].start == START + 60
    harness.admin.acknowledge_gaps(harness.feed_ids)
    assert not run_feed(harness, 300, count_none)
    assert harness.ranges == []
