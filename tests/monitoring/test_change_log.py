from exporter.ledger.models import Gap
from exporter.monitoring.change_log import ChangeLog
from tests.monitoring.status_builders import NOW, build_snapshot, build_status


def log_statuses(*statuses):
    change_log = ChangeLog()
    for status in statuses:
        change_log.log_changes(status)


def test_feeds_with_one_cause_share_one_line_and_one_for_their_recovery(caplog):
    sources = ["a", "b", "c", "d"]
    healthy = build_status(*map(build_snapshot, sources))
    stalled = build_status(*map(build_snapshot, sources), unserved_queues=["graph.map"])
    log_statuses(healthy, stalled, stalled, healthy, healthy)
    names = "contoso/a, contoso/b, contoso/c and 1 more"
    assert caplog.messages == [
        f"{names}: no worker serves graph.map; start one",
        f"{names}: works again",
    ]


def test_a_gap_is_logged_once_each_time_that_it_is_recorded(caplog):
    with_gap = build_status(build_snapshot(gaps=[Gap(0, 10, "expired", NOW)]))
    log_statuses(with_gap, with_gap, build_status(build_snapshot()), with_gap)
    assert sum("recorded as a gap (expired)" in message for message in caplog.messages) == 2


def test_a_lost_worker_is_logged_once_although_the_feeds_are_ok(caplog):
    status = build_status(build_snapshot(), lost_worker_count=1)
    log_statuses(status, status)
    [message] = caplog.messages
    assert "stopped without a shutdown" in message
