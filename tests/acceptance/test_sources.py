"""Each source, several tenants, and changes of settings."""

import json
import time
from collections import Counter

from exporter.sources.catalog import CATALOG
from exporter.time_range import DAY_SECONDS
from tests.deployment import QUEUE_KEY

GRAPH_SOURCES = [name for name, spec in CATALOG.items() if spec.api_name == "graph"]


def test_every_graph_source_arrives_under_its_own_key(deployment):
    for name in GRAPH_SOURCES:
        _, end = deployment.add_backlog(60, 2, source=name)
    deployment.start_worker(sources=",".join(GRAPH_SOURCES), page_size=40)
    for name in GRAPH_SOURCES:
        deployment.wait_until_complete(end, source=name)
        deployment.assert_delivered_once(
            deployment.read_records(QUEUE_KEY if name == "signins" else f"{QUEUE_KEY}:{name}"),
            source=name,
        )
    assert {request.status for request in deployment.graph.get_requests()} == {200}
    assert len(deployment.graph.get_tokens()) == 1


def test_each_source_requests_a_page_size_and_an_end_that_graph_accepts(deployment):
    deployment.start_worker(sources=",".join(GRAPH_SOURCES), timelag=0, start_from="12d")
    start_time = time.time()
    for name in GRAPH_SOURCES:
        deployment.wait_until_complete(start_time - 3, source=name)
    requests = deployment.graph.get_requests()
    assert {request.status for request in requests} == {200}
    assert {request.source: request.top for request in requests}.items() >= {
        ("signins", 1000),
        ("incidents", 50),
        ("message_traces", 5000),
        ("risky_users", 500),
        ("security_attribute_audits", 100),
        ("service_messages", 1000),
    }


def test_updates_of_risks_and_announcements_are_delivered_as_new_versions(deployment):
    names = ["risky_users", "service_principal_risk_detections", "service_messages"]
    start = int(time.time()) - 1
    deployment.set_start_from(start)
    records = {name: deployment.graph.add_record(start + 1, source=name) for name in names}
    deployment.start_worker(sources=names, rereads="2s,4s,6s,8s,12s,20s,60s")
    deployment.start_beat()
    for name, record in records.items():
        deployment.wait_until_delivered(f"{QUEUE_KEY}:{name}", source=name)
        deployment.graph.update_record(record)
    for name in names:
        key = f"{QUEUE_KEY}:{name}"
        deployment.wait_until_delivered(key, source=name)
        assert (
            deployment.assert_delivered_once(deployment.read_records(key), source=name).expected
            == 2
        )


def test_a_source_without_a_retention_limit_has_no_gap(deployment):
    deployment.graph.add_record(time.time() - 399 * DAY_SECONDS, source="risky_users")
    deployment.start_worker(sources="risky_users", start_from="400d")
    deployment.wait_until_complete(time.time() - 60, source="risky_users")
    deployment.wait_until_delivered(f"{QUEUE_KEY}:risky_users", source="risky_users")
    assert not deployment.get_feed("risky_users").gaps


def test_signins_are_complete_without_the_optional_directory_permission(deployment):
    deployment.graph.update_tenant(roles=["AuditLog.Read.All"])
    deployment.graph.set_options(license_lookup_failure_probability=0.3)
    _, end = deployment.add_backlog(30, 10)
    deployment.start_worker(page_size=40)
    deployment.start_beat()
    deployment.wait_until_complete(end)
    deployment.assert_delivered_once()
    assert {request.status for request in deployment.graph.get_requests()} == {200, 403}


def test_custom_sources_start_from_a_built_in_source_or_from_a_path(deployment):
    _, end = deployment.add_backlog(30, 10)
    deployment.add_backlog(30, 10, source="directory_audits")
    app = json.loads(deployment.graph.get_records()[0])["appDisplayName"]
    deployment.start_worker(
        start_from="5m",
        sources=[
            {
                "name": "one_app",
                "base": "signins",
                "api_version": "beta",
                "filter": f"appDisplayName eq '{app}'",
            },
            {
                "name": "audits",
                "path": "auditLogs/directoryAudits",
                "time_field": "activityDateTime",
            },
        ],
    )
    deployment.wait_until_complete(end, source="one_app")
    deployment.wait_until_complete(end + 5, source="audits")
    deployment.assert_delivered_once(
        deployment.read_records(f"{QUEUE_KEY}:audits"), source="directory_audits"
    )
    expected = [
        record
        for record in deployment.graph.get_records()
        if json.loads(record)["appDisplayName"] == app
    ]
    assert Counter(deployment.read_records(f"{QUEUE_KEY}:one_app")) == Counter(expected)
    assert all(
        request.target.startswith("/beta/")
        for request in deployment.graph.get_requests(source="signins")
    )


def test_an_update_in_the_middle_of_a_read_hides_no_other_record(deployment):
    start = int(time.time()) - 4000
    alerts = [deployment.graph.add_record(start + 1 + n, source="alerts") for n in range(12)]
    deployment.set_start_from(start)
    deployment.graph.set_options(sources_without_next_link=[])
    deployment.graph.inject_fault(
        "stall", covered_time=start + 5, next_pages_only=True, count=1, delay_seconds=3
    )
    deployment.start_worker(sources="alerts", page_size=5)
    deployment.start_beat()
    first_page = deployment.wait_until(lambda: deployment.read_records(f"{QUEUE_KEY}:alerts"))
    deployment.graph.update_record(first_page[0])
    deployment.wait_until_complete(time.time() + 1, source="alerts")
    delivered = deployment.read_records(f"{QUEUE_KEY}:alerts")
    assert set(alerts) < set(delivered)
    assert deployment.assert_delivered_once(delivered, source="alerts").expected == 13


def configure_two_tenants(deployment):
    """Start live traffic in the tenants `a` and `b`, and return its first second."""
    start = deployment.start_live_traffic(20)
    deployment.graph.add_traffic(
        start,
        None,
        20,
        tenant=deployment.graph.add_tenant("b.example", client_secret="b's")["tenant"],
    )
    deployment.settings["tenants"] = [
        {"name": "a", "tenant": deployment.settings.pop("tenant")},
        {"name": "b", "tenant": "b.example", "client_secret": "b's"},
    ]
    return start


def test_a_tenant_that_fails_is_throttled_or_stalls_does_not_delay_another(deployment):
    configure_two_tenants(deployment)
    for name, fault in {"c": {"kind": 429, "retry_after": 600}, "d": {"kind": "stall"}}.items():
        tenant = f"{name}.example"
        deployment.graph.add_tenant(tenant)
        deployment.graph.inject_fault(**fault, tenant=tenant)
        deployment.settings["tenants"].append(
            {"name": name, "tenant": tenant, "sources": list(CATALOG)}
        )
    deployment.graph.update_tenant("b.example", is_secret_expired=True)
    deployment.start_worker(start_from="20d")
    deployment.start_beat()
    deployment.wait_until_complete(time.time() + 5, tenant="a")
    deployment.wait_until_complete(deployment.end_traffic(), tenant="a")
    deployment.assert_delivered_once(deployment.read_records(f"{QUEUE_KEY}:a"))
    assert deployment.get_feed(tenant="b").health.state == "failing"
    assert "expired" in deployment.get_feed(tenant="b").last_error


def test_a_removed_feed_resumes_at_its_watermark_after_other_settings_change(deployment):
    start = configure_two_tenants(deployment)
    deployment.settings["rereads"] = "4s"
    a, b = deployment.settings["tenants"]
    deployment.start_beat()
    worker = deployment.start_worker()
    deployment.wait_until_complete(start + 2, tenant="b")
    worker.stop_process()

    worker = deployment.start_worker(tenants=[a], start_from=None)
    stopped_at = deployment.get_feed(tenant="b").snapshot.state.watermark
    deployment.wait_until_complete(stopped_at + 3, tenant="a")
    assert deployment.get_feed(tenant="b").snapshot.state.watermark == stopped_at
    worker.stop_process()

    deployment.graph.update_tenant("b.example", client_secret="new")
    deployment.start_worker(
        tenants=[b | {"client_secret": "new"}, a], queue_key="moved", start_from=None
    )
    end = deployment.end_traffic()
    for entry in (a, b):
        deployment.wait_until_final(end, tenant=entry["name"])
        old, new = (
            deployment.read_records(f"{key}:{entry['name']}") for key in (QUEUE_KEY, "moved")
        )
        assert old
        assert new
        deployment.assert_delivered_once(old + new, tenant=entry["tenant"])


def test_message_traces_are_not_requested_beyond_their_retention(deployment):
    deployment.start_worker(sources="message_traces", start_from="100d")
    deployment.wait_until_complete(time.time() - 60, source="message_traces")
    assert {request.status for request in deployment.graph.get_requests()} == {200}
    assert [gap.reason for gap in deployment.get_feed("message_traces").gaps] == ["expired"]


def test_a_worker_warns_of_a_source_that_the_cloud_lacks(deployment):
    worker = deployment.start_worker(sources="signins,alerts", cloud="china")
    warning = "/alerts: Microsoft does not list this source for the cloud china"
    deployment.wait_until(lambda: warning in worker.output)
    assert worker.output.count("does not list") == 1
