"""`graph-exporter tail`."""

import pytest

from tests.cli.support import TERMINAL_VARIABLES, create_feeds, run_command
from tests.deployment import QUEUE_KEY
from tests.destinations import build_output_entries


@pytest.mark.parametrize("queue_type", ["list", "stream"])
def test_tail_prints_the_newest_records_unmodified_without_consuming(deployment, queue_type):
    create_feeds(deployment, queue_type=queue_type)
    records = [f'{{"id": {index}, "name": "Zoë {"x" * 300}"}}'.encode() for index in range(5)]
    for record in records:
        if queue_type == "list":
            deployment.redis.rpush(QUEUE_KEY, record)
        else:
            deployment.redis.xadd(QUEUE_KEY, {"body": record})
    assert run_command(deployment, "tail", "-n", "3").stdout.encode().splitlines() == records[2:]
    result = run_command(deployment, "tail", "--json", **TERMINAL_VARIABLES)
    assert result.stdout.encode().splitlines() == records
    assert deployment.read_records() == records


@pytest.mark.parametrize(
    ("overrides", "message"),
    [({"queue_type": "channel"}, "lost"), ({"queue_backend": "log"}, "log")],
)
def test_tail_refuses_a_queue_that_stores_nothing(deployment, overrides, message):
    create_feeds(deployment, **overrides)
    result = run_command(deployment, "tail")
    assert result.returncode == 2
    assert message in result.stderr
    assert "cmdstat_subscribe" not in deployment.redis.info("commandstats")


def test_tail_does_not_show_the_live_queue_in_place_of_another_key(deployment):
    create_feeds(deployment)
    deployment.redis.rpush(QUEUE_KEY, "{}")
    result = run_command(deployment, "tail", "--queue_key", "case42")
    assert (result.returncode, result.stdout) == (2, "")


def test_tail_explains_the_empty_stream_of_an_output(deployment, tmp_path):
    deployment.settings["outputs"] = build_output_entries(archive=tmp_path / "logs")
    deployment.start_worker()
    deployment.wait_until(lambda: deployment.get_feed().outputs)
    assert "or the outputs have confirmed them all" in run_command(deployment, "tail").stderr
