"""The `report` command."""

import shlex
from typing import TYPE_CHECKING

import click

from exporter.cli.command_classes import Command
from exporter.cli.invocation import Invocation
from exporter.cli.options import (
    TIME,
    add_feed_filters,
    json_option,
    resolve_time_range,
    since_option,
)
from exporter.cli.rendering.console import (
    build_line,
    print_json,
    print_notice,
    print_table,
    stderr_console,
)
from exporter.cli.rendering.text import format_count
from exporter.settings.flags import UsageFailure
from exporter.settings.parsers import TimeSpec
from exporter.time_range import DAY_SECONDS, TimeRange, format_timestamp

if TYPE_CHECKING:
    from exporter.cli.rendering.report_view import DayVerification
    from exporter.cli.verification import Verification
    from exporter.monitoring.models import FeedStatus

MAX_DAY_COUNT = 3660
COPIED_FLAGS = ("app_config", "state_dir", "redis_url")
"""The flags with which a suggested command finds the same ledger."""


@click.command(
    "report",
    cls=Command,
    examples=["--since 30d", "--since 2027-01-01 --until 2027-02-01 --csv", "--since 7d --verify"],
)
@since_option
@click.option("--until", type=TIME, default="0s", help="The first second not to report. [now]")
@click.option("--verify", is_flag=True, help="Read the days again, and compare the counts.")
@add_feed_filters
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
def show_report(
    invocation: Invocation,
    since: TimeSpec,
    until: TimeSpec,
    verify: bool,
    as_json: bool,
    as_csv: bool,
) -> int:
    """Show each feed's record count and state per UTC day.

    With --verify, the workers read those days again without delivering anything. The command then
    exits with 1 if the source has records that were not delivered.
    """
    from exporter.cli.ledger_session import connect_ledger, read_selected_feeds
    from exporter.cli.rendering import report_view
    from exporter.cli.verification import verify_feeds
    from exporter.ledger.history import read_histories
    from exporter.monitoring.day_report import build_day_reports, round_to_days

    if as_json and as_csv:
        raise UsageFailure("--json and --csv are set together: keep one")
    with connect_ledger(invocation.settings) as scripts:
        now = scripts.get_time()
        start, stop = resolve_time_range(since, until, now)
        time_range = TimeRange(start, min(stop, now))
        if time_range.seconds > MAX_DAY_COUNT * DAY_SECONDS:
            raise UsageFailure(f"--since must be within {MAX_DAY_COUNT} days of --until")
        days = round_to_days(time_range)

        def read_live_feeds() -> list[FeedStatus]:
            feeds = read_selected_feeds(scripts, invocation)
            if feeds := [feed for feed in feeds if not feed.snapshot.state.is_replay_copy]:
                return feeds
            raise click.ClickException("only temporary feeds are selected")

        results = verify_feeds(scripts, read_live_feeds(), days) if verify else {}
        feeds = [feed for feed in read_live_feeds() if feed.config.id in results or not verify]
        histories = read_histories(scripts, [feed.config.id for feed in feeds], days)

    rows = []
    for feed in feeds:
        result = results.get(feed.config.id)
        for report in build_day_reports(feed, histories[feed.config.id], time_range):
            verification = _describe_day(invocation, result, report.day) if result else None
            if verification and report.record_count is None and not verification.missing_count:
                verification = verification._replace(missing_count=None)
            rows.append(report_view.ReportRow(report, verification))
    rows.sort(key=lambda row: row.report.day)
    if as_json:
        print_json({"days": [report_view.serialize_row(row) for row in rows]})
    elif as_csv:
        click.echo(report_view.render_csv(rows), nl=False)
    else:
        print_table(report_view.render_report(rows))
    for feed in feeds:
        if count := sum(output.state.dead_letter_count for output in feed.outputs):
            print_notice(
                f"{feed.config.name}: the counts include {format_count(count, 'dead letter')}; "
                "see `graph-exporter dead-letters list`"
            )
    for result in results.values():
        _print_findings(invocation, result)
    return int(any(result.error or result.differences for result in results.values()))


def _describe_day(invocation: Invocation, result: Verification, day: TimeRange) -> DayVerification:
    from exporter.cli.rendering.report_view import DayVerification

    source_count = result.get_source_count(day)
    differences = [each for each in result.differences if each.time_range.count_overlap(day)]
    return DayVerification(
        source_count,
        None if source_count is None else sum(each.missing_count for each in differences),
        [_format_replay_command(invocation, result, each.time_range) for each in differences],
    )


def _print_findings(invocation: Invocation, result: Verification) -> None:
    name, lines = result.feed.config.name, []
    if result.error:
        lines.append(f"{name} is not verified: {result.error}")
    if missing_count := sum(each.missing_count for each in result.differences):
        records = format_count(missing_count, "record")
        lines.append(f"{name}: the source has {records} more than were delivered. Run:")
    for time_range, _ in result.differences:
        lines.append(f"  {_format_replay_command(invocation, result, time_range)}")
    for line in lines:
        stderr_console.print(build_line(line), soft_wrap=True)  # A command stays copyable.


def _format_replay_command(
    invocation: Invocation, result: Verification, time_range: TimeRange
) -> str:
    from exporter.monitoring.day_report import get_arrival_range

    config = result.feed.config
    time_range = get_arrival_range(config, time_range)
    options = {
        "since": format_timestamp(time_range.start),
        "until": format_timestamp(time_range.stop),
        "tenant-name": config.tenant_name,
        "source": config.source_name,
    } | {
        name: str(getattr(invocation.settings, name))
        for name in COPIED_FLAGS
        if name in invocation.flags
    }
    words = [word for name, value in options.items() for word in (f"--{name}", value)]
    return shlex.join(["graph-exporter", "replay", *words])
