"""Flags and variables on Celery's own commands."""

import subprocess

import pytest

from exporter.emulator.local import build_clean_environment
from exporter.settings import get_variable_name
from tests.deployment import BIN_DIRECTORY

CELERY_COMMAND = [str(BIN_DIRECTORY / "celery"), "-A", "exporter"]


@pytest.mark.parametrize(
    ("arguments", "variables", "message"),
    [
        (["worker", "-P", "gevent"], {}, "tenant is not set"),
        (
            ["worker", "--stream-frame", "soon"],
            {},
            "stream_frame ('soon' from --stream_frame) must be",
        ),
        (["worker"], {"GRAPH_ENV": "staging"}, "GRAPH_ENV is 'staging', but must be one of"),
        (["beat"], {"GRAPH_APP_CONFIG": "missing.yaml"}, "('missing.yaml' from GRAPH_APP_CONFIG)"),
    ],
)
def test_invalid_setting_stops_worker_and_beat_with_one_line(
    deployment, arguments, variables, message
):
    result = subprocess.run(
        [*CELERY_COMMAND, *arguments, "--redis_url", deployment.settings["redis_url"]],
        # Celery warns when it runs as root.
        env=build_clean_environment() | variables | {"PYTHONWARNINGS": "ignore"},
        capture_output=True,
        text=True,
        timeout=60,
    )
    [line] = result.stderr.splitlines()
    assert (result.returncode, message in line) == (2, True), line


def test_flags_and_quoted_variables_run_a_worker_without_a_file(deployment):
    _, end = deployment.add_backlog(10, 10)
    variables = {
        get_variable_name(name): f'"{value}"' for name, value in deployment.settings.items()
    }
    flags = ["--queue-key", "siem", "--no-redis_pool_gevent_queue", "--greenlets_count=3"]
    command = [*CELERY_COMMAND, "worker", "-P", "gevent", *flags]
    deployment.start_process("worker", command, variables)
    deployment.wait_until_complete(end)
    deployment.assert_delivered_once(deployment.read_records("siem"))
