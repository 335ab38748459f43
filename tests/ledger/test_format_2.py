"""format-2.json is a ledger in the format of release 0.2.0. The file must never change.

Its sign-in feed has a gap, a failed slice, a dense second, and a lease whose page is half appended.
The output `siem` has confirmed the dense second, has rejected one record, and has a saved batch.
"""

import json
import threading

import msgspec
import pytest

from exporter.ledger.dead_letters import DeadLetterAdmin, DeadLetterQueue
from exporter.ledger.subscriptions import SubscriptionClient
from exporter.pipeline.forward import StreamForwarder
from exporter.pipeline.output_sender import OutputSender
from exporter.sources.base import Identity
from exporter.sources.identity import parse_page
from exporter.time_range import format_timestamp
from tests.destinations import read_destination
from tests.ledger.harness import DAY, START
from tests.ledger.stored_ledgers import load_ledger

SETTINGS = {"history_seconds": 600, "sources": ["signins", "m365_exchange"]}
AUDIT_FEED_ID = "a.example/m365_exchange"
AUDIT_RECORD = {"Id": "audit", "CreationTime": format_timestamp(START - DAY), "Operation": "Send"}


def build_signins(prefix, second, count):
    timestamp = format_timestamp(second)
    return [{"id": f"{prefix}{index}", "createdDateTime": timestamp} for index in range(count)]


DENSE, REJECTED = build_signins("dense", START - 590, 1100), build_signins("bad", START - 580, 1)
STAGED = build_signins("staged", START - 130, 4)


def parse_signins(lease, records):
    identity = msgspec.json.decode(lease.identity, type=Identity)
    body = json.dumps({"value": records}).encode()
    return parse_page(body, lease.time_range, "createdDateTime", identity).records


def parse_audit_records(lease, records):
    """A blob's records belong to the slice that lists it, whatever their time."""
    identity = msgspec.json.decode(lease.identity, type=Identity)
    all_time = lease.time_range._replace(start=1)
    body = json.dumps(records).encode()
    return parse_page(body, all_time, "CreationTime", identity, is_array=True).records


def forward_stream(harness):
    client, settings = SubscriptionClient(harness.scripts), harness.runtime.settings
    sender = OutputSender(settings.outputs[0], settings)
    while claim := client.claim_subscription("siem", 10, is_message=False):
        StreamForwarder(client, sender, claim, threading.Event()).forward_stream()


@pytest.fixture
def harness(create_harness, tmp_path):
    output = {"name": "siem", "type": "file", "path": str(tmp_path), "sources": ["signins"]}
    harness = create_harness(**SETTINGS, outputs=[output])
    load_ledger(harness, "format-2.json")
    harness.restart_worker()
    return harness


def test_format_2_keeps_its_pending_time_and_its_counts(harness):
    snapshot = harness.snapshot
    assert not snapshot.is_damaged
    assert (snapshot.state.start_time, snapshot.counters["delivered"]) == (START - 600, 1103)
    assert harness.gaps == [(START - 400, START - 390, "dropped")]
    assert [(each.start, each.stop, each.delay, each.error) for each in harness.ranges] == [
        (START - 600, START - 400, 900, None),
        (START - 390, START - 180, 0, "a failure"),
        (START - 180, START - 120, 0, None),
    ]
    output = snapshot.outputs["siem"]
    assert (output.pending_count, output.dead_letter_count) == (2, 1)


def test_format_2_delivers_what_its_output_lacks_and_repeats_nothing(harness, tmp_path):
    late = build_signins("late", START - 590, 1)

    def read_signins(lease):
        records = parse_signins(lease, [*DENSE, *REJECTED, *STAGED, *late])
        return [record for record in records if not record[2]]

    harness.move_time(3 * DAY)
    harness.drain_slices(read_signins)
    DeadLetterAdmin(harness.scripts).retry_dead_letters(DeadLetterQueue(harness.config, "siem", 0))
    harness.move_time(60)
    forward_stream(harness)
    expected = [json.dumps(record).encode() for record in [*REJECTED, *STAGED, *late]]
    assert sorted(read_destination(tmp_path)) == sorted(expected)
    assert (harness.ranges, harness.list_keys("digests")) == ([], [])


def test_format_2_keeps_the_digests_of_audit_records(harness):
    new_record = AUDIT_RECORD | {"Id": "new"}
    harness.advance_watermark(60)
    lease, *_ = harness.claim_slices(feed_id=AUDIT_FEED_ID)
    _, page = harness.stage_page(lease, parse_audit_records(lease, [AUDIT_RECORD, new_record]))
    assert harness.runtime.page_store.read_new_records(lease, page, 1) == [
        json.dumps(new_record).encode()
    ]
