"""The state of a feed that has outputs."""

import pytest

from exporter.ledger.models import QueueState
from exporter.ledger.subscription_models import OutputState
from exporter.monitoring.change_log import ChangeLog
from tests.monitoring.status_builders import NOW, build_snapshot, build_status


def build_feed(snapshot_fields=None, **fields_by_output):
    outputs = {
        name: OutputState(**{"is_served": True} | fields)
        for name, fields in fields_by_output.items()
    }
    return build_status(build_snapshot(outputs=outputs, **snapshot_fields or {})).feeds[0]


@pytest.mark.parametrize(
    ("fields", "state", "cause"),
    [
        ({"pending_count": 5, "lag_seconds": 3, "idle_seconds": 3}, "ok", None),
        ({"lag_seconds": 70, "idle_seconds": 70, "batch_timeout_seconds": 60}, "ok", None),
        ({"lag_seconds": 70}, "catching_up", "backlog"),
        ({"lag_seconds": 70, "idle_seconds": 70}, "stalled", "output_stalled"),
        ({"is_served": False}, "stalled", "output_unserved"),
        ({"error": "503"}, "failing", "output_error"),
        ({"dead_letter_count": 1}, "failing", "dead_letters"),
        (
            {"dead_letter_count": 1, "is_removed": True, "is_served": False},
            "failing",
            "dead_letters",
        ),
        ({"dead_letter_count": 9, "is_at_limit": True}, "blocked", "dead_letters"),
    ],
)
def test_output_decides_the_state_of_its_feed(fields, state, cause):
    feed = build_feed(siem=fields)
    assert feed.health[:2] == feed.outputs[0].health[:2] == (state, cause)


def test_outage_is_reported_before_dead_letters_and_the_full_stream_that_it_causes():
    feed = build_feed(
        {"queue": QueueState(is_full=True)}, archive={"dead_letter_count": 1}, siem={"error": "503"}
    )
    assert feed.health.detail == "the output siem holds its records: 503"


def test_final_until_stops_at_the_oldest_record_that_awaits_an_output():
    assert build_feed({"oldest_unforwarded": NOW - 500}).final_until == NOW - 500
    assert build_feed({"oldest_unforwarded": 0}).final_until == NOW - 86400


def test_each_failing_output_is_logged_once(caplog):
    change_log, outputs = ChangeLog(), {}
    for name in "a", "b", "b":
        outputs[name] = OutputState(is_served=True, error="503")
        change_log.log_changes(build_status(build_snapshot(outputs=outputs)))
    assert caplog.messages == [
        f"contoso/signins: the output {name} holds its records: 503" for name in "ab"
    ]
