"""Subscriptions are started, never stopped, and the time without one is never shown as complete."""

import json

import pytest

from exporter.emulator import ROLES
from exporter.time_range import TimeRange
from tests.acceptance.m365.support import SOURCE


def count_starts(feed):
    assert not feed.get_requests("subscription_stop")
    return len(feed.get_requests("subscription_start"))


@pytest.mark.parametrize("status", ["Enabled", None])
def test_an_enabled_subscription_is_listed_once_and_not_started(feed, status):
    feed.graph.set_options(enabled_subscription_status=status)
    assert feed.read_due_slices().start_time <= feed.now - 3500
    assert (len(feed.get_requests("subscription_list")), count_starts(feed)) == (1, 0)


def test_time_before_a_new_subscription_is_listed_but_stays_not_covered(feed):
    feed.set_subscription("missing")
    feed.graph.set_options(subscription_lookback_seconds=3600)
    feed.add_blob(600, 5)
    status = feed.read_due_slices()
    feed.assert_delivered_once()
    assert (count_starts(feed), status.health.state, status.gaps) == (1, "ok", [])
    assert status.start_time >= feed.now
    assert feed.run_cli("status").returncode == 0

    feed.deployment.admin.start_backfill([feed.id], feed.now - 7200)
    assert feed.read_due_slices().start_time == status.start_time
    feed.read_until(lambda status: status.complete_until > status.start_time)
    feed.deployment.admin.start_backfill([feed.id], feed.now - 7200)
    assert feed.read_due_slices().start_time == status.start_time
    feed.assert_delivered_once()


@pytest.mark.parametrize("state", ["disabled", "missing"])
def test_a_subscription_that_ends_is_restarted_and_leaves_a_permanent_gap(feed, state):
    watermark = feed.read_due_slices().snapshot.state.watermark
    feed.set_subscription(state)
    status = feed.read_until(lambda status: status.gaps)
    [gap] = status.gaps
    assert feed.graph.get_subscriptions(feed.tenant)[SOURCE] == "enabled"
    assert gap.start == watermark
    assert gap.stop > feed.get_requests("subscription_start")[0].time
    assert (status.health.cause, count_starts(feed)) == ("gap", 1)
    assert "subscription disabled" in status.health.detail

    feed.deployment.admin.start_replay([feed.id], TimeRange(feed.now - 60, gap.stop))
    assert feed.read_due_slices().gaps == [gap]
    feed.deployment.admin.acknowledge_gaps([feed.id])
    assert feed.read_due_slices().health.state == "ok"


def test_a_gap_is_recorded_even_if_the_response_to_the_restart_is_lost(feed):
    feed.set_subscription("disabled")
    feed.graph.inject_fault(400, endpoint="subscription_start")
    feed.read_due_slices()
    feed.graph.clear_faults()
    feed.set_subscription("enabled")
    assert feed.retry_failed_slices().health.cause == "gap"


def test_a_start_that_comes_too_soon_waits_for_the_stated_time(feed):
    feed.settings["sources"] = f"{SOURCE},m365_general"
    feed.graph.set_options(subscription_start_interval_seconds=2)
    for source in (SOURCE, "m365_general"):
        feed.graph.set_subscription("missing", source=source, tenant=feed.tenant)

    def list_details():
        feed.read_due_slices()
        return sorted(status.health.detail for status in feed.deployment.get_status().feeds)

    assert "one start in 15 minutes" in list_details()[1]
    feed.deployment.wait_until(lambda: list_details() == ["", ""])
    statuses = [request.status for request in feed.get_requests("subscription_start")]
    assert statuses == [200, 403, 200]


def test_check_names_each_remedy_and_starts_no_subscription(feed):
    feed.set_subscription("missing")
    feed.graph.update_tenant(feed.tenant, roles=ROLES - {"ActivityFeed.ReadDlp"})
    feed.graph.add_tenant("unaudited.example", is_auditing_enabled=False)
    feed.settings |= {
        "sources": f"{SOURCE},m365_general,m365_dlp",
        "tenants": [{"name": "unaudited", "tenant": "unaudited.example", "sources": SOURCE}],
    }
    result = feed.run_cli("check", "--json")
    findings = {finding["subject"]: finding for finding in json.loads(result.stdout)["checks"]}
    for subject, expected_result, expected_text in [
        (f"{feed.tenant}/m365_general", "ok", "succeeded"),
        (f"{feed.tenant}/{SOURCE}", "warning", "no subscription yet"),
        (f"{feed.tenant}/m365_dlp", "failed", "ActivityFeed.ReadDlp of the Office 365"),
        (f"unaudited/{SOURCE}", "failed", "Auditing is off"),
    ]:
        assert findings[subject]["result"] == expected_result
        assert expected_text in findings[subject]["detail"]
    assert (result.returncode, count_starts(feed)) == (1, 0)
