"""Graph and its login service return errors or invalid responses. No slice is acked on one."""

import json
import time
from itertools import pairwise

import pytest

from exporter.emulator import CLIENT_SECRET, LICENSES, ROLES
from exporter.ledger.client import LedgerClient
from exporter.time_range import DAY_SECONDS
from tests.deployment import QUEUE_KEY
from tests.support import get_faulted_requests, get_warnings

ERROR_TEXT_BY_FAULT = {
    500: "returned 500",
    400: "returned 400",
    "reset": "the connection to",
    "stall": "did not respond within http_timeout",
    "stall_body": "did not respond within http_timeout",
    "truncated_body": "the connection to",
    "not_json": "not a page of records",
    "no_value": "not a page of records",
    "partial": "Part of the data is missing",
    "expired_skip_token": "Skip token has expired",
    "link_loop": "leads in a loop",
}


def test_no_invalid_response_is_acked_and_each_is_reported(deployment):
    deployment.settings |= {"page_size": 10, "http_timeout": 1}
    start, end = deployment.add_backlog(1, 30)
    deployment.graph.inject_fault(418, covered_time=start)
    worker = deployment.start_worker()
    feed_id = deployment.get_feed().config.id

    def has_error(error_text):
        deployment.admin.retry_ranges([feed_id])  # Resets the back-off between faults.
        feed = deployment.get_feed()
        assert feed.complete_until <= start
        return error_text in (feed.last_error or "")

    for fault, error_text in ERROR_TEXT_BY_FAULT.items():
        deployment.wait_until(lambda: has_error("returned 418"))
        deployment.graph.replace_faults(fault, covered_time=start)
        deployment.wait_until(lambda: has_error(error_text), description=str(fault))  # noqa: B023
        deployment.graph.replace_faults(418, covered_time=start)

    deployment.graph.clear_faults()
    deployment.admin.retry_ranges([feed_id])
    deployment.assert_converges(end)
    assert "Traceback" not in worker.output


def test_a_slow_response_body_times_out(deployment):
    start, end = deployment.add_backlog(1, 30)
    deployment.graph.inject_fault("slow_body", covered_time=start, delay_seconds=0.2)
    worker = deployment.start_worker(http_timeout=1)
    deployment.wait_until(lambda: "took over 5 times http_timeout" in worker.output)
    deployment.graph.clear_faults()
    deployment.assert_converges(end)


def test_a_later_page_that_fails_is_retried_without_reading_the_slice_again(deployment):
    _, end = deployment.add_backlog(1, 30)
    deployment.graph.inject_fault(502, next_pages_only=True, count=1)
    deployment.graph.inject_fault("truncated_body", next_pages_only=True, count=1)
    worker = deployment.start_worker(page_size=10)
    deployment.assert_converges(end)
    first_failure, second_failure = get_faulted_requests(deployment)
    assert first_failure.target == second_failure.target
    requests = [r for r in deployment.graph.get_requests() if r.end == first_failure.end]
    assert [request.page_number for request in requests[:5]] == [1, 2, 2, 2, 3]
    assert not get_warnings(worker)


def test_each_form_of_retry_after_is_honored(deployment):
    _, end = deployment.add_backlog(1, 60)
    throttles = [
        (429, {"retry_after": 2}, 2),
        (429, {"retry_after": 1.628}, 1.628),
        (429, {"retry_after": 2, "retry_after_as_date": True}, 2),
        (429, {}, 1),
        (503, {"retry_after": 2}, 2),
    ]
    for status, options, _ in throttles:
        deployment.graph.inject_fault(status, next_pages_only=True, count=1, **options)
        # One page succeeds.
        deployment.graph.inject_fault("stall", next_pages_only=True, count=1, delay_seconds=0)
    deployment.start_worker(page_size=10)
    deployment.assert_converges(end)

    pages = [request for request in deployment.graph.get_requests() if request.is_next_page]
    retries = [(request, retry) for request, retry in pairwise(pages) if request.status != 200]
    for (throttled, retry), (_, _, min_delay) in zip(retries, throttles, strict=True):
        assert min_delay <= retry.time - throttled.time < min_delay + 10
    assert retry.connection_id != throttled.connection_id


def test_a_rejected_token_is_replaced_without_an_error(deployment):
    deployment.start_live_traffic(10)
    worker = deployment.start_worker()
    deployment.start_beat()
    deployment.wait_until(deployment.read_records)
    deployment.graph.revoke_tokens()
    deployment.assert_converges()
    assert 401 in {request.status for request in deployment.graph.get_requests()}
    assert len(deployment.graph.get_tokens()) == 2
    assert not get_warnings(worker)


@pytest.mark.parametrize(
    ("tenant_changes", "remedy"),
    [
        ({"client_secret": "another"}, "The client secret is wrong; copy its Value"),
        ({"is_secret_expired": True}, "The client secret has expired; create a new one"),
        ({"roles": []}, "Grant the app AuditLog.Read.All"),
        ({"licenses": []}, "The tenant needs an Entra ID P1 or P2 licence"),
    ],
    ids=["wrong secret", "expired secret", "no permission", "no license"],
)
def test_denied_access_is_logged_once_backs_off_and_recovers_after_the_fix(
    deployment, tenant_changes, remedy
):
    deployment.graph.update_tenant(**tenant_changes)
    start, end = deployment.add_backlog(60, 2)
    worker = deployment.start_worker()

    def get_login_times():
        return [
            request.time
            for request in deployment.graph.get_requests(login=True)
            if request.credential_kind
        ]

    deployment.wait_until(lambda: (times := get_login_times()) and times[-1] - times[0] > 6)
    assert len(get_login_times()) < 10
    assert get_login_times()[-1] - get_login_times()[-2] > 1.9
    [(_, line)] = get_warnings(worker)
    assert remedy in line
    feed = deployment.get_feed()
    assert (feed.health.state, feed.complete_until) == ("failing", start)
    assert feed.snapshot.range_count <= 3  # No slice was split.

    deployment.graph.update_tenant(
        client_secret=CLIENT_SECRET, is_secret_expired=False, roles=ROLES, licenses=LICENSES
    )
    deployment.assert_converges(end)
    assert deployment.get_feed().last_error is None


def test_a_second_that_always_fails_is_isolated_reported_and_never_dropped(deployment):
    start, end = deployment.add_backlog(32, 5)
    failing_second = start + 13
    deployment.graph.inject_fault(500, covered_time=failing_second)
    worker = deployment.start_worker()
    deployment.start_beat()

    def get_isolated_ranges():
        ranges = [
            pending for pending in deployment.get_feed().snapshot.ranges if pending.start < end
        ]
        return ranges if all(pending.time_range.seconds == 1 for pending in ranges) else None

    deployment.wait_until(
        lambda: [pending.start for pending in get_isolated_ranges() or []] == [failing_second]
    )
    assert all("returned 500" in pending.error for pending in get_isolated_ranges())
    missing_count = deployment.graph.audit_records(deployment.read_records()).missing
    assert 0 < missing_count <= deployment.graph.count_records(failing_second, failing_second + 1)
    assert deployment.get_feed().health.state == "failing"
    assert not deployment.get_feed().gaps
    assert len(get_warnings(worker)) == 1

    deployment.graph.clear_faults()
    deployment.assert_converges(end)


def test_a_failure_to_store_splits_no_slice_in_a_worker_that_also_fetches(deployment):
    _, end = deployment.add_backlog(32, 5)
    # All but the destination.
    keys = ["graph*", "_kombu*", "unacked*", "*pidbox*", f"{QUEUE_KEY}?*"]
    deployment.redis.execute_command("ACL SETUSER default resetkeys", *(f"~{key}" for key in keys))
    deployment.redis.execute_command("ACL SETUSER default", f"%R~{QUEUE_KEY}")
    deployment.start_worker()
    deployment.start_beat()
    deployment.wait_until(lambda: deployment.get_feed().snapshot.ranges[0].failure_count >= 3)
    assert deployment.get_feed().snapshot.ranges[0].stop >= end

    deployment.redis.execute_command("ACL SETUSER default allkeys")
    deployment.assert_converges(end)


def test_a_task_from_any_other_queue_also_nacks_its_slice(deployment):
    deployment.settings["lease"] = 600
    deployment.graph.inject_fault(500)
    deployment.start_worker("-Q", "other_queue")
    LedgerClient(deployment.scripts, "absent-worker", "").send_heartbeat([], 60, slot_count=1)
    message = json.loads(deployment.wait_until(lambda: deployment.redis.rpop("graph.fetch")))
    message["properties"]["delivery_info"]["routing_key"] = "other_queue"
    deployment.redis.lpush("other_queue", json.dumps(message))
    deployment.wait_until(
        lambda: any(pending.failure_count for pending in deployment.get_feed().snapshot.ranges)
    )


def test_time_beyond_retention_is_a_gap_and_the_rest_arrives(deployment):
    now = int(time.time())
    deployment.graph.update_tenant(licenses=LICENSES - {"P1"})  # Reduces retention to 7 days.
    deployment.graph.add_traffic(
        now - 40 * DAY_SECONDS, now - 10, 0.0002, source="directory_audits"
    )
    deployment.set_start_from(now - 40 * DAY_SECONDS)
    worker = deployment.start_worker(sources="directory_audits")
    deployment.wait_until_complete(now - 5, source="directory_audits")

    # The operator asked for more than any license keeps, but did not expect this one's 7 days.
    requested_gap, gap = deployment.get_feed("directory_audits").gaps
    assert (requested_gap.start, requested_gap.stop) == (now - 40 * DAY_SECONDS, gap.start)
    assert (requested_gap.is_acknowledged, gap.is_acknowledged) == (True, False)
    assert requested_gap.reason == gap.reason == "expired"
    assert abs(gap.stop - (now - 7 * DAY_SECONDS)) <= DAY_SECONDS
    records = deployment.read_records(f"{QUEUE_KEY}:directory_audits")
    deployment.assert_delivered_once(records, start=gap.stop, source="directory_audits")
    deployment.wait_until(lambda: "recorded as a gap" in worker.output)


def test_a_page_over_the_size_limit_is_requested_again_with_a_smaller_top(deployment):
    start, end = deployment.add_backlog(1, 300)
    deployment.graph.inject_fault("oversized", covered_time=start, top_above=250)
    worker = deployment.start_worker(lease=30)
    deployment.assert_converges(end)
    requests = [request for request in deployment.graph.get_requests() if request.start <= start]
    # The second pair of pages confirms the end of the read: all records share one second.
    assert [request.top for request in requests] == [1000, 250, 250, 250, 250]
    assert not get_warnings(worker)
