import json

import pytest

from exporter.outputs.formats import Formatter
from exporter.settings import load_settings
from tests.outputs.support import RECORD_SECOND, TENANT_ID, build_batch, build_record

BODY = '{"id": 1.10, "name":"Zoë \\ud800"}'.encode()


def format_record(format_name, record, settings=None, **fields):
    formatter = Formatter(format_name, load_settings(settings or {}))
    [line] = formatter.format_batch(build_batch([record], **fields))
    return line


@pytest.mark.parametrize("format_name", ["raw", "envelope", "azure_monitor"])
def test_record_bytes_are_unchanged(format_name):
    line = format_record(format_name, (BODY, b"key", RECORD_SECOND))
    assert BODY in line
    assert json.loads(line)


def test_envelope_names_the_feed_and_escapes_it():
    line = format_record("envelope", build_record(1), tenant_name='a"%b\n')
    assert json.loads(line) == {
        "@timestamp": "2027-01-06T12:00:00Z",
        "tenant": 'a"%b\n',
        "tenant_id": TENANT_ID,
        "source": "signins",
        "record_key": "key1",
        "record": {"id": 1},
    }


@pytest.mark.parametrize("second", [None, 0, -62_135_596_800, 10**12])
def test_record_without_a_valid_time_gets_that_of_the_stream_entry(second):
    line = format_record("envelope", build_record(1, second))
    assert json.loads(line)["@timestamp"] == "2027-01-07T12:00:00Z"


def test_invalid_utf_8_is_replaced():
    assert format_record("raw", (b'{"a":"\xff"}', b"key", None)).decode() == '{"a":"\ufffd"}'


def test_azure_monitor_wraps_a_sign_in():
    record = build_record(
        1,
        ipAddress="192.0.2.1",
        correlationId="c",
        status={"errorCode": 50126, "failureReason": "r"},
    )
    assert json.loads(format_record("azure_monitor", record)) == {
        "time": "2027-01-06T12:00:00Z",
        "resourceId": f"/tenants/{TENANT_ID}/providers/Microsoft.aadiam",
        "tenantId": TENANT_ID,
        "category": "SignInLogs",
        "operationName": "Sign-in activity",
        "operationVersion": "1.0",
        "Level": 4,
        "resultType": "50126",
        "resultDescription": "r",
        "callerIpAddress": "192.0.2.1",
        "correlationId": "c",
        "properties": json.loads(record[0]),
    }


def test_azure_monitor_wraps_a_record_whose_fields_have_other_types():
    line = format_record("azure_monitor", build_record(1, status="failed"))
    assert json.loads(line)["properties"]["status"] == "failed"


def test_custom_source_has_the_category_of_its_base():
    settings = {"sources": [{"name": "users", "base": "directory_audits"}]}
    record = build_record(1, activityDisplayName="Add user")
    wrapper = json.loads(format_record("azure_monitor", record, settings, source_name="users"))
    assert (wrapper["category"], wrapper["operationName"]) == ("AuditLogs", "Add user")


def test_azure_monitor_does_not_wrap_other_sources():
    assert format_record("azure_monitor", build_record(1), source_name="alerts") == b'{"id": 1}'
