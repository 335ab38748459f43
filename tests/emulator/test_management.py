"""The Management Activity API, read with plain MSAL and requests."""

import json
import time
from datetime import UTC, datetime

import msgspec
import pytest

from exporter.emulator import ROLES, TENANT, TENANT_DOMAIN
from exporter.emulator.catalog import MANAGEMENT_SOURCES
from exporter.emulator.local import wait_until
from tests.emulator.client import DAY, START, Client

SOURCE = "m365_exchange"


class ManagementClient(Client):
    def __init__(self, settings):
        super().__init__(settings)
        self.acquire_token(scope=settings["management_url"])

    def send_request(self, action, source=SOURCE, tenant=TENANT, **parameters):
        url = f"{self.settings['management_url']}/api/v1.0/{tenant}/activity/feed/subscriptions"
        defaults = {
            "contentType": MANAGEMENT_SOURCES[source].content_type,
            "PublisherIdentifier": TENANT,
        }
        method = "POST" if action in ("start", "stop") else "GET"
        return self.session.request(method, f"{url}/{action}", params=defaults | parameters)

    def get_listing(self, start=START, end=START + 100, **parameters):
        bounds = {"startTime": format_time(start), "endTime": format_time(end)}
        return self.send_request("content", **bounds | parameters)

    def list_blobs(self, *args, **kwargs):
        response, blobs = self.get_listing(*args, **kwargs), []
        while True:
            response.raise_for_status()
            blobs += response.json()
            link = response.headers.get("NextPageUri") or response.headers.get("NextPageUrl")
            if not link:
                return sorted(blobs, key=lambda blob: blob["contentCreated"])
            response = self.session.get(link)

    def download_records(self, *args, **kwargs):
        return [
            bytes(record)
            for blob in self.list_blobs(*args, **kwargs)
            for record in msgspec.json.decode(
                self.session.get(blob["contentUri"]).content, type=list[msgspec.Raw]
            )
        ]


def format_time(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat().removesuffix("+00:00")


def get_error(response):
    return response.status_code, response.json()["error"]["code"]


@pytest.fixture
def management(graph):
    return ManagementClient(graph.get_settings())


def test_each_source_serves_its_records_once_across_pages(graph, management):
    graph.set_options(listing_page_size=2)
    for source in MANAGEMENT_SOURCES:
        graph.add_traffic(START, START + 100, 2, source=source, records_per_blob=30)
        graph.add_blob(START + 50, 3, source=source)
        records = management.download_records(source=source)
        assert len(records) == graph.count_records(source=source) == 203
        assert graph.audit_records(records, source=source).ok


def test_token_of_one_audience_is_refused_by_the_other(graph, client, management):
    assert graph.management_url != graph.api_url
    assert management.get_page().status_code == 401
    management.session.headers["Authorization"] = client.session.headers["Authorization"]
    assert management.get_listing().status_code == 401


def test_invalid_requests_get_their_error_codes(graph, management):
    graph.add_tenant("other.example")
    now = time.time()
    for code, parameters in [
        ("AF20001", {"contentType": None}),
        ("AF20002", {"startTime": "yesterday"}),
        ("AF20002", {"PublisherIdentifier": TENANT_DOMAIN}),
        ("AF20010", {"tenant": graph.get_tenant_guid("other.example")}),
        ("AF20011", {"tenant": TENANT.replace("1", "3")}),
        ("AF20013", {"tenant": TENANT_DOMAIN}),
        ("AF20020", {"contentType": "Audit.Teams"}),
        ("AF20030", {"endTime": None}),
        ("AF20031", {"nextPage": "x"}),
        ("AF20055", {"start": now - 7 * DAY - 1, "end": now - 7 * DAY + 60}),
    ]:
        assert get_error(management.get_listing(**parameters)) == (400, code)


def test_missing_permission_and_disabled_auditing_are_reported(graph):
    graph.update_tenant(roles=ROLES - {"ActivityFeed.ReadDlp"})
    management = ManagementClient(graph.get_settings())
    assert management.get_listing().ok
    assert get_error(management.get_listing(source="m365_dlp")) == (401, "AF10001")
    graph.update_tenant(is_auditing_enabled=False)
    assert f"Tenant {TENANT} does not exist" in management.send_request("list").text


def test_new_subscription_has_no_earlier_content_and_delays_other_starts(graph, management):
    graph.add_blob(START)
    graph.set_subscription("missing")
    assert len(management.send_request("list").json()) == 4
    assert get_error(management.get_listing()) == (400, "AF20022")
    assert management.send_request("start").json()["status"] == "enabled"
    assert management.list_blobs() == []
    response = management.send_request("start", "m365_dlp")
    assert get_error(response) == (403, "429")
    assert "15m 0s" in response.text or "14m 5" in response.text
    graph.set_options(subscription_start_interval_seconds=0)
    assert get_error(management.send_request("start")) == (400, "AF20024")


def test_disabled_subscription_loses_content_until_its_restart(graph, management):
    graph.add_traffic(START, START + 100, source=SOURCE)
    graph.set_subscription("disabled", since=START + 40)
    assert get_error(management.get_listing()) == (400, "AF20023")
    assert management.send_request("start").ok
    assert len(management.download_records()) == 40
    assert management.send_request("stop").ok
    assert graph.get_subscriptions()[SOURCE] == "disabled"


def test_window_over_24_hours_gets_a_partial_result(graph, management):
    graph.add_blob(START - DAY)
    recent_records = graph.add_blob(START)
    assert management.download_records(START - DAY, START + 1) == recent_records


def test_next_page_header_varies_and_its_link_lacks_the_publisher(graph, management):
    graph.set_options(listing_page_size=1)
    graph.add_traffic(START, START + 100, source=SOURCE, records_per_blob=10)
    headers = [dict(management.get_listing().headers) for _ in range(3)]
    link = headers[0]["NextPageUri"]
    assert link == headers[1]["NextPageUrl"] == headers[2]["nextpageuri"]
    assert "/api/v1/" in link
    assert "publisher" not in link.lower()


def test_window_cuts_only_the_blobs_at_its_bounds(graph, management):
    graph.add_traffic(START, START + 100, source=SOURCE, records_per_blob=20, precompressed=True)
    whole_blobs, cut_blobs = management.list_blobs(), management.list_blobs(START + 10, START + 90)
    is_equal = [whole == cut for whole, cut in zip(whole_blobs, cut_blobs, strict=True)]
    assert is_equal == [False, True, True, True, False]
    records = management.download_records(START + 10, START + 90)
    assert graph.audit_records(records, START + 10, START + 90, source=SOURCE).ok
    graph.set_options(window_dependent_blobs=False, compress_blobs=True)
    assert management.list_blobs(START + 10, START + 90) == whole_blobs[:4]
    assert len(management.download_records()) == 100


@pytest.mark.parametrize(
    ("delay_option", "early_count"), [("late_fraction", 0), ("grown_fraction", 5)]
)
def test_delayed_records_appear_under_a_new_id(graph, management, delay_option, early_count):
    late_seconds = time.time() - START + 2
    options = {delay_option: 1, "late_seconds": late_seconds, "records_per_blob": 10}
    graph.add_traffic(START, START + 0.1, 100, source=SOURCE, **options)
    early_blobs = management.list_blobs()
    assert len(management.download_records()) == early_count
    wait_until(lambda: len(management.download_records()) == 10)
    (blob,) = management.list_blobs()
    assert blob["contentId"] not in [early_blob["contentId"] for early_blob in early_blobs]


def test_audit_expects_one_copy_of_a_duplicate_in_any_key_order(graph, management):
    start = START - 5 * DAY
    graph.add_traffic(
        start,
        start + 100,
        source=SOURCE,
        duplicate_fraction=1,
        repeated_fraction=1,
        repeat_delay_seconds=5 * DAY,
        reorder_duplicate_keys=True,
    )
    originals = management.download_records(start, start + 100)[:100]
    repeats = management.download_records()[:100]
    assert not set(originals) & set(repeats)
    assert list(map(json.loads, originals)) == list(map(json.loads, repeats))
    assert graph.count_records(source=SOURCE) == 100
    assert graph.audit_records(repeats, source=SOURCE).ok
    assert graph.audit_records(originals + repeats, source=SOURCE).repeated == 100
    assert len(management.download_records()) == 200


def test_record_can_be_days_older_than_its_blob(graph, management):
    graph.add_traffic(START, START + 1, source=SOURCE, record_age_seconds=5 * DAY)
    (record,) = management.download_records()
    assert json.loads(record)["CreationTime"] == format_time(START - 5 * DAY)


def test_unknown_invalid_and_expired_blobs_get_their_error_codes(graph, management):
    graph.add_blob(START)
    url = management.list_blobs()[0]["contentUri"]
    assert get_error(management.session.get(url + "9")) == (404, "AF20050")
    assert get_error(management.session.get(url.replace("$", "%24"))) == (400, "AF20052")
    graph.set_options(retention_days=0.01)
    assert get_error(management.session.get(url)) == (400, "AF20051")


def test_fault_with_covered_time_applies_to_one_blob(graph, management):
    graph.add_traffic(START, START + 100, source=SOURCE, records_per_blob=50)
    graph.inject_fault(
        "cross_origin_blob", origin=graph.login_url, covered_time=START + 70, count=1
    )
    urls = [blob["contentUri"] for blob in management.list_blobs()]
    assert [url.startswith(graph.login_url) for url in urls] == [False, True]
    urls = [blob["contentUri"] for blob in management.list_blobs()]
    graph.inject_fault("truncated_json", endpoint="blob", covered_time=START + 70)
    assert [management.session.get(url).text[-2:] == "}]" for url in urls] == [True, False]
    graph.replace_faults("management_error", code="AF50005")
    assert get_error(management.session.get(urls[0])) == (500, "AF50005")


def test_throttling_is_a_403_and_starts_earlier_without_a_publisher(graph, management):
    graph.set_options(enforce_quota=True)
    responses = [management.get_listing(PublisherIdentifier=None) for _ in range(21)]
    assert responses[19].ok
    assert get_error(responses[20]) == (403, "AF429")
    assert management.get_listing().ok


def test_latency_applies_to_each_request(graph, management):
    graph.set_options(management_latency_seconds=0.2)
    management.get_listing()
    (request,) = graph.get_requests(endpoint="listing")
    assert request.response_time - request.time >= 0.19
    assert request.publisher_id == TENANT
