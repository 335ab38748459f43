"""The default start, and time that the source may not retain."""

import pytest

from tests.ledger.harness import DAY, START, build_record


def list_unacknowledged_gaps(harness):
    return [gap for gap in harness.snapshot.gaps if not gap.is_acknowledged]


@pytest.mark.parametrize(("days_kept", "expected_days"), [(30, 7), (7, 7), (3, 3)])
def test_default_start_causes_no_gap(create_harness, days_kept, expected_days):
    source = {"name": "custom", "base": "signins", "days_kept": days_kept}
    harness = create_harness(history_seconds=None, sources=[source])
    assert harness.complete_until == START - expected_days * DAY
    assert harness.snapshot.oldest_live_unread == START - 180
    harness.move_time(7200)
    harness.drain_slices()
    assert {reason for _, _, reason in harness.gaps} <= {"not covered"}


def test_retention_error_within_the_default_start_causes_no_gap(create_harness):
    harness = create_harness(history_seconds=None)
    harness.ledger.set_retention_start(harness.claim_slices()[2], START - DAY)
    harness.move_time(60)
    harness.drain_slices()
    assert harness.gaps == [(START - 7 * DAY, START - DAY, "not covered")]
    assert harness.admin.start_backfill(harness.feed_ids, START - 2 * DAY) == [DAY]


def test_default_start_does_not_extend_a_feed(create_harness):
    harness = create_harness(history_seconds=None, start_from="1h")
    harness.restart_worker(start_from="")
    assert harness.runtime.settings.start_from is None
    assert harness.complete_until == START - 3600


def test_backfill_beyond_the_minimum_retention_needs_no_attention(create_harness):
    harness = create_harness(history_seconds=40 * DAY, sources="risk_detections")
    harness.drain_slices()
    assert harness.gaps == [(START - 40 * DAY, START - 30 * DAY, "not covered")]
    assert list_unacknowledged_gaps(harness) == []


@pytest.mark.parametrize("age_days", [39, 31])
def test_one_old_record_proves_the_longer_retention(create_harness, age_days):
    harness = create_harness(history_seconds=40 * DAY, sources="risk_detections")
    second = START - age_days * DAY
    harness.drain_slices(
        lambda lease: [build_record(second)] * (lease.start <= second < lease.stop)
    )
    assert harness.gaps == []


def test_outage_beyond_the_minimum_retention_is_a_possible_loss(create_harness):
    harness = create_harness(sources="risk_detections")
    harness.advance_watermark(35 * DAY)
    harness.drain_slices()
    assert harness.gaps == [(START - 180, START + 5 * DAY, "possibly expired")]
    assert len(list_unacknowledged_gaps(harness)) == 1
