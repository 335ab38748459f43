"""The `demo` command."""

from typing import TYPE_CHECKING

import click

from exporter.cli.command_classes import Command
from exporter.cli.invocation import Invocation
from exporter.cli.options import ParsedType, json_option
from exporter.cli.rendering.console import print_json, print_line, print_notice, print_table
from exporter.cli.rendering.text import format_count
from exporter.settings.parsers import build_seconds_parser

if TYPE_CHECKING:
    from exporter.cli.demo.runner import DemoResult

MAX_DURATION_SECONDS = 600
"""The demo keeps every record in memory, to compare it at the end."""


@click.command("demo", cls=Command, examples=["", "--duration 2m"], settings_help="none")
@click.option(
    "--duration",
    type=ParsedType("duration", build_seconds_parser(1)),
    default="8s",
    show_default=True,
    help="How long the live traffic lasts, up to 10m.",
)
@json_option
def start_demo(invocation: Invocation, duration: int, as_json: bool) -> int:
    """Run the whole pipeline, with no tenant.

    Starts a private Redis, a Graph emulator, a worker and beat, and at the end compares what was
    served with the files that were written. It uses none of your settings, and removes its
    processes and files.
    """
    if duration > MAX_DURATION_SECONDS:
        raise click.BadParameter("must be at most 10m", param_hint="'--duration'")
    from exporter.cli.demo.runner import run_demo

    if invocation.flags:
        print_notice("The demo has its own settings, and ignores yours.")
    result = run_demo(duration)
    _print_result(result, as_json)
    return 0 if result.audit.ok else 1


def _print_result(result: DemoResult, as_json: bool) -> None:
    from exporter.cli.rendering.report_view import ReportRow, render_report

    audit = result.audit
    errors = {"missing": audit.missing, "repeated": audit.repeated, "unexpected": audit.unexpected}
    if as_json:
        counts = {"served": audit.expected, "late": audit.late, "arrived": result.arrived_count}
        print_json({"ok": audit.ok, **counts, "duplicates": result.duplicate_count, **errors})
        return
    error_counts = ", ".join(f"{count:,} {name}" for name, count in errors.items())
    print_line(
        f"The emulator served {audit.expected:,} sign-ins and Exchange audit records, "
        f"{audit.late:,} of them late."
    )
    files = format_count(len(result.paths), "file")
    print_line(f"{files} hold {result.arrived_count:,}: {error_counts}.")
    for path in result.paths[-1:]:
        print_line((f"The last is {path}", "dim"))
    print_line()
    print_line(("$ graph-exporter report --since 1h", "bold"))
    print_table(render_report([ReportRow(report) for report in result.day_reports]))
    print_line()
    if audit.ok:
        print_line(("Every record arrived, once and unmodified.", "bold green"))
    else:
        print_line(("What arrived differs from what was served.", "bold red"))
