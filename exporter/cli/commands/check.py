"""The `check` command."""

import click

from exporter.cli.checks.finding import Finding, Result
from exporter.cli.command_classes import Command
from exporter.cli.invocation import Invocation
from exporter.cli.options import add_feed_filters, json_option
from exporter.cli.rendering.console import (
    build_line,
    create_table,
    print_json,
    print_line,
    print_table,
)
from exporter.cli.rendering.text import format_count, format_names
from exporter.settings.flags import UsageFailure

RESULT_STYLES: dict[Result, str] = {
    "ok": "green",
    "warning": "yellow",
    "failed": "red",
    "skipped": "dim",
}


@click.command(
    "check", cls=Command, examples=["--app_config config.yaml", "--source alerts --json"]
)
@add_feed_filters
@json_option
def check_setup(invocation: Invocation, as_json: bool) -> None:
    """Test the settings, Redis, sources and outputs.

    Sends one small request for each feed, delivers nothing, and reports what to fix.
    """
    from exporter.cli.checks.runner import run_checks

    findings = []
    for finding in run_checks(invocation):
        findings.append(finding)
        if not as_json:
            _print_finding(finding)
    failures = {finding.subject: finding for finding in findings if finding.result == "failed"}
    if as_json:
        print_json({"ok": not failures, "checks": [finding._asdict() for finding in findings]})
    if "settings" in failures:
        raise UsageFailure(failures["settings"].detail)
    if failures:
        raise click.ClickException(f"needs attention: {format_names(failures)}")
    if not as_json:
        warning_count = sum(finding.result == "warning" for finding in findings)
        print_line(("Nothing failed", "bold green"), f"; {format_count(warning_count, 'warning')}.")


def _print_finding(finding: Finding) -> None:
    table = create_table("", "")
    table.columns[0].width = max(map(len, RESULT_STYLES))
    table.add_row(
        build_line((finding.result, RESULT_STYLES[finding.result])),
        build_line((finding.subject, "bold"), f": {finding.detail}"),
    )
    print_table(table)
