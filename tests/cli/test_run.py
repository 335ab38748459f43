"""`graph-exporter run`."""

import signal

import pytest

from exporter.emulator import CLIENT_SECRET
from tests.cli.support import PROGRAM
from tests.deployment import QUEUE_KEY
from tests.live_config import LiveConfig


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_run_exports_with_its_own_beat_and_stops_cleanly(deployment, signal_number):
    deployment.start_live_traffic(50)
    command = [PROGRAM, "run", "-c", "10", "--app_config", deployment.write_config()]
    process = deployment.start_process("run", command)
    deployment.get_feed()
    deployment.wait_until_complete(deployment.end_traffic())
    process.send_group_signal(signal_number)
    assert process.process.wait(30) == 0
    deployment.assert_delivered_once()
    assert f"to the list {QUEUE_KEY}, with Redis at {deployment.redis_server.url}" in process.output
    assert process.output.count("set appendonly yes") == 1
    assert "Traceback" not in process.output
    assert CLIENT_SECRET not in process.output
    status = deployment.get_status_json()
    assert (status["workers"], status["lost_workers"], status["beat"]) == (0, 0, False)


def test_run_refuses_incomplete_settings_in_one_line(deployment):
    result = deployment.run_cli("run", client_secret=None)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith("Error: client_secret is not set")
    assert len(result.stderr.splitlines()) == 1


def test_idle_run_stops_within_two_seconds(deployment):
    state_directory = str(deployment.directory / "state")
    config = LiveConfig(deployment, redis_url=None, state_dir=state_directory, start_from="1m")
    process = config.start_run("-l", "info")
    deployment.wait_until(lambda: "succeeded" in process.output)
    process.process.terminate()
    assert process.process.wait(2) == 0
