import json

from exporter.emulator.catalog import SOURCES
from tests.emulator.client import NEXT_LINK, START


def test_each_source_serves_its_own_records_in_pages(graph, client):
    graph.set_options(sources_without_next_link=[])
    for source in SOURCES:
        graph.add_traffic(START, START + 10, 12, source=source)
    client.session.headers["Prefer"] += ", odata.maxpagesize=50"
    for source, spec in SOURCES.items():
        records = client.read_records(source=source, top=None if spec.default_page_size else 50)
        audit = graph.audit_records(records, source=source)
        assert (audit.ok, audit.expected) == (True, 120), source
        log = [
            (request.record_count, request.is_next_page, request.start)
            for request in graph.get_requests(source=source)
        ]
        assert log == [(50, False, START - 1), (50, True, START - 1), (20, True, START - 1)]
    assert len({request.connection_id for request in graph.get_requests()}) == 1


def test_announcements_have_pages_of_100_and_top_caps_their_result(graph, client):
    graph.add_traffic(START, START + 10, 12, source="service_messages")
    assert len(client.get_page(source="service_messages").json()["value"]) == 100
    assert len(client.read_records(source="service_messages", top=50)) == 50


def test_short_empty_and_shuffled_pages_contain_each_record_once(graph, client):
    graph.add_traffic(START, START + 10, 10, record_size=200)
    graph.add_traffic(START + 2, START + 6, 0.5, record_size=50_000)
    graph.add_record(START + 3, b'{"n": 1.50, "text": "\\u00e9 \\/"}')
    for order in ["newest", "oldest", "shuffled"]:
        graph.set_options(
            order=order, pretty_print=True, short_page_probability=0.5, empty_page_probability=0.3
        )
        records = client.read_records(top=10)
        assert graph.audit_records(records).ok
        times = [t for record in records if (t := json.loads(record).get("createdDateTime"))]
        assert (times == sorted(times, reverse=True)) == (order == "newest")
    assert b"\n" in records[0]
    assert {0, 10} < {request.record_count for request in graph.get_requests()}
    assert [len(record) for record in graph.get_records()[:-1]] == [200] * 100 + [50_000] * 2


def test_alerts_and_incidents_omit_the_next_link_and_limit_skip(graph, client):
    graph.set_options(short_page_probability=1)
    for source in ["alerts", "incidents"]:
        graph.add_traffic(START, START + 1, 600, source=source)
        page = client.get_page(source=source, top=50).json()
        assert (len(page["value"]), NEXT_LINK in page) == (50, False)
        assert (
            client.get_page(source=source, top=50, orderby="lastUpdateDateTime asc").json() == page
        )
        assert len(client.read_records(source=source, top=50, skip=500)) == 50
        assert client.get_page(source=source, top=50, skip=501).status_code == 400
    assert NEXT_LINK in client.get_page(source="incidents").json()

    graph.set_options(sources_without_next_link=["signins"], short_page_probability=0)
    assert len(client.read_records(source="incidents", top=50)) == 600
    graph.add_traffic(START, START + 30)
    assert len(client.read_records(top=10)) == 10
    assert client.get_page(top=10, skip=10).status_code == 400
