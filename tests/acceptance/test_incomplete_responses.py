"""Responses that omit or add records without an error. Each case is a feed of one deployment."""

import time

import pytest

from tests.acceptance.support import wait_until_read
from tests.deployment import QUEUE_KEY, Deployment

BACKLOG_AGE_SECONDS = 49 * 3600
"""Beyond the last default re-read, so that no later read can repair the first."""


@pytest.fixture(scope="module")
def faulty_deployment(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("deployment")) as deployment:
        graph, start = deployment.graph, int(time.time()) - BACKLOG_AGE_SECONDS
        for source in ("alerts", "incidents"):
            graph.add_traffic(start, start + 200, 2, source=source)
            graph.add_traffic(
                start + 99, start + 100, 120, source=source, identical_timestamps=True
            )

        graph.add_traffic(start, start + 250, 2)
        graph.inject_fault("truncated_page", source="signins", page_number=3, count=1)

        traces = {"source": "message_traces"}
        graph.add_traffic(start, start + 160, 1, **traces)
        graph.add_traffic(start + 200, start + 201, 150, identical_timestamps=True, **traces)
        graph.inject_fault("rejected_link", **traces)

        for index in range(20):
            graph.add_record(start + index * 60, source="directory_audits")

        deployment.set_start_from(start)
        deployment.settings |= {
            "sources": "alerts,incidents,signins,message_traces,directory_audits",
            "page_size": 100,
            "rereads": None,
        }
        deployment.start_worker()
        yield deployment


def assert_fault_applied(deployment, source):
    assert any(request.fault for request in deployment.graph.get_requests(source=source))


@pytest.mark.parametrize("source", ["alerts", "incidents"])
def test_records_after_a_full_page_without_a_next_link_arrive(faulty_deployment, source):
    audit = faulty_deployment.wait_until_delivered(f"{QUEUE_KEY}:{source}", source=source)
    assert audit.expected == 520


def test_records_after_a_short_page_without_a_next_link_arrive(faulty_deployment):
    assert faulty_deployment.wait_until_delivered().expected == 500
    assert_fault_applied(faulty_deployment, "signins")


def test_records_after_a_next_link_that_always_gets_400_arrive(faulty_deployment):
    source = "message_traces"
    audit = faulty_deployment.wait_until_delivered(f"{QUEUE_KEY}:{source}", source=source)
    assert audit.expected == 310
    assert_fault_applied(faulty_deployment, source)


def test_an_ignored_time_filter_repeats_no_record(faulty_deployment):
    source = "directory_audits"
    key = f"{QUEUE_KEY}:{source}"
    faulty_deployment.wait_until_delivered(key, source=source)
    wait_until_read(faulty_deployment, time.time() - 3600, source=source)
    faulty_deployment.graph.inject_fault("ignored_filter", source=source)
    faulty_deployment.start_beat()
    wait_until_read(faulty_deployment, time.time(), source=source)
    assert faulty_deployment.wait_until_delivered(key, source=source).expected == 20
    assert_fault_applied(faulty_deployment, source)
