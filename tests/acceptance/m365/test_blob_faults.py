"""A bad blob delays no other, and is reported until it is read or is a gap."""

import pytest

from exporter.time_range import TimeRange


def add_blobs(feed):
    """Return the records of a blob of 600 s ago, and those of the blobs around it."""
    other_records = feed.add_blob(601, 3) + feed.add_blob(599.5, 3) + feed.add_blob(598, 3)
    return feed.add_blob(600, 3), other_records


@pytest.mark.parametrize("kind", ["truncated_body", "truncated_json", "no_value", 500, 408])
def test_a_blob_that_fails_once_is_retried_within_its_slice(feed, kind):
    add_blobs(feed)
    feed.graph.inject_fault(kind, endpoint="blob", count=1)
    assert feed.read_due_slices().health.state == "ok"
    feed.assert_delivered_once()


def test_a_blob_that_is_always_cut_blocks_no_other(feed):
    _, other_records = add_blobs(feed)
    feed.graph.inject_fault("truncated_json", endpoint="blob", covered_time=feed.now - 600)
    status = feed.read_due_slices()
    assert sorted(feed.read_records()) == sorted(other_records)
    assert (status.health.cause, status.gaps) == ("read_error", [])

    feed.graph.clear_faults()
    feed.graph.clear_requests()
    assert feed.retry_failed_slices().health.state == "ok"
    feed.assert_delivered_once()
    assert len(feed.get_requests("blob")) == 1


def test_an_expired_blob_is_a_gap_that_a_replay_can_close(feed):
    records, other_records = add_blobs(feed)
    feed.graph.inject_fault(
        "management_error", code="AF20051", endpoint="blob", covered_time=feed.now - 600
    )
    status = feed.read_due_slices()
    [gap] = status.gaps
    assert (status.health.cause, gap.time_range) == ("gap", (feed.now - 600, feed.now - 599))
    assert sorted(feed.read_records()) == sorted(other_records)

    feed.graph.clear_faults()
    feed.deployment.admin.start_replay([feed.id], TimeRange(gap.start, gap.stop))
    assert feed.read_due_slices().health.state == "ok"
    assert set(records) <= set(feed.read_records())


def test_a_blob_on_another_host_is_reported_and_gets_no_token(feed):
    _, other_records = add_blobs(feed)
    feed.graph.inject_fault(
        "cross_origin_blob", covered_time=feed.now - 600, origin=feed.graph.login_url
    )
    assert "refused a contentUri" in feed.read_due_slices().health.detail
    assert sorted(feed.read_records()) == sorted(other_records)
    assert all(request.status != 404 for request in feed.graph.get_requests(login=True))


def test_throttling_with_status_403_pauses_the_quota_and_fails_nothing(feed):
    add_blobs(feed)
    feed.graph.inject_fault("management_error", code="AF429", endpoint="blob", count=1)
    assert feed.read_due_slices().health.state == "ok"
    feed.assert_delivered_once()
    throttled, retried, *_ = feed.get_requests("blob")
    assert throttled.status == 403
    assert retried.time - throttled.time >= 0.9


def test_live_blobs_are_delivered_while_an_older_one_keeps_failing(feed):
    feed.add_blob(600, 3)
    feed.graph.inject_fault(400, endpoint="blob", covered_time=feed.now - 600)
    feed.read_due_slices()
    records = feed.add_blob(-1, 3)
    status = feed.read_until(lambda status: status.get_counter("delivered"))
    assert (sorted(feed.read_records()), status.health.cause) == (sorted(records), "read_error")
