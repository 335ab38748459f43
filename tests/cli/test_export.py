"""`graph-exporter export`."""

import hashlib
import json
import shutil
import signal
import time

import pytest

from exporter.emulator import ROLES, TENANT
from exporter.time_range import DAY_SECONDS, format_timestamp
from tests.cli.support import HOUR, PROGRAM


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "export"


@pytest.fixture
def run_export(deployment, output_directory):
    def run_command(*arguments, since="7d", **options):
        arguments = "--since", since, "--output-dir", output_directory, *arguments
        return deployment.run_cli("export", *arguments, **options)

    return run_command


def read_manifest(directory):
    return json.loads((directory / "manifest.json").read_text())


def read_records(directory):
    """Return the lines of all files, after asserting that the manifest describes exactly those."""
    lines, paths = [], set()
    for feed in read_manifest(directory)["feeds"]:
        assert feed["record_count"] == sum(file["record_count"] for file in feed["files"])
        for file in feed["files"]:
            content = (directory / file["path"]).read_bytes()
            assert file["sha256"] == hashlib.sha256(content).hexdigest()
            assert file["record_count"] == content.count(b"\n")
            lines += content.splitlines()
            paths.add(directory / file["path"])
    assert paths == set(directory.rglob("*.ndjson"))
    return lines


def list_hidden_paths(directory):
    return list(directory.rglob(".*"))


def test_export_writes_its_range_once_and_touches_no_deployment(
    deployment, run_export, output_directory, tmp_path
):
    start = int(time.time()) - 2 * DAY_SECONDS
    deployment.graph.add_traffic(start - 10, start + 110, 1)
    since, until = format_timestamp(start), format_timestamp(start + 100)
    options = {
        "since": since,
        "state_dir": str(tmp_path / "state"),
        "outputs": [{"name": "archive", "type": "file", "path": str(tmp_path / "archive")}],
        "metrics_port": deployment.redis_server.port,
        "environment": {"CELERY_BROKER_URL": deployment.redis_server.url, "GRAPH_ENV": "testing"},
    }
    result = run_export("--until", until, **options)
    assert (result.returncode, result.stderr) == (0, "")
    assert "100 records in " in result.stdout
    manifest = read_manifest(output_directory)
    assert manifest.items() >= {("since", since), ("until", until), ("complete", True)}
    [feed] = manifest["feeds"]
    assert (feed["tenant"], feed["source"], feed["gaps"]) == (TENANT, "signins", [])
    records = sorted(read_records(output_directory))
    assert records == sorted(deployment.graph.get_records(start, start + 100))
    assert not list_hidden_paths(output_directory)
    assert not deployment.redis.keys()
    assert not {"state", "archive"} & {path.name for path in tmp_path.iterdir()}

    deployment.graph.clear_requests()
    assert json.loads(run_export("--until", until, "--json", since=since).stdout) == manifest
    for arguments in [], ["--until", until, "--format", "envelope"]:
        result = run_export(*arguments, since=since)
        assert result.returncode == 2
        assert "holds a different export" in result.stderr
    assert not deployment.graph.get_requests()
    assert read_manifest(output_directory) == manifest

    (output_directory / feed["files"][0]["path"]).write_text("{}\n")
    result = run_export("--until", until, since=since)
    assert result.returncode == 1
    assert "differ from the manifest" in result.stderr


def test_the_same_command_resumes_after_an_interrupt_and_a_kill(
    deployment, run_export, output_directory
):
    end = int(time.time()) - HOUR
    deployment.graph.add_traffic(end - 1000, end, 6)
    deployment.settings |= {"page_size": 100, "rate_limit": "20/1s", "lease": 600}
    command = [PROGRAM, "export", "--since", "2h", "--output-dir", output_directory]
    command += ["--app_config", deployment.write_config()]
    time_ranges = set()
    for signal_number in signal.SIGINT, signal.SIGKILL:
        paths = set(output_directory.rglob("*.ndjson"))
        process = deployment.start_process("export", command)
        deployment.wait_until(lambda paths=paths: set(output_directory.rglob("*.ndjson")) > paths)
        process.send_group_signal(signal_number)
        assert process.process.wait(10) == (1 if signal_number == signal.SIGINT else -9)
        assert "Traceback" not in process.output
        manifest = read_manifest(output_directory)
        assert not manifest["complete"]
        time_ranges.add((manifest["since"], manifest["until"]))

    shutil.copytree(
        output_directory,
        copy := output_directory.with_name("copy"),
        ignore=shutil.ignore_patterns(".*"),
    )
    result = run_export("--output-dir", copy, since="2h")
    assert result.returncode == 2
    assert "not the state with which to resume" in result.stderr

    assert run_export(since="2h", rate_limit="off").returncode == 0
    manifest = read_manifest(output_directory)
    assert time_ranges == {(manifest["since"], manifest["until"])}
    deployment.assert_delivered_once(read_records(output_directory))
    assert not list_hidden_paths(output_directory)


def test_a_missing_permission_ends_the_export_after_the_other_feeds(
    deployment, run_export, output_directory
):
    deployment.graph.add_tenant("other.example")
    for tenant, source in (TENANT, "signins"), (TENANT, "alerts"), ("other.example", "signins"):
        deployment.graph.add_record(time=time.time() - HOUR, tenant=tenant, source=source)
    deployment.graph.update_tenant(roles=ROLES - {"SecurityAlert.Read.All"})
    deployment.settings |= {
        "sources": "signins,alerts,incidents",
        "tenants": [{"name": "other", "tenant": "other.example"}],
    }
    arguments = "--tenant-name", TENANT, "--source", "signins", "--source", "alerts"
    result = run_export(*arguments, "--format", "envelope", since="30d")
    assert result.returncode == 1
    assert "SecurityAlert.Read.All" in result.stderr
    feeds = read_manifest(output_directory)["feeds"]
    assert {feed["source"]: feed["complete"] for feed in feeds} == {
        "signins": True,
        "alerts": False,
    }

    deployment.graph.update_tenant(roles=ROLES)
    assert run_export(*arguments, "--format", "envelope", since="30d").returncode == 0
    envelopes = map(json.loads, read_records(output_directory))
    assert sorted((each["tenant"], each["source"]) for each in envelopes) == [
        (TENANT, "alerts"),
        (TENANT, "signins"),
    ]


def test_expired_time_is_a_gap_in_the_manifest(run_export, output_directory):
    result = run_export(since="40d")
    assert result.returncode == 1
    assert "(expired)" in result.stderr
    manifest = read_manifest(output_directory)
    assert not manifest["complete"]
    assert manifest["feeds"][0]["gaps"][0]["since"] == manifest["since"]

    (output_directory / "manifest.json").unlink()  # As `rm *` does, this leaves the hidden state.
    assert run_export(since="1d").returncode == 0


def test_invalid_arguments_create_no_directory(run_export, output_directory):
    for arguments in ["--source", "alerts"], ["--until", "2099-01-01"], ["--until", "8d"]:
        result = run_export(*arguments)
        assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
    assert not output_directory.exists()


def test_export_ignores_the_start_from_of_a_tenant_entry(deployment, run_export, output_directory):
    start = int(time.time()) - HOUR
    deployment.graph.add_traffic(start - 50, start + 50, 1)
    tenants = [{"name": "contoso", "tenant": TENANT, "start_from": "1d"}]
    result = run_export(since=format_timestamp(start), tenants=tenants)
    assert result.returncode == 0, result.stderr
    assert len(read_records(output_directory)) == 50
