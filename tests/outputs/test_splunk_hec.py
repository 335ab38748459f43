from concurrent.futures import ThreadPoolExecutor

import pytest

from exporter.outputs.base import BatchResult, OutputError
from exporter.time_range import DAY_SECONDS
from tests.outputs.support import RECORD_SECOND, TENANT_ID, build_batch, build_output, build_record


@pytest.fixture(params=[False, True], ids=["no_acks", "acks"])
def emulator(request, emulator_factory):
    return emulator_factory("splunk_hec", use_acks=request.param)


@pytest.fixture
def ack_emulator(emulator_factory):
    return emulator_factory("splunk_hec", use_acks=True)


def list_ids(emulator):
    return [event["event"]["id"] for event in emulator.list_records()]


def test_event_has_the_raw_record_and_its_metadata(emulator):
    build_output(emulator.output_entry, index="entra_{tenant}").send_batch(build_batch(1))
    assert emulator.list_records() == [
        {
            "time": RECORD_SECOND,
            "host": "contoso",
            "source": "signins",
            "sourcetype": "azure:aad:signin",
            "index": "entra_contoso",
            "fields": {"tenant": "contoso", "tenant_id": TENANT_ID, "record_key": "key0"},
            "event": {"id": 0},
        }
    ]


@pytest.mark.parametrize(
    ("source_name", "keys", "expected"),
    [
        ("directory_audits", {}, "azure:aad:audit"),
        ("alerts", {}, "graph:alerts"),
        ("signins", {"format": "azure_monitor"}, "azure:monitor:aad"),
        ("m365_exchange", {"format": "azure_monitor"}, "o365:management:activity"),
        ("signins", {"format": "envelope"}, "graph:envelope"),
        ("signins", {"sourcetype": "own"}, "own"),
    ],
)
def test_sourcetype_follows_the_source_and_the_format(ack_emulator, source_name, keys, expected):
    output = build_output(ack_emulator.output_entry, **keys)
    output.send_batch(build_batch(1, source_name=source_name))
    assert ack_emulator.list_records()[0]["sourcetype"] == expected


@pytest.mark.parametrize("code", [6, 12, 13, 15])
def test_invalid_events_are_rejected_and_the_others_stored_once(emulator, code):
    emulator.set_options(rejection_marker=b"invalid", rejection_code=code)
    records = [build_record(n, text="invalid" * (n in {0, 2, 3, 6})) for n in range(7)]
    result = build_output(emulator.output_entry).send_batch(build_batch(records))
    assert (list(result.rejections), result.retry_indexes) == ([0, 2, 3, 6], ())
    assert f"(code {code})" in result.rejections[2]
    assert list_ids(emulator) == [1, 4, 5]


@pytest.mark.parametrize(
    ("codes", "remedy"),
    [
        ([1, 2, 3, 4, 21, 22], "Set token to"),
        ([7], "Create the index"),
        ([10, 11, 28], "X-Splunk-Request-Channel"),
        ([14], "acknowledgement"),
        ([8, 9, 23, 26, 27, 12], ""),
    ],
)
def test_code_that_names_no_event_holds_the_batch(emulator, codes, remedy):
    output = build_output(emulator.output_entry)
    for code in codes:
        emulator.inject_fault(code=code)
        with pytest.raises(OutputError, match=rf"\(code {code}\).*{remedy}") as caught:
            output.send_batch(build_batch())
        assert not caught.value.is_too_large


@pytest.mark.parametrize("code", [24, 25])
def test_load_warning_is_a_success(emulator, code):
    emulator.inject_fault(code=code)
    assert build_output(emulator.output_entry).send_batch(build_batch()) == BatchResult()
    assert list_ids(emulator) == [0, 1, 2, 3, 4]


def test_503_after_partial_intake_confirms_nothing(emulator):
    emulator.inject_fault(code=9, stored_count=2)
    with pytest.raises(OutputError, match="Server is busy"):
        build_output(emulator.output_entry).send_batch(build_batch())


def test_200_from_another_service_confirms_nothing(emulator):
    emulator.inject_fault(status=200, body=b"<html>Sign in</html>")
    with pytest.raises(OutputError, match="not a reply of an HTTP Event Collector"):
        build_output(emulator.output_entry).send_batch(build_batch())


def test_incorrect_index_confirms_only_the_earlier_events(emulator):
    emulator.set_options(indexes=("2027-01-06",))
    records = [build_record(n, RECORD_SECOND + DAY_SECONDS * (n == 2)) for n in range(4)]
    result = build_output(emulator.output_entry, index="{date}").send_batch(build_batch(records))
    assert (result.rejections, list(result.retry_indexes)) == ({}, [2, 3])
    assert "Create the index" in str(result.retry_error)
    assert list_ids(emulator) == [0, 1]


def test_code_6_for_a_large_request_requests_a_split(emulator):
    records = [build_record(number, text="x" * 2_000_000) for number in range(3)]
    with pytest.raises(OutputError) as caught:
        build_output(emulator.output_entry).send_batch(build_batch(records))
    assert caught.value.is_too_large


def test_send_returns_only_once_the_events_are_indexed(ack_emulator):
    ack_emulator.set_options(ack_delay_seconds=0.3)
    build_output(ack_emulator.output_entry).send_batch(build_batch())
    assert ack_emulator.count_records() == 5


def test_events_that_are_never_indexed_are_not_confirmed(ack_emulator):
    output = build_output(ack_emulator.output_entry, ack_timeout="0.3")
    ack_emulator.inject_fault(kind="lost_events")
    with pytest.raises(OutputError, match="within ack_timeout"):
        output.send_batch(build_batch())
    output.send_batch(build_batch())
    assert list_ids(ack_emulator) == [0, 1, 2, 3, 4]


def test_failed_ack_poll_does_not_repeat_the_batch(ack_emulator):
    ack_emulator.inject_fault(path="/ack", code=9)
    ack_emulator.inject_fault(path="/ack", kind="reset")
    assert build_output(ack_emulator.output_entry).send_batch(build_batch()) == BatchResult()
    assert list_ids(ack_emulator) == [0, 1, 2, 3, 4]


def test_disabled_acks_end_the_poll(ack_emulator):
    ack_emulator.inject_fault(path="/ack", code=14)
    with pytest.raises(OutputError, match="ACK is disabled"):
        build_output(ack_emulator.output_entry).send_batch(build_batch())


def test_concurrent_batches_each_get_their_own_ack(ack_emulator):
    ack_emulator.set_options(ack_delay_seconds=0.1)
    output = build_output(ack_emulator.output_entry, ack_timeout="20")
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(output.send_batch, [build_batch([build_record(n)]) for n in range(12)]))
    assert sorted(list_ids(ack_emulator)) == list(range(12))
