from datetime import UTC, datetime

from exporter.emulator import LICENSES
from tests.emulator.client import DAY, START


def test_retention_error_can_be_lifted(graph, client):
    retention_start = datetime(2026, 4, 5, 13, 2, 3, tzinfo=UTC).timestamp()
    graph.inject_fault("retention_error", retention_start=retention_start)
    response = client.get_page(retention_start - 1)
    assert response.status_code == 400
    assert "Minimum allowed time for activityDateTime is 4/5/2026 1:02:03 PM" in response.text
    assert client.get_page(retention_start).status_code == 200
    graph.clear_faults()
    assert client.get_page(retention_start - 1).status_code == 200


def test_directory_audit_retention_follows_the_license(graph, client):
    record = graph.add_record(START - 10 * DAY, source="directory_audits")
    graph.update_tenant(licenses=[])
    assert "12:00:00 AM" in client.get_page(START - 11 * DAY, source="directory_audits").text
    graph.update_tenant(licenses=LICENSES)
    assert client.read_records(START - 11 * DAY, source="directory_audits") == [record]


def test_retention_days_can_be_set_per_source(graph, client):
    sources = ["risk_detections", "signins"]
    for source in sources:
        graph.add_record(START - 60 * DAY, source=source)
    for retention_days, expected in [(None, [0, 0]), ({sources[0]: 90}, [1, 0]), (90, [1, 1])]:
        graph.set_options(retention_days=retention_days)
        counts = [len(client.read_records(START - 61 * DAY, source=name)) for name in sources]
        assert counts == expected
