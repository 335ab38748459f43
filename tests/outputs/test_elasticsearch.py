import json

import pytest

from exporter.outputs.base import BatchResult, OutputError
from exporter.time_range import DAY_SECONDS
from tests.outputs.support import RECORD_SECOND, build_batch, build_output, build_record

TWO_DAY_RECORDS = [build_record(n, RECORD_SECOND - n % 2 * DAY_SECONDS) for n in range(4)]


@pytest.fixture
def emulator(emulator_factory):
    return emulator_factory("elasticsearch")


def test_batch_whose_reply_was_lost_is_stored_once(emulator):
    output = build_output(emulator.output_entry)
    emulator.inject_fault(kind="lost_reply")
    with pytest.raises(OutputError):
        output.send_batch(build_batch())
    assert output.send_batch(build_batch()) == BatchResult()
    assert [hit["_id"] for hit in emulator.list_records()] == [f"key{n}" for n in range(5)]


def test_index_has_the_date_of_the_record(emulator):
    build_output(emulator.output_entry).send_batch(build_batch(TWO_DAY_RECORDS))
    assert {hit["_id"]: hit["_index"] for hit in emulator.list_records()} == {
        f"key{n}": f"graph-signins-2027-01-0{6 - n % 2}" for n in range(4)
    }


@pytest.mark.parametrize("tenant_name", ["Contoso", "Müller", "../_all,*", 'a"\n?b#', "\ud800"])
def test_tenant_name_cannot_escape_the_index(emulator, tenant_name):
    output = build_output(emulator.output_entry, index="graph-{tenant}", format="raw")
    assert output.send_batch(build_batch(1, tenant_name=tenant_name)) == BatchResult()
    [hit] = emulator.list_records()
    assert hit["_index"].startswith("graph-")


def test_invalid_document_is_rejected_by_its_batch_index(emulator):
    emulator.reject_records(b"key3")
    result = build_output(emulator.output_entry).send_batch(build_batch(TWO_DAY_RECORDS))
    assert result == BatchResult(rejections={3: "document_parsing_exception: failed to parse"})
    assert emulator.count_records() == 3


def test_document_in_the_failure_store_is_rejected(emulator):
    emulator.set_options(rejection_marker=b"key1", use_failure_store=True)
    result = build_output(emulator.output_entry).send_batch(build_batch())
    assert "failure store" in result.rejections[1]


@pytest.mark.parametrize(
    ("status", "error_type", "reason", "expected"),
    [
        (429, "es_rejected_execution_exception", "queue is full", "queue is full"),
        (429, "cluster_block_exception", "disk usage exceeded flood-stage", "Free disk space"),
        (503, "unavailable_shards_exception", "primary shard is not active", "not active"),
        (403, "security_exception", "action is unauthorized", "create_doc"),
        (404, "index_not_found_exception", "no such index", "Create the index"),
        (400, "index_closed_exception", "closed", "Open the index"),
        (400, "invalid_index_name_exception", "invalid", "Change index"),
        (400, "validation_exception", "this action would add [2] shards", "shards"),
        (400, "illegal_argument_exception", "pipeline with id [x] does not exist", "pipeline"),
    ],
)
def test_item_error_that_the_document_did_not_cause_is_retried(
    emulator, status, error_type, reason, expected
):
    emulator.inject_fault(
        kind="item", stored_count=3, status=status, error_type=error_type, reason=reason
    )
    result = build_output(emulator.output_entry).send_batch(build_batch())
    assert (result.rejections, result.retry_indexes) == ({}, [3, 4])
    assert expected in str(result.retry_error)


def test_413_for_a_later_index_confirms_the_earlier_one(emulator):
    emulator.inject_fault(path="01-05", status=413)
    result = build_output(emulator.output_entry).send_batch(build_batch(TWO_DAY_RECORDS))
    assert result.retry_indexes == [1, 3]
    assert not result.retry_error.is_too_large


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"<html>",
        b'{"errors":false}',
        b'{"items":[{"create":{"status":201}}]}',
        b'{"items":[1,2]}',
    ],
)
def test_200_without_every_item_confirms_nothing(emulator, body):
    emulator.inject_fault(status=200, body=body)
    with pytest.raises(OutputError, match="not a complete reply"):
        build_output(emulator.output_entry).send_batch(build_batch(2))


def test_user_that_may_only_write_passes_the_check(emulator):
    emulator.set_options(is_write_only=True, token="pässword:1")
    entry = emulator.output_entry
    output = build_output(entry, username="exporter", password=entry["api_key"], api_key="")
    assert output.check_connection()
    assert output.send_batch(build_batch()) == BatchResult()


def test_azure_monitor_documents_have_the_fields_of_the_integrations(emulator):
    output = build_output(emulator.output_entry, format="azure_monitor", index="logs-{source}")
    output.send_batch(build_batch(1))
    output.send_batch(build_batch(1, source_name="m365_exchange"))
    sign_in, audit = (hit["_source"] for hit in emulator.list_records())
    assert json.loads(sign_in["message"])["properties"] == {"id": 0}
    assert audit == {"@timestamp": "2027-01-06T12:00:00Z", "o365audit": {"id": 0}}
