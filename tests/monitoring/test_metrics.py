"""The conversion of a status to metrics."""

import pytest

from exporter.ledger.models import Gap, PendingRange, QueueState
from exporter.monitoring.metrics import build_metrics
from tests.monitoring.metrics_client import find_samples
from tests.monitoring.status_builders import NOW, build_snapshot, build_status


def get_values(status, name):
    return [sample.value for sample in find_samples(build_metrics(status), name)]


def get_attention(status):
    samples = find_samples(build_metrics(status), "needs_attention")
    return [(each.labels["source"], each.labels["cause"], each.value) for each in samples]


def test_each_feed_has_one_attention_series_with_its_cause():
    status = build_status(
        build_snapshot("signins"),
        build_snapshot("alerts", {"is_paused": True}),
        build_snapshot("incidents", {"error": "Graph returned 403"}),
    )
    assert get_attention(status) == [
        ("signins", "none", 0),
        ("alerts", "paused", 0),
        ("incidents", "read_error", 1),
    ]


def test_replay_copies_and_unconfigured_feeds_have_no_series():
    status = build_status(
        build_snapshot("signins", counters={"delivered": 7}),
        build_snapshot("signins", {"is_replay_copy": True}, counters={"delivered": 3}),
        build_snapshot("alerts", is_active=False),
    )
    assert get_values(status, "records_delivered_total") == [7]


@pytest.mark.parametrize(
    "deployment_fields", [{}, {"redis_error": "OOM"}, {"unserved_queues": ["graph.forward"]}]
)
def test_unconfigured_feed_has_no_lag_whichever_cause_comes_first(deployment_fields):
    snapshot = build_snapshot(state={"is_paused": True}, is_active=False)
    assert get_values(build_status(snapshot, **deployment_fields), "live_lag_seconds") == []


def test_only_a_feed_with_a_record_has_the_time_of_its_newest():
    status = build_status(
        build_snapshot("signins", counters={"newest_record_at": NOW - 130}),
        build_snapshot("alerts"),
    )
    assert get_values(status, "newest_record_timestamp_seconds") == [NOW - 130]


def test_feeds_are_reported_while_no_fetch_worker_runs():
    status = build_status(build_snapshot(is_active=False), unserved_queues=["graph.fetch"])
    assert get_attention(status) == [("signins", "unserved_queue", 1)]


@pytest.mark.parametrize("order", [1, -1])
def test_the_feed_scheduled_last_is_reported_if_two_have_the_same_labels(order):
    snapshots = [
        build_snapshot(is_active=False, counters={"delivered": 7}),
        build_snapshot(state={"advanced_at": NOW - 86400}, is_active=False),
    ]
    status = build_status(*snapshots[::order], unserved_queues=["graph.fetch"])
    assert get_values(status, "records_delivered_total") == [7]


def test_unacknowledged_gaps_are_counted_while_another_cause_applies():
    gaps = [Gap(0, 10, "expired"), Gap(20, 25, "dropped", is_acknowledged=True)]
    status = build_status(build_snapshot(state={"is_paused": True}, gaps=gaps))
    assert get_values(status, "gaps") == [2]
    assert get_values(status, "gap_seconds") == [15]
    assert get_values(status, "unacknowledged_gaps") == [1]


def test_a_backfill_raises_the_lag_but_not_the_live_lag():
    status = build_status(build_snapshot(oldest_unread=NOW - 9000, counters={"progress_at": NOW}))
    assert get_values(status, "lag_seconds") == [9000]
    assert get_values(status, "live_lag_seconds") == [120]
    assert get_attention(status) == [("signins", "backlog", 0)]


def test_pending_rereads_and_an_idle_consumer_have_their_own_lags():
    snapshot = build_snapshot(
        ranges=[PendingRange(NOW - 4000, NOW - 120, "reread", 3600)],
        last_reread_due_at=NOW - 400,
        queue=QueueState(length=1, consumer_lag_seconds=50),
    )
    status = build_status(snapshot)
    assert get_values(status, "final_until_timestamp_seconds") == [NOW - 4000]
    assert get_values(status, "reread_lag_seconds") == [400]
    assert get_values(status, "consumer_lag_seconds") == [50]


def test_deployment_faults_are_reported_without_any_readable_feed():
    status = build_status(unreadable_feed_ids=["a", "b"], lost_worker_count=3, redis_error="OOM")
    assert get_values(status, "unreadable_feeds") == [2]
    assert get_values(status, "lost_workers") == [3]
    assert get_values(status, "redis_writable") == [0]
