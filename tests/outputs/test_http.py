import pytest

from exporter.outputs.base import OutputError
from tests.outputs.support import build_batch, build_output


def test_request_has_envelopes_and_the_configured_headers(emulator_factory):
    emulator, batch = emulator_factory("http"), build_batch()
    build_output(emulator.output_entry, headers={"X-Api-Key": "abc"}).send_batch(batch)
    [request] = emulator.list_requests()
    assert (request.headers["x-api-key"], request.headers["idempotency-key"]) == ("abc", batch.id)
    assert [line["record"]["id"] for line in emulator.list_records()] == [0, 1, 2, 3, 4]


def test_400_rejects_no_record(emulator_factory):
    emulator = emulator_factory("http", rejection_marker=b"key0")
    with pytest.raises(OutputError, match="returned 400") as caught:
        build_output(emulator.output_entry).send_batch(build_batch(1))
    assert not caught.value.is_too_large


def test_check_accepts_a_receiver_that_refuses_an_empty_body(emulator_factory):
    emulator = emulator_factory("http")
    emulator.inject_fault(status=400)
    assert "reachable" in build_output(emulator.output_entry).check_connection()
