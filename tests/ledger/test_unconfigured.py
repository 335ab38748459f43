"""A feed that no running worker has in its settings."""

import pytest

from exporter.ledger.reload_reports import ReloadReport, read_reload_reports, send_reload_report
from tests.ledger.harness import DAY, HOUR, START, build_record

OTHER_TENANT = {"tenant": "other.example"}
DENSE_SECOND = START - 2 * HOUR


def read_records(lease):
    """A record in each of two hours, one without a time, and a second with overflow digests."""
    seconds = [START - 3 * HOUR, DENSE_SECOND]
    records = [build_record(second) for second in seconds if lease.start <= second < lease.stop]
    if lease.start <= DENSE_SECOND < lease.stop:
        records += [build_record(DENSE_SECOND, number) for number in range(1100)]
        records += [build_record(0, is_out_of_range=True)]
    return records


@pytest.fixture
def harness(create_harness):
    harness = create_harness(history_seconds=4 * HOUR, rereads="1d")
    harness.drain_slices(read_records)
    return harness


def reload_settings(harness, **options):
    harness.monitor.apply_runtime(harness.create_runtime(**options))
    harness.monitor.sync_feeds()
    harness.monitor.unconfigure_feeds()


def get_expiry_times(harness):
    keys = harness.list_keys("digests") + harness.list_keys("out_of_range")
    return {key.decode(): harness.redis.expiretime(key) for key in keys}


def test_digests_expire_only_after_the_source_has_dropped_their_time(harness):
    reload_settings(harness, **OTHER_TENANT)
    expiry_times = get_expiry_times(harness)
    retained_until = DENSE_SECOND + harness.config.retention_seconds
    assert len(expiry_times) == 5
    assert all(retained_until < each < retained_until + DAY for each in expiry_times.values())
    assert (
        expiry_times[harness.get_key("digests", str(DENSE_SECOND // HOUR))] > retained_until + HOUR
    )


def test_feed_that_is_configured_again_keeps_its_digests_and_repeats_nothing(harness):
    delivered = harness.delivered
    reload_settings(harness, **OTHER_TENANT)
    harness.move_time(2 * DAY)
    reload_settings(harness)
    assert set(get_expiry_times(harness).values()) == {-1}
    assert harness.drain_slices(read_records)
    assert harness.delivered == delivered


def test_leases_end_once_no_running_worker_has_the_feed(harness):
    harness.advance_watermark(60)
    assert harness.claim_slices()
    harness.ledger.send_heartbeat([], 10)
    reload_settings(harness, **OTHER_TENANT)
    assert harness.snapshot.lease_count
    harness.move_time(11)
    reload_settings(harness, **OTHER_TENANT)
    assert not harness.snapshot.lease_count


def test_report_of_a_killed_worker_expires(harness):
    report = ReloadReport("broken")
    send_reload_report(harness.scripts, "killed", report, 10)
    assert read_reload_reports(harness.scripts, START + 9) == [report]
    assert read_reload_reports(harness.scripts, START + 10) == []
