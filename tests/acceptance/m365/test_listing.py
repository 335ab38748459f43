"""Listings: their limits, their paging, and re-reads for late and grown blobs."""

from collections import Counter

import pytest

from exporter.emulator import TENANT, TENANT_DOMAIN
from exporter.pipeline.direct import read_pages
from exporter.time_range import DAY_SECONDS, TimeRange


def test_the_default_start_stays_within_the_limits_of_a_listing(feed):
    feed.settings["start_from"] = None
    feed.add_traffic(7 * DAY_SECONDS - 600, 7 * DAY_SECONDS - 700, 0.001, records_per_blob=50)
    status = feed.read_due_slices()
    feed.assert_delivered_once()
    listings = feed.get_requests("listing")
    assert all(request.end - request.start <= DAY_SECONDS for request in listings)
    assert {request.status for request in feed.get_requests()} == {200}
    assert (status.health.state, status.gaps) == ("ok", [])


def test_paging_follows_every_spelling_with_the_guid_as_publisher(feed):
    feed.tenant = feed.selector["tenant"] = TENANT
    feed.settings["tenant"] = TENANT_DOMAIN
    feed.graph.set_options(listing_page_size=2)
    feed.add_traffic(600, 100, 2, records_per_blob=10)
    feed.read_due_slices()
    feed.assert_delivered_once()
    assert max(request.page_number for request in feed.get_requests("listing")) >= 10
    assert {request.publisher_id for request in feed.get_requests()} == {TENANT}


def test_a_long_listing_is_split_into_slices_for_parallel_readers(feed):
    feed.add_traffic(1000, 600, 1, records_per_blob=2)
    feed.read_due_slices()
    feed.assert_delivered_once()
    assert 12 <= len(feed.get_requests("listing")) <= 35
    assert len(feed.get_requests("blob")) <= 310


def test_many_blobs_in_one_second_are_all_read(feed):
    feed.graph.set_options(listing_page_size=40)
    feed.add_traffic(600, 1, 100, records_per_blob=1)
    feed.read_due_slices()
    assert feed.assert_delivered_once().expected == len(feed.get_requests("blob")) == 100


def test_rereads_find_late_and_grown_blobs_and_download_no_blob_twice(feed):
    feed.settings["rereads"] = "1s,3s"
    lateness = {"late_fraction": 0.3, "grown_fraction": 0.3, "late_seconds": 3}
    feed.add_traffic(2, 2, 100, records_per_blob=10, **lateness)
    feed.add_blob(1, [])
    status = feed.read_until(lambda status: status.final_until >= feed.now)
    feed.assert_delivered_once()
    assert sum(status.get_labeled_counters("late").values()) > 0
    assert set(Counter(request.content_id for request in feed.get_requests("blob")).values()) == {1}


@pytest.mark.parametrize(("code", "endpoint"), [("AF20031", "listing"), ("AF20050", "blob")])
def test_a_stale_link_restarts_the_listing(feed, code, endpoint):
    feed.graph.set_options(listing_page_size=2)
    feed.add_traffic(600, 10, 5, records_per_blob=10)
    page_filter = {"page_number": 2} if endpoint == "listing" else {}
    feed.graph.inject_fault(
        "management_error", code=code, endpoint=endpoint, count=1, **page_filter
    )
    assert feed.read_due_slices().health.state == "ok"
    assert any(request.fault for request in feed.get_requests())
    feed.assert_delivered_once()


def test_a_link_loop_fails_the_slice(feed):
    feed.graph.set_options(listing_page_size=2)
    feed.add_traffic(600, 10, 5, records_per_blob=10)
    feed.graph.inject_fault("link_loop")
    assert "earlier pages" in feed.read_due_slices().health.detail
    feed.graph.clear_faults()
    assert feed.retry_failed_slices().health.state == "ok"
    feed.assert_delivered_once()


def test_a_listing_that_has_aged_out_is_clamped_and_stalls_nothing(feed):
    feed.settings["start_from"] = None
    feed.add_blob(6 * DAY_SECONDS, 5)
    oldest_second = feed.now - 7 * DAY_SECONDS + 310
    feed.graph.inject_fault("management_error", code="AF20055", covered_time=oldest_second, count=1)
    feed.read_due_slices()
    assert feed.retry_failed_slices().health.state == "ok"
    feed.assert_delivered_once()


def test_a_direct_call_splits_a_range_of_more_than_a_day(feed):
    records = feed.add_blob(3 * DAY_SECONDS, 2) + feed.add_blob(60, 2)
    pages = read_pages(feed.runtime, TimeRange(feed.now - 4 * DAY_SECONDS, feed.now))
    assert sorted(record[0] for page in pages for record in page) == sorted(records)
