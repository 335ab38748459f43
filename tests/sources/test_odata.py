"""`ODataSource` reads from the emulator over HTTPS, one `fetch_page` call per request."""

import itertools
import json
import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pytest

from exporter.emulator import Emulator
from exporter.emulator.catalog import SOURCES
from exporter.microsoft.api_client import ApiClient
from exporter.microsoft.errors import BadRequestError, RetentionError, ServiceError
from exporter.microsoft.session import HttpSession
from exporter.microsoft.tenant import Tenant
from exporter.sources.base import Query
from exporter.sources.catalog import CATALOG
from exporter.time_range import DAY_SECONDS, TimeRange, format_timestamp

START = int(time.time()) - 2 * DAY_SECONDS
TIME_RANGE = TimeRange(START, START + 600)
each_order = pytest.mark.parametrize("order", ["newest", "oldest", "shuffled"])
tenant_numbers = itertools.count()


class ReadResult(NamedTuple):
    pages: list

    @property
    def bodies(self):
        """The record bodies after deduplication by digest, as the ledger does it."""
        records = (record for page in self.pages for record in page.records)
        return sorted({digest: body for body, _, _, digest in records}.values())

    @property
    def truncated_seconds(self):
        return {second for page in self.pages for second in page.truncated_seconds}


class SourceHarness:
    """One source of a new tenant, so that tests can share the emulator."""

    def __init__(self, graph, session, source_name):
        self.graph, self.spec = graph, CATALOG[source_name]
        tenant_id = f"tenant{next(tenant_numbers)}.example"
        settings = graph.add_tenant(tenant_id)
        self.feed = {"tenant": tenant_id, "source": source_name}
        tenant = Tenant(
            id=tenant_id,
            name=tenant_id,
            cloud="global",
            api_url=graph.api_url,
            management_url=graph.management_url,
            login_url=graph.login_url,
            client_id=settings["client_id"],
            credential_kind="client_secret",
            credential=settings["client_secret"],
        )
        self.client = ApiClient(tenant, session)

    def add_records(self, record_count, start=START + 10, seconds=100, **options):
        rate = record_count / seconds
        self.graph.add_traffic(start, start + seconds, rate, **self.feed, **options)

    def get_expected_bodies(self, time_range=TIME_RANGE):
        return sorted(self.graph.get_records(*time_range, **self.feed))

    def get_requests(self):
        return self.graph.get_requests(**self.feed)

    def iterate_pages(self, time_range=TIME_RANGE, page_size=None, **query_fields):
        source = self.spec.create_source(self.client, page_size or self.spec.page_size)
        query = Query(time_range, **{"identity": self.spec.identity} | query_fields)
        page = source.fetch_page(query, None).decode_page()
        yield page
        while page.next_cursor is not None:
            page = source.fetch_page(query, page.next_cursor).decode_page()
            yield page

    def read_range(self, *args, **kwargs):
        return ReadResult(list(self.iterate_pages(*args, **kwargs)))

    def assert_complete_read(self, time_range=TIME_RANGE, **kwargs):
        result = self.read_range(time_range, **kwargs)
        assert result.bodies == self.get_expected_bodies(time_range)
        assert not result.truncated_seconds
        return result


@pytest.fixture(scope="module")
def shared_emulator():
    with Emulator() as emulator:
        yield emulator


@pytest.fixture
def graph(shared_emulator):
    shared_emulator.clear_faults()
    shared_emulator.set_options(
        order="newest",
        pretty_print=False,
        short_page_probability=0,
        empty_page_probability=0,
        sources_without_next_link=["alerts", "incidents"],
    )
    return shared_emulator


@pytest.fixture
def create_harness(graph):
    with HttpSession(10, Path(graph.ca_bundle)) as session:
        yield lambda source_name="signins": SourceHarness(graph, session, source_name)


@pytest.mark.parametrize("source_name", SOURCES)
def test_each_source_returns_exactly_its_range(create_harness, source_name):
    harness = create_harness(source_name)
    harness.add_records(140, START - 50, seconds=700)
    result = harness.assert_complete_read(page_size=40, must_confirm_end=True)
    assert [request.status for request in harness.get_requests()] == [200] * len(result.pages)
    assert all(abs(page.server_time - time.time()) < 60 for page in result.pages)


def test_source_reports_whether_it_has_a_token(create_harness):
    harness = create_harness()
    source = harness.spec.create_source(harness.client, 10)
    assert not source.is_authenticated
    source.authenticate_client()
    assert source.is_authenticated


@each_order
def test_short_and_empty_pages_do_not_end_a_read(graph, create_harness, order):
    graph.set_options(order=order, short_page_probability=0.4, empty_page_probability=0.3)
    harness = create_harness()
    harness.add_records(200)
    harness.assert_complete_read(page_size=30)


@each_order
@pytest.mark.parametrize("identical_timestamps", [False, True])
@pytest.mark.parametrize("source_name", ["incidents", "alerts"])
def test_full_page_without_link_is_continued(
    graph, create_harness, source_name, identical_timestamps, order
):
    graph.set_options(order=order)
    harness = create_harness(source_name)
    harness.add_records(400, seconds=500)
    harness.add_records(120, START + 300, seconds=1, identical_timestamps=identical_timestamps)
    result = harness.assert_complete_read(page_size=50)
    assert len(result.bodies) == 520
    assert result.pages[0].has_more_records
    assert len(result.pages) < (70 if order == "shuffled" else 25)


@each_order
def test_capped_second_is_split_by_hidden_time(graph, create_harness, order):
    graph.set_options(order=order, sources_without_next_link=["signins"])
    harness = create_harness()
    harness.add_records(300, seconds=2)
    harness.assert_complete_read(page_size=50)


def test_tie_beyond_skip_limit_is_reported_only_by_its_own_slice(create_harness):
    harness = create_harness("incidents")
    harness.add_records(60)
    other_bodies = harness.get_expected_bodies()
    harness.add_records(600, START + 300, seconds=1, identical_timestamps=True)
    result = harness.read_range()
    assert result.truncated_seconds == {START + 300}
    assert len(result.bodies) == 60 + 550
    assert set(other_bodies) < set(result.bodies)
    harness.assert_complete_read(TimeRange(START, START + 300))


@pytest.mark.parametrize("source_name", ["signins", "provisioning", "directory_audits"])
@pytest.mark.parametrize("page_size", [1, 6])
def test_tie_that_exactly_fills_a_page_is_no_gap(create_harness, source_name, page_size):
    harness = create_harness(source_name)
    harness.add_records(page_size, seconds=1, identical_timestamps=True)
    harness.assert_complete_read(page_size=page_size, must_confirm_end=True)


@each_order
@pytest.mark.parametrize("page_number", [1, 3, 5])
@pytest.mark.parametrize("source_name", ["signins", "provisioning"])
def test_final_read_recovers_from_short_page_without_link(
    graph, create_harness, source_name, page_number, order
):
    graph.set_options(order=order)
    harness = create_harness(source_name)
    harness.add_records(500)
    graph.inject_fault("truncated_page", page_number=page_number, count=1)
    harness.assert_complete_read(page_size=100, must_confirm_end=True)
    assert "truncated_page" in {request.fault for request in harness.get_requests()}


@each_order
def test_final_read_continues_while_each_query_ends_early(graph, create_harness, order):
    graph.set_options(order=order)
    harness = create_harness()
    harness.add_records(500)
    graph.inject_fault("truncated_page", page_number=2)
    harness.assert_complete_read(page_size=50, must_confirm_end=True)


@each_order
def test_any_read_verifies_a_full_last_page(graph, create_harness, order):
    graph.set_options(order=order)
    harness = create_harness()
    harness.add_records(500)
    graph.inject_fault("truncated_page", page_number=3, page_size=100, count=1)
    harness.assert_complete_read(page_size=100)


@pytest.mark.parametrize("order", ["newest", "oldest"])
@pytest.mark.parametrize(
    ("traffic", "expected_verifications"),
    [
        ({"record_count": 5, "start": START - 200}, [False]),
        ({"record_count": 1}, [False, True]),
        ({"record_count": 50}, [False, True]),
        ({"record_count": 250}, [False, False, False, True]),
        ({"record_count": 1220, "start": START - 5, "seconds": 610}, [False] * 13),
    ],
    ids=["empty", "one record", "one page", "three pages", "dense"],
)
def test_confirmation_costs_at_most_one_request(
    graph, create_harness, order, traffic, expected_verifications
):
    graph.set_options(order=order)
    harness = create_harness()
    harness.add_records(**traffic)
    result = harness.assert_complete_read(page_size=100, must_confirm_end=True)
    assert [page.is_verification for page in result.pages] == expected_verifications
    assert not any(page.is_verification for page in harness.iterate_pages(page_size=100))


@each_order
@pytest.mark.parametrize("max_page_size", [100, 5000])
def test_rejected_link_is_avoided_with_another_page_size(
    graph, create_harness, order, max_page_size
):
    graph.set_options(order=order)
    harness = create_harness("message_traces")
    harness.spec = replace(harness.spec, page_size=max_page_size)
    harness.add_records(160)
    harness.add_records(150, START + 50, seconds=1, identical_timestamps=True)
    graph.inject_fault("rejected_link", page_number=2)
    result = harness.assert_complete_read(page_size=100)
    assert len(result.bodies) == 310
    assert [page.status_code for page in result.pages].count(400) == 1


def test_rejection_of_every_link_raises_after_several_page_sizes(graph, create_harness):
    harness = create_harness("incidents")
    graph.set_options(sources_without_next_link=[])
    harness.add_records(120)
    graph.inject_fault(400, next_pages_only=True)
    with pytest.raises(BadRequestError):
        harness.read_range(page_size=20)
    first_requests = [request for request in harness.get_requests() if not request.is_next_page]
    assert [request.top for request in first_requests] == [20, 50, 19, 15, 12, 6]


def test_rejected_first_page_raises(graph, create_harness):
    graph.inject_fault(400)
    with pytest.raises(BadRequestError):
        create_harness().read_range()


def test_link_loop_raises(graph, create_harness):
    harness = create_harness()
    harness.add_records(30)
    graph.inject_fault("link_loop")
    with pytest.raises(ServiceError, match="leads in a loop"):
        harness.read_range(page_size=10)


def test_oversized_page_is_requested_with_a_quarter_of_top(graph, create_harness):
    harness = create_harness()
    harness.add_records(300)
    graph.inject_fault("oversized", top_above=250)
    harness.assert_complete_read()
    assert [request.top for request in harness.get_requests()] == [1000, 250, 250]


@pytest.mark.parametrize("source_name", ["signins", "provisioning"])
def test_retention_error_propagates_and_retention_start_limits_padding(
    graph, create_harness, source_name
):
    harness = create_harness(source_name)
    harness.add_records(30)
    graph.inject_fault("retention_error", retention_start=START)
    with pytest.raises(RetentionError):
        harness.read_range()
    harness.assert_complete_read(retention_start=START, must_confirm_end=True)
    harness.assert_complete_read(
        TimeRange(START, START + 1), retention_start=START, is_isolated=True
    )


def test_update_between_offset_pages_hides_no_other_record(graph, create_harness):
    graph.set_options(sources_without_next_link=[])
    harness = create_harness("alerts")
    bodies = [graph.add_record(START + index, **harness.feed) for index in range(12)]
    graph.update_record(bodies[-1], after_requests=1)
    assert harness.read_range(page_size=5).bodies == sorted(bodies)


@each_order
@pytest.mark.parametrize("fault_options", [{}, {"count": 1}, {"probability": 0.5}], ids=str)
@pytest.mark.parametrize("source_name", ["signins", "message_traces", "incidents"])
def test_ignored_filter_returns_no_record_of_another_slice(
    graph, create_harness, source_name, fault_options, order
):
    graph.set_options(order=order)
    harness = create_harness(source_name)
    harness.add_records(80, START, seconds=80)
    graph.inject_fault("ignored_filter", **fault_options)
    for time_range in TimeRange(START, START + 80).split_evenly(2):
        result = harness.assert_complete_read(time_range, must_confirm_end=True)
        assert len(result.pages) < 120


@pytest.mark.parametrize("is_filter_ignored_once", [False, True])
@pytest.mark.parametrize(
    "displayed_time", [START - 5000, START + 400 * DAY_SECONDS, 1], ids=["past", "future", "1970"]
)
@pytest.mark.parametrize("source_name", ["directory_audits", "message_traces"])
def test_misdated_record_is_delivered_as_out_of_range(
    graph, create_harness, source_name, displayed_time, is_filter_ignored_once
):
    harness = create_harness(source_name)
    harness.add_records(20, START - 100, seconds=200)
    body = json.dumps({"id": "a", harness.spec.time_field: format_timestamp(displayed_time)})
    graph.add_record(START + 5, body.encode(), **harness.feed)
    if is_filter_ignored_once:
        graph.inject_fault("ignored_filter", count=1)
    pages = harness.assert_complete_read().pages
    out_of_range_bodies = [record[0] for page in pages for record in page.records if record[2]]
    assert out_of_range_bodies == [body.encode()]


@pytest.mark.parametrize("source_name", ["signins", "provisioning"])
@pytest.mark.parametrize("offset_seconds", [-2, -1, 1])
def test_isolated_read_avoids_failing_adjacent_second(
    graph, create_harness, source_name, offset_seconds
):
    harness = create_harness(source_name)
    harness.add_records(100, START - 5, seconds=10)
    graph.inject_fault(500, covered_time=START)
    second = START + offset_seconds
    harness.assert_complete_read(
        TimeRange(second, second + 1), page_size=4, is_isolated=True, must_confirm_end=True
    )


def test_isolated_read_returns_records_before_older_part_fails(graph, create_harness):
    harness = create_harness("directory_audits")
    harness.add_records(100, START - 5, seconds=10)
    graph.inject_fault(500, covered_time=START - 0.5)
    time_range, pages = TimeRange(START, START + 1), []
    with pytest.raises(ServiceError):
        pages.extend(harness.iterate_pages(time_range, page_size=5, is_isolated=True))
    assert ReadResult(pages).bodies == harness.get_expected_bodies(time_range)


@pytest.mark.parametrize("update_kind", ["authentication_details", "conditional_access"])
def test_corrected_signin_is_a_new_version_except_under_format_1_identity(
    graph, create_harness, update_kind
):
    harness = create_harness()
    body = graph.add_record(START, **harness.feed)

    def read_digests():
        identities = [harness.spec.identity, harness.spec.format_1_identity]
        return [harness.read_range(identity=each).pages[0].records[0][3] for each in identities]

    digest, format_1_digest = read_digests()
    graph.set_options(pretty_print=True)
    assert read_digests() == [digest, format_1_digest]
    graph.update_record(body, update_kind=update_kind)
    updated_digest, updated_format_1_digest = read_digests()
    assert updated_digest != digest
    assert updated_format_1_digest == format_1_digest
