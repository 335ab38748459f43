import pytest
import requests

from tests.emulator.client import NEXT_LINK, START, format_bound


def test_each_fault_kind_alters_the_response(graph, client):
    graph.add_traffic(START, START + 10)

    def get_faulty_response(kind, **options):
        graph.inject_fault(kind, count=1, origin="https://localhost:1", **options)
        return client.get_page(timeout=0.2 if "stall" in str(kind) else 10, allow_redirects=False)

    for kind in ["reset", "stall", "stall_body", "truncated_body"]:
        with pytest.raises(requests.RequestException):
            get_faulty_response(kind)
    assert get_faulty_response(429, retry_after=2.128).headers["Retry-After"] == "2.128"
    assert (
        get_faulty_response(503, retry_after=2, retry_after_as_date=True)
        .headers["Retry-After"]
        .endswith("GMT")
    )
    assert get_faulty_response("not_json").text.startswith("<html>")
    assert "value" not in get_faulty_response("no_value").json()
    assert len(get_faulty_response("partial").json()["value"]) == 5
    assert (looping := get_faulty_response("link_loop")).json()[NEXT_LINK] == looping.url
    assert (
        get_faulty_response("cross_origin_link")
        .json()[NEXT_LINK]
        .startswith("https://localhost:1/")
    )
    assert get_faulty_response("redirect").headers["Location"].startswith("https://localhost:1/")
    assert len(get_faulty_response("oversized").content) > 64 * 2**20
    assert graph.audit_records(client.read_records()).ok

    graph.inject_fault(500, covered_time=START + 50)
    graph.inject_fault("expired_skip_token")
    assert (client.get_page().status_code, client.get_page(end=START + 49, top=2).status_code) == (
        500,
        200,
    )
    with pytest.raises(requests.HTTPError, match="410"):
        client.read_records(end=START + 49, top=2)
    graph.clear_faults()
    assert graph.audit_records(client.read_records(top=2)).ok


def test_covered_time_is_compared_with_the_exact_filter_bounds(graph, client):
    graph.inject_fault(500, covered_time=START)
    just_before = format_bound(START - 1).replace("+00:00", ".9999999Z")
    assert client.get_page(START - 1, just_before).status_code == 200
    assert client.get_page(START - 1, START).status_code == 500
    # The bounds of provisioning are exclusive.
    assert client.get_page(START - 1, START, "provisioning").status_code == 200
    assert client.get_page(START, START + 1, "provisioning").status_code == 200
    assert client.get_page(just_before, START + 1, "provisioning").status_code == 500


def test_truncated_page_ends_a_read_early(graph, client):
    for source in ["signins", "risk_detections"]:
        graph.add_traffic(START, START + 10, 10, source=source)
        for page_number, expected_count in [(1, 10), (3, 50), (5, 90)]:
            graph.inject_fault("truncated_page", page_number=page_number, count=1)
            assert client.read_records(START + 50, source=source) == []  # Does not use the count.
            assert len(client.read_records(source=source, top=20)) == expected_count
            assert len(client.read_records(source=source, top=20)) == 100
    graph.inject_fault("truncated_page", probability=0.3, page_size=0)
    record_counts = {len(client.read_records(top=20)) for _ in range(20)}
    assert {0, 100} < record_counts <= set(range(0, 101, 20))


def test_rejected_link_persists_until_the_page_boundary_changes(graph, client):
    for source in ["message_traces", "risk_detections"]:
        graph.add_traffic(START, START + 1, 150, source=source, identical_timestamps=True)
        graph.replace_faults("rejected_link", page_number=3)
        for top in [50, 50, 25]:
            with pytest.raises(requests.HTTPError, match="400"):
                client.read_records(source=source, top=top)
        records = client.read_records(source=source, top=49)
        assert graph.audit_records(records, source=source).ok
        graph.replace_faults("rejected_link", record=records[48])
        assert client.read_records(source=source, top=50) == records
        with pytest.raises(requests.HTTPError, match="400"):
            client.read_records(source=source, top=49)


def test_ignored_filter_applies_to_all_pages_of_a_read(graph, client):
    for source in ["directory_audits", "risk_detections"]:
        graph.add_traffic(START, START + 20, source=source)
        graph.inject_fault("ignored_filter", count=1)
        records = client.read_records(START, START + 4, source, top=6)
        assert graph.audit_records(records, source=source).ok
        assert len(client.read_records(START, START + 4, source, top=6)) == 5
