import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

from exporter.emulator.local import ChildProcess, wait_until
from tests.cli.support import PROGRAM
from tests.destinations import read_envelopes
from tests.emulator.client import Client, create_authenticated_client

COMMAND = [sys.executable, "-m", "exporter.emulator"]


@pytest.fixture(scope="module")
def fleet_directory(tmp_path_factory):
    """The directory of an emulator with 2 tenants. It is too long for a socket's address."""
    parent = tmp_path_factory.mktemp("fleet")
    directory = parent / ("d" * 120)
    options = ["--tenants", "2", "--rate", "50", "--backlog", "10", "--directory", directory]
    with ChildProcess([*COMMAND, *options], parent / "emulator.log") as process:
        wait_until(lambda: "graph-exporter run" in process.output)
        yield directory


def run_emulator(directory, arguments):
    command = [*COMMAND, *arguments.split(), "--directory", directory]
    return subprocess.run(command, capture_output=True, text=True, timeout=20)


def create_tenant_client(directory, tenant_index):
    settings = yaml.safe_load((directory / "emulator.yaml").read_text())
    return Client(settings | settings["tenants"][tenant_index])


def describe_response(client):
    """Return the error or the status of a request with a new token."""
    if error := client.acquire_token().get("error_description"):
        return error
    try:
        response = client.get_page()
    except OSError as error:
        return repr(error)
    return f"{response.status_code} {response.text}"


def test_child_process_exits_and_removes_its_directory_when_the_parent_dies():
    script = (
        "import os; from exporter.emulator import Emulator\n"
        "with Emulator() as graph: print(graph.ca_bundle, flush=True); os._exit(0)"
    )
    # The emulator inherits stderr, so this returns only when both processes have ended.
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=20)
    assert run.stdout.endswith(b"ca.pem\n")
    assert not Path(run.stdout.decode()).parent.exists()


def test_standalone_emulator_prints_working_settings(tmp_path):
    command = [*COMMAND, "--directory", tmp_path, "--rate", "50"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        try:
            lines = [process.stdout.readline().decode().strip().split("=") for _ in range(7)]
            client = create_authenticated_client(
                {name[len("GRAPH_") :].lower(): value for name, value in lines}
            )
            wait_until(lambda: client.read_records(end=time.time()))
        finally:
            process.terminate()
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("fault_name", "expected"),
    [
        ("missing_permission", "Authorization_RequestDenied"),
        ("missing_license", "NonPremiumTenant"),
        ("expired_secret", "AADSTS7000222"),
        ("throttling", "429 "),
        ("server_error", "500 "),
        ("connection_reset", "ConnectionError"),
    ],
)
def test_a_fault_applies_to_one_tenant_until_it_is_off(fleet_directory, fault_name, expected):
    clients = [create_tenant_client(fleet_directory, index) for index in range(2)]
    result = run_emulator(fleet_directory, f"fault on {fault_name} customer-02 customer-02")
    assert result.stdout == f"customer-02  {fault_name}\n"
    assert describe_response(clients[0]).startswith("200 ")
    assert expected in describe_response(clients[1])
    assert (
        run_emulator(fleet_directory, f"fault off {fault_name} all").stdout == "No fault is on.\n"
    )
    assert describe_response(clients[1]).startswith("200 ")


def test_silence_hides_new_records_until_it_is_off(fleet_directory):
    silent, other = clients = [create_tenant_client(fleet_directory, index) for index in range(2)]
    for client in clients:
        client.acquire_token()
    run_emulator(fleet_directory, "fault on silence customer-01")
    start = int(time.time()) + 2
    wait_until(lambda: other.read_records(start, start + 60))
    assert not silent.read_records(start, start + 60)
    assert silent.read_records(end=start)
    run_emulator(fleet_directory, "fault off silence customer-01")
    wait_until(lambda: silent.read_records(start, start + 1))


def test_invalid_commands_change_nothing(fleet_directory, tmp_path):
    ca_bundle = (fleet_directory / "ca.pem").read_text()
    for directory, arguments, exit_code, message in [
        (fleet_directory, "fault on throttling customer-01 x", 2, "customer-01 to customer-02"),
        (fleet_directory, "--tenants 1", 1, "another emulator uses"),
        (tmp_path, "fault list", 1, "no emulator responds"),
        (tmp_path, "--sources signin", 2, "unknown source 'signin'"),
    ]:
        result = run_emulator(directory, arguments)
        assert result.returncode == exit_code
        assert message in result.stderr
    assert run_emulator(fleet_directory, "fault list").stdout == "No fault is on.\n"
    assert (fleet_directory / "ca.pem").read_text() == ca_bundle


def test_the_exporter_runs_with_the_written_configuration(fleet_directory):
    config_path = fleet_directory / "emulator.yaml"
    command = [PROGRAM, "run", "--app_config", config_path]
    with ChildProcess(command, fleet_directory / "run.log") as process:
        try:
            wait_until(
                lambda: (
                    {envelope.tenant for envelope in read_envelopes(fleet_directory / "logs")}
                    == {"customer-01", "customer-02"}
                ),
                timeout=60,
            )
        finally:
            process.stop_process(30)
