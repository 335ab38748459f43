"""Replays, backfills and the acknowledgement of gaps."""

from exporter.pipeline.feeds import build_copy_config
from exporter.time_range import TimeRange
from tests.ledger.harness import DAY, HOUR, START, build_record, list_seconds


def read_records(lease):
    return [build_record(second) for second in list_seconds([lease]) if second % 100 == 0]


def test_backfill_skips_time_that_a_replay_before_start_time_delivered(create_harness):
    harness = create_harness(rereads="off")
    for start in (START - 900, START - 700, START - 750):
        harness.admin.start_replay(harness.feed_ids, TimeRange(start, start + 50))
        harness.drain_slices(read_records)
    assert harness.admin.start_backfill(harness.feed_ids, START - 1000) == [820 - 150]
    harness.drain_slices(read_records)
    assert sorted(harness.delivered) == [
        build_record(second)[0] for second in range(START - 1000, START - 120, 100)
    ]


def test_replay_of_expired_time_records_no_gap(create_harness):
    harness = create_harness(history_seconds=HOUR, rereads="off")
    harness.drain_slices()
    harness.move_time(30 * DAY - HOUR // 2)
    [result] = harness.admin.start_replay(harness.feed_ids, TimeRange(START - HOUR, START - 200))
    assert result == (HOUR // 2 - 200, HOUR // 2)
    harness.move_time(100)
    assert harness.drain_slices()[0].start == START - HOUR // 2 + 100
    assert harness.gaps == harness.ranges == []


def test_replay_asks_again_after_a_retention_error(create_harness):
    harness = create_harness(history_seconds=10 * DAY)
    lease = harness.claim_slices()[2]
    harness.ledger.set_retention_start(lease, START - 7 * DAY)
    harness.move_time(60)
    harness.drain_slices()
    assert harness.gaps == [(START - 10 * DAY, START - 7 * DAY, "expired")]
    assert not harness.snapshot.gaps[0].is_acknowledged

    harness.admin.start_replay(harness.feed_ids, TimeRange(START - 10 * DAY, START - 7 * DAY))
    leases = harness.drain_slices()
    assert sum(lease.time_range.seconds for lease in leases) == 3 * DAY
    assert ({lease.retention_start for lease in leases}, harness.gaps) == ({0}, [])


def test_replay_to_another_key_uses_a_temporary_feed(create_harness):
    harness = create_harness(history_seconds=400)
    harness.drain_slices(read_records)
    delivered, ranges = harness.delivered, harness.ranges
    config = build_copy_config(harness.config, harness.runtime.settings, "case42")
    for _ in range(2):
        assert harness.admin.start_replay_copy(config, TimeRange(START - 400, START)) == (280, 0)
        [lease] = harness.claim_slices(feed_id=config.id)
        undated = build_record(0, is_out_of_range=True)
        assert harness.finish_slice(lease, [*read_records(lease), undated])
    assert harness.redis.lrange("case42", 0, -1) == [*delivered, undated[0]] * 2
    assert (harness.delivered, harness.ranges) == (delivered, ranges)

    harness.advance_watermark(61)
    assert harness.dispatch_slices() == []
    assert harness.redis.keys("*@case42*") == []
    assert harness.scripts.list_feed_ids() == harness.feed_ids


def test_acknowledgement_covers_only_the_gaps_so_far(create_harness):
    harness = create_harness()
    harness.admin.drop_range(harness.config.id, TimeRange(START - 180, START - 170))
    assert harness.admin.acknowledge_gaps(harness.feed_ids) == [(0, False)]
    harness.move_time(30 * DAY - 160)
    harness.claim_slices()
    assert harness.admin.acknowledge_gaps(harness.feed_ids) == [(1, False)]
    harness.move_time(60)
    harness.claim_slices()
    assert [(gap.time_range, gap.is_acknowledged) for gap in harness.snapshot.gaps] == [
        ((START - 180, START - 170), True),
        ((START - 170, START - 160), True),
        ((START - 160, START - 120), False),
    ]
