"""`state_dir`: `graph-exporter run` starts a private Redis, and other commands find it."""

import json
import signal
import stat
import time

import psutil
import pytest

from exporter.redis.connection import create_client
from exporter.settings.redis_address import build_embedded_address
from tests.cli.support import PROGRAM, run_program
from tests.deployment import QUEUE_KEY


@pytest.fixture
def state_directory(deployment, tmp_path):
    """Its socket's path exceeds the kernel's limit, and needs quoting in a URL."""
    directory = tmp_path / ("long " * 20 + "#?%41é")
    # A lease that the next run waited for would exceed the tests' timeouts.
    deployment.settings |= {"redis_url": None, "state_dir": str(directory), "lease": 600}
    return directory


@pytest.fixture
def client(state_directory):
    with create_client(build_embedded_address(state_directory)) as client:
        yield client


def start_run(deployment):
    """Return the process and its Redis process."""
    command = [PROGRAM, "run", "-c", "10", "--app_config", deployment.write_config()]
    run = deployment.start_process("run", command)
    deployment.wait_until(lambda: "Exporting" in run.output or not run.is_alive)
    assert run.is_alive, run.output
    [server] = psutil.Process(run.process.pid).children()
    return run, server


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_run_serves_a_private_redis_until_it_stops(deployment, state_directory, client):
    deployment.add_backlog(10, 10)
    run, server = start_run(deployment)
    deployment.wait_until(lambda: client.llen(QUEUE_KEY) == 100)
    assert not server.net_connections("inet")
    assert client.config_get("append*").items() >= {
        ("appendonly", "yes"),
        ("appendfsync", "always"),
    }
    socket_path = build_embedded_address(state_directory).socket_path
    for path in (socket_path, socket_path.parent, *state_directory.rglob("*.aof")):
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077, path

    status = run_program("status", "--json", "--state_dir", state_directory)
    assert json.loads(status.stdout)["feeds"][0]["delivered"] == 100
    second_run = deployment.run_cli("run")
    assert second_run.returncode == 1
    assert "another `graph-exporter run` is using state_dir" in second_run.stderr

    server.kill()
    deployment.wait_until(lambda: "is restarted" in run.output)
    deployment.assert_delivered_once(client.lrange(QUEUE_KEY, 0, -1))
    [server] = psutil.Process(run.process.pid).children()
    run.send_group_signal(signal.SIGINT)
    assert run.process.wait(30) == 0
    assert has_exited(server)
    assert not deployment.redis.keys()
    status = run_program("status", "--state_dir", state_directory)
    assert status.returncode == 1
    assert "no `graph-exporter run` is running with state_dir" in status.stderr


@pytest.mark.parametrize("is_server_orphaned", [False, True])
def test_a_killed_run_does_not_delay_the_next(deployment, client, is_server_orphaned):
    deployment.add_backlog(60, 10)
    deployment.graph.inject_fault("stall", next_pages_only=True)
    deployment.settings["page_size"] = 100
    run, server = start_run(deployment)
    deployment.wait_until(
        lambda: any(each.is_next_page for each in deployment.graph.get_requests())
    )
    if is_server_orphaned:
        [watchdog] = server.children()
        watchdog.kill()
    run.kill_process()
    if not is_server_orphaned:
        deployment.wait_until(lambda: has_exited(server), 10)

    deployment.graph.clear_faults()
    run, _ = start_run(deployment)
    assert has_exited(server)
    deployment.graph.add_record(time=time.time())  # Only beat's next run enqueues this second.
    deployment.wait_until(lambda: client.llen(QUEUE_KEY) >= 601, 7)
    deployment.assert_delivered_once(client.lrange(QUEUE_KEY, 0, -1))


def test_check_passes_before_the_first_run(deployment, state_directory):
    result = deployment.run_cli("check")
    assert result.returncode == 0, result.stdout
    assert "`run` will start" in result.stdout
    assert not state_directory.exists()


def test_state_dir_is_refused_together_with_redis_url(deployment, state_directory):
    result = deployment.run_cli("run", redis_url=deployment.redis_server.url)
    assert result.returncode == 2
    assert "and redis_url (from " in result.stderr
    assert not state_directory.exists()


def test_a_missing_server_gets_its_install_command(deployment, state_directory, tmp_path):
    result = deployment.run_cli("run", environment={"PATH": str(tmp_path)})
    assert result.returncode == 1
    assert result.stderr.startswith("Error: redis-server is not on PATH; install it with `")


def test_a_state_dir_that_is_a_file_is_reported_in_one_line(deployment, state_directory):
    state_directory.touch()
    result = deployment.run_cli("run")
    assert (result.returncode, result.stderr) == (
        1,
        f"Error: cannot use {state_directory}: File exists\n",
    )
