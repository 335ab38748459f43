import json
from datetime import UTC, datetime

from tests.emulator.client import DAY, NEXT_LINK, START


def test_queries_that_graph_rejects_are_rejected(graph, client):
    responses = [
        client.get_page(extra_filter="createdDateTime lt 2030-01-01T00:00:00Z"),
        client.get_page(extra_filter="createdDateTime le '2030-01-01T00:00:00Z'"),
        client.get_page(extra_filter="signInEventTypes/any(t: t eq 'managedIdentity')"),
        client.session.get(f"{graph.api_url}/v1.0/auditLogs/signIns?$skip=5"),
        client.session.get(f"{graph.api_url}/v1.0/auditLogs/signIns?$skiptoken=x"),
        client.get_page(source="incidents", top=51),
        client.get_page(START - 11 * DAY, START, "message_traces"),
        client.get_page(START, START + DAY, "message_traces"),
        client.get_page(START - 32 * DAY, START, "directory_audits"),
    ]
    assert [response.status_code for response in responses] == [400] * 9
    assert "Minimum allowed time" in responses[-1].text
    graph.add_record(START - 31 * DAY)
    assert client.read_records(START - 32 * DAY) == []
    graph.add_traffic(START, START + 1, 1001)
    graph.set_options(skip_token_lifetime=0)
    page = client.get_page(top=5000).json()
    assert len(page["value"]) == 1000
    assert client.session.get(page[NEXT_LINK]).status_code == 410


def test_missing_padding_or_prefer_header_loses_or_alters_signins(graph, client):
    graph.add_traffic(START, START + 10, 20)
    for start, end in [(START, START + 10), (START - 1, START + 9)]:
        assert graph.audit_records(client.read_records(start, end)).missing > 0
    assert graph.audit_records(client.read_records(START - 1, START + 10)).ok
    mail = client.read_records(extra_filter="appDisplayName eq 'Mail'")
    assert (
        0 < len(mail) == sum(b'"appDisplayName":"Mail"' in record for record in graph.get_records())
    )
    del client.session.headers["Prefer"]
    assert graph.audit_records(client.read_records()).unexpected == 200


def test_bounds_have_a_precision_of_seven_digits(graph, client):
    graph.add_traffic(START, START + 1, 120, source="alerts")
    records = client.read_records(source="alerts")
    times = [json.loads(record)["lastUpdateDateTime"] for record in records]
    assert len(set(times)) == 120
    for index in range(10):
        assert client.read_records(times[index], times[index], "alerts") == [records[index]]
    assert max(map(len, times)) == len("2027-01-01T00:00:00.1234567Z")
    assert client.get_page(end="2030-01-01T00:00:00.12345678Z").status_code == 400


def test_adjacent_subsecond_ranges_partition_signins(graph, client):
    graph.add_traffic(START, START + 3, 40)
    second = datetime.fromtimestamp(START + 1, UTC).strftime("%Y-%m-%dT%H:%M:%S")
    older = client.read_records(end=f"{second}.4999999Z")
    newer = client.read_records(f"{second}.5Z")
    assert 0 < len(older) < 120
    assert graph.audit_records(older + newer).ok
