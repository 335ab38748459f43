"""Help, the version, and the errors that all commands share."""

import re
import subprocess
from importlib.metadata import version

import pytest

from tests.cli.support import (
    TWO_TENANTS,
    build_command,
    create_feeds,
    list_imported_modules,
    run_command,
    run_json,
    run_program,
)
from tests.deployment import QUEUE_KEY

COMMANDS = [
    *("demo", "check", "config", "run", "status", "tail", "pause", "resume", "backfill", "replay"),
    *("acknowledge", "remove", "slices list", "slices show", "slices retry", "slices drop"),
]


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_has_examples_and_imports_no_network_library(command):
    result = run_program(*command.split(), "--help", PYTHONPROFILEIMPORTTIME="1")
    modules = list_imported_modules(result)
    assert result.returncode == 0
    assert f"graph-exporter {command}" in result.stdout.partition("Examples:")[2]
    option_rows = re.findall(r"(?m)^  (\S+)", result.stdout.split("Options:")[1].split("\n\n")[0])
    assert {row[0] for row in option_rows} == {"-"}
    assert "click" in modules
    assert not modules & {"celery", "gevent", "msal", "redis", "requests", "ssl"}


def test_version_matches_the_distribution():
    assert run_program("--version").stdout == f"graph-exporter {version('graph-exporter')}\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["stats"], "status"),
        (["replay", "--since", "1h"], "--until"),
        (["replay", "--since", "2h", "--until", "1h", "--queue_key", ""], "--queue_key is empty"),
        (["backfill", "--since", "yesterday"], "ISO 8601"),
        (["demo", "--duration", "1d"], "at most 10m"),
        (["config", "--timelag", "soon"], "timelag ('soon' from --timelag)"),
        (["config", "\x1b[2J"], r"\u001b[2J"),
    ],
)
def test_invalid_usage_prints_at_most_two_lines_and_exits_with_2(arguments, message):
    result = run_program(*arguments, GRAPH_REDIS_URL="none, so that a regression reaches no server")
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
    assert len(result.stderr.splitlines()) <= 2


def test_commands_report_an_empty_ledger(deployment):
    assert run_json(deployment, "status", exit_code=1)["feeds"] == []
    for arguments in ["status", "backfill --since 1h", "replay --since 2h --until 1h"]:
        result = run_command(deployment, *arguments.split())
        assert result.returncode == 1
        assert "no feed yet" in result.stderr


def test_redis_login_and_connection_errors_print_one_line_without_the_password(deployment):
    server = deployment.start_redis("--requirepass", "right")
    url = server.url.replace("//", "//:hush@")
    refused = deployment.run_cli("status", redis_url=url)
    server.kill_process()
    unreachable = deployment.run_cli("pause", redis_url=url)
    for result, exit_code, message in [
        (refused, 2, "refused the user"),
        (unreachable, 1, "cannot be reached"),
    ]:
        [line] = result.stderr.splitlines()
        assert result.returncode == exit_code
        assert message in line
        assert "hush" not in line


def test_invalid_feed_filter_or_contradicting_flag_changes_no_feed(deployment):
    create_feeds(deployment, **TWO_TENANTS)
    for arguments, message in [
        ("--tenant-name contos", "contoso, fabrikam"),
        ("--source signin", "alerts, signins"),
        ("--tenant contoso.com", "use --tenant-name"),
        ("--sources alerts", "use --source"),
        ("--queue_key case42", "Only `replay`"),
        ("--queue_type stream", "--queue_type is stream"),
        ("--queue_backend log", "--queue_backend is log"),
    ]:
        result = run_command(deployment, "pause", *arguments.split())
        assert result.returncode == 2
        assert message in result.stderr
    assert not any(feed.snapshot.state.is_paused for feed in deployment.get_status().feeds)


def test_flags_that_only_workers_apply_are_reported_as_ignored(deployment):
    create_feeds(deployment, **TWO_TENANTS)
    flags = "--queue_key", QUEUE_KEY, "--queue_type", "list", "--start_from", "1h"
    result = run_command(deployment, "resume", *flags)
    assert result.returncode == 0
    assert result.stderr == "Ignoring --start_from: the workers' own settings apply.\n"


def test_closed_pipe_ends_a_command_silently(deployment):
    create_feeds(deployment)
    deployment.redis.rpush(QUEUE_KEY, "{}")
    for name in ("tail", "status"):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(build_command(deployment, name), **pipes) as process:
            process.stdout.close()
            assert process.stderr.read() == b""
