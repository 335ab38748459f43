"""A ledger that a release wrote opens in every later one. The stored files must never change.

In format-1-staged.json, each feed has a lease whose page is staged and half appended.
"""

import json

import msgspec
import pytest

from exporter.ledger.models import AppendResult
from exporter.sources.base import Identity
from exporter.sources.identity import parse_page
from exporter.time_range import format_timestamp
from tests.ledger.harness import DAY, START
from tests.ledger.stored_ledgers import load_ledger

TIMESTAMP = format_timestamp(START - 170)
RECORDS = [
    {"id": "plain", "createdDateTime": TIMESTAMP, "status": {"errorCode": 0}, "riskState": "none"},
    {"id": "\ud800", "createdDateTime": TIMESTAMP},
    {"id": "no time"},
    {"createdDateTime": TIMESTAMP},
]


def build_signin(record_id, second=START - 140, *, has_succeeded=True):
    return {
        "id": str(record_id),
        "createdDateTime": format_timestamp(second),
        "authenticationDetails": [{"succeeded": has_succeeded}],
    }


def parse_records(lease, records):
    identity = msgspec.json.decode(lease.identity, type=Identity)
    body = json.dumps({"value": records}).encode()
    return parse_page(body, lease.time_range, "createdDateTime", identity).records


@pytest.fixture
def upgrade_staged_ledger(create_harness):
    def upgrade_ledger(name, deleted_key=None, **options):
        harness = create_harness(
            history_seconds=None, tenant=f"{name}.example", queue_key=name, streams=1, **options
        )
        load_ledger(harness, "format-1-staged.json")
        if deleted_key:
            assert harness.redis.delete(harness.get_key(deleted_key))
        harness.restart_worker()
        return harness

    return upgrade_ledger


def test_format_1_keeps_its_pending_time_and_its_digests(create_harness):
    harness = create_harness(history_seconds=None)
    load_ledger(harness, "format-1.json")
    harness.restart_worker()
    snapshot = harness.snapshot
    assert (snapshot.state.start_time, snapshot.counters["delivered"]) == (START - 40 * DAY, 4)
    assert harness.gaps == [(START - 40 * DAY, START - 30 * DAY, "expired")]
    assert [(each.start, each.stop, each.delay, each.error) for each in harness.ranges] == [
        (START - 30 * DAY, START - 30 * DAY + 3600, 0, None),
        (START - 30 * DAY + 8 * 3600, START - 180, 0, None),
        (START - 180, START - 150, 300, None),
        (START - 150, START - 120, 0, "a failure"),
    ]

    harness.move_time(3 * DAY)
    late_record = {"id": "late", "createdDateTime": TIMESTAMP}
    harness.drain_slices(
        lambda lease: parse_records(
            lease, [*RECORDS, late_record] if lease.start <= START - 170 < lease.stop else []
        )
    )
    assert [json.loads(body) for body in harness.delivered] == [*RECORDS, late_record]
    assert (harness.ranges, harness.complete_until) == ([], START - 120)
    assert {key.split(b":")[-1] for key in harness.list_keys("")} == {
        b"counters",
        b"day_counts",
        b"gaps",
        b"out_of_range",
    }


@pytest.mark.parametrize(
    ("queue_type", "options"),
    [
        ("list", {}),
        ("stream", {"queue_type": "stream"}),
        ("channel", {"queue_type": "channel"}),
        ("log", {"queue_backend": "log"}),
    ],
)
def test_half_appended_page_is_completed_without_repeats(
    upgrade_staged_ledger, queue_type, options
):
    harness = upgrade_staged_ledger(queue_type, **options)
    assert harness.list_keys("page") == []
    [lease] = harness.claim_slices()
    assert (lease.time_range, lease.queue.type) == ((START - 150, START - 120), queue_type)
    records = [build_signin(number) for number in range(4)]
    _, staged_page = harness.stage_page(lease, parse_records(lease, records))
    assert [
        json.loads(body)
        for number in staged_page.batch_numbers
        for body in harness.runtime.page_store.read_new_records(lease, staged_page, number)
    ] == records[2:]


def test_unconfigured_feeds_are_migrated_and_not_read(upgrade_staged_ledger):
    harness = upgrade_staged_ledger("list")
    summaries = harness.monitor.summaries
    assert {
        (summary.config.queue.type, summary.queue_length, summary.is_paused)
        for summary in summaries.values()
        if not summary.is_active
    } == {("stream", 2, False), ("channel", 0, False), ("log", 0, False), ("list", 2, True)}
    harness.register_slots(10)
    assert {claim.lease.feed_id for claim in harness.dispatch_slices()} == {"list.example/signins"}

    harness.restart_worker(tenant="paused.example", queue_key="paused")
    assert harness.claim_slices() == []
    assert harness.admin.set_paused(harness.feed_ids, is_paused=False) == [True]
    records = [build_signin(number) for number in range(4)]
    harness.drain_slices(lambda lease: parse_records(lease, records))
    assert [json.loads(body) for body in harness.delivered] == records


def test_new_signin_identity_applies_only_to_time_after_the_upgrade(upgrade_staged_ledger):
    harness = upgrade_staged_ledger("list")
    harness.advance_watermark(30)
    records = [*map(build_signin, range(4)), build_signin("new", START - 100)]
    harness.drain_slices(lambda lease: parse_records(lease, records))
    records.append(build_signin("new", START - 100, has_succeeded=False))
    harness.move_time(3 * DAY)
    harness.drain_slices(lambda lease: parse_records(lease, records))
    assert sorted(harness.delivered) == sorted(json.dumps(record).encode() for record in records)


@pytest.mark.parametrize("deleted_key", ["rows", "spans", "leases", "unread"])
def test_format_1_feed_with_a_deleted_key_keeps_its_pending_time(
    upgrade_staged_ledger, deleted_key
):
    harness = upgrade_staged_ledger("list", deleted_key)
    [lease] = harness.claim_slices()
    records = [build_signin(number) for number in range(4)]
    _, staged_page = harness.stage_page(lease, parse_records(lease, records))
    assert harness.append_page(lease, staged_page) == AppendResult.COMPLETE
    assert [json.loads(body) for body in harness.delivered] == records
