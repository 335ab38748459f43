import json
import time

import pytest

from exporter.emulator.local import wait_until
from tests.emulator.client import DAY, START


def test_late_and_updated_records_are_listed_only_while_visible(graph, client):
    now = time.time()
    graph.add_traffic(START, START + 10, 10, late_fraction=0.2, late_seconds=DAY)
    graph.add_traffic(now + 60, rate=1000)
    audit = graph.audit_records(client.read_records(end=now + DAY))
    assert (audit.expected, audit.missing) == (100, audit.late)
    assert audit.late == pytest.approx(20, abs=2)

    graph.add_traffic(
        now - 10, now - 5, 4, source="alerts", updated_fraction=0.5, update_delay_seconds=11.5
    )
    before = client.read_records(now - 11, now + 60, "alerts")
    wait_until(lambda: client.read_records(now, now + 60, "alerts"))
    graph.end_traffic(now - 9.9)
    (updated,) = graph.get_records(source="alerts")
    assert json.loads(updated)["id"] == json.loads(before[-1])["id"]
    assert graph.audit_records([before[-1], updated], source="alerts").expected == 2
    assert graph.audit_records([updated], source="alerts").superseded == 1


def test_update_between_pages_skips_an_unchanged_alert(graph, client):
    graph.set_options(sources_without_next_link=[])
    alerts = [graph.add_record(START + second, source="alerts") for second in range(6)]
    graph.update_record(alerts[5], after_requests=1)
    audit = graph.audit_records(
        client.read_records(source="alerts", top=3), START, START + 6, source="alerts"
    )
    assert audit.examples == {"missing": [alerts[2]]}

    old = graph.add_record(START)
    graph.update_record(old)
    old, (new,) = json.loads(old), map(json.loads, client.read_records())
    assert (new["id"], new["createdDateTime"]) == (old["id"], old["createdDateTime"])
    assert new["status"] != old["status"]


def test_records_with_identical_timestamps_are_paged_once_each(graph, client):
    graph.add_traffic(START, START + 1, 150, source="message_traces", identical_timestamps=True)
    records = client.read_records(START, START, "message_traces", top=40)
    assert len({json.loads(record)["receivedDateTime"] for record in records}) == 1
    audit = graph.audit_records(records, source="message_traces")
    assert (audit.ok, audit.expected) == (True, 150)


UPDATED_FIELDS = {
    "authentication_details": {"authenticationDetails"},
    "conditional_access": {"conditionalAccessStatus"},
    "risk": {"riskState", "riskLevelAggregated", "riskDetail"},
}


def find_changed_fields(old_record, new_record):
    old, new = json.loads(old_record), json.loads(new_record)
    return {name for name in old | new if old.get(name) != new.get(name)}


def test_each_update_kind_changes_only_its_own_fields(graph, client):
    versions = [graph.add_record(START)]
    for update_kind, fields in UPDATED_FIELDS.items():
        graph.update_record(versions[0], update_kind=update_kind)
        versions += client.read_records()
        assert find_changed_fields(*versions[-2:]) == fields
    with pytest.raises(ValueError, match="update_kind"):
        graph.update_record(graph.add_record(START, source="alerts"), update_kind="risk")


def test_generated_traffic_applies_its_update_kind(graph, client):
    now = time.time()
    update = {"update_delay_seconds": 11, "update_kind": "conditional_access"}
    graph.add_traffic(now - 10, now - 9, updated_fraction=1, **update)
    (old,), (new,) = client.read_records(end=now), graph.get_records()
    assert find_changed_fields(old, new) == {"conditionalAccessStatus"}
    wait_until(lambda: client.read_records(end=now) == [new])


def test_hidden_records_are_listed_only_after_they_are_revealed(graph, client):
    graph.add_traffic(START, START + 10, 10)
    graph.hide_records(START + 2, START + 5)
    assert graph.audit_records(client.read_records(top=7)).missing == 30
    graph.add_record(START + 9)
    graph.hide_records(START + 8)
    assert graph.audit_records(client.read_records(top=7)).missing == 51
    graph.reveal_records()
    assert graph.audit_records(client.read_records(top=7)).ok
