"""The `status` command."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import click
from rich.console import RenderableType

from exporter.cli.command_classes import Command
from exporter.cli.invocation import Invocation
from exporter.cli.options import add_feed_filters, json_option
from exporter.cli.rendering.console import build_line, print_json, stderr_console, stdout_console
from exporter.cli.rendering.json_documents import serialize_status
from exporter.settings.flags import UsageFailure

if TYPE_CHECKING:
    from exporter.cli.rendering.status_view import ViewOptions

WATCH_INTERVAL_SECONDS = 2

type Printer = Callable[[RenderableType], None]


@click.command(
    "status",
    cls=Command,
    examples=["", "--needs-attention --watch", "--tenant-name contoso --source signins --json"],
)
@click.option(
    "--needs-attention",
    "only_needs_attention",
    is_flag=True,
    help="List only the feeds that need attention.",
)
@click.option(
    "--details",
    "show_all_details",
    is_flag=True,
    help="Show each feed's details, even for more than four feeds.",
)
@click.option(
    "--watch", "is_watching", is_flag=True, help="Refresh every two seconds, until Ctrl-C."
)
@add_feed_filters
@json_option
def show_status(invocation: Invocation, as_json: bool, **view_flags: bool) -> int:
    """Show each feed's state, pending time and gaps.

    More than four feeds get a row each, worst first, and each problem is described once.
    Exits with 1 if a feed needs attention, or if there is none yet.
    """
    from exporter.cli.broken_config import accept_refused_config
    from exporter.cli.rendering.status_view import ViewOptions

    invocation = accept_refused_config(invocation)
    options = ViewOptions(**view_flags)
    if options.is_watching:
        return _watch_status(invocation, options, as_json)
    return _print_status(invocation, options, stdout_console.print, as_json)


def _print_status(
    invocation: Invocation, options: ViewOptions, print_view: Printer, as_json: bool
) -> int:
    """Return the exit code. Raises `ClickException` if there is no feed to show."""
    from exporter.cli import ledger_session
    from exporter.cli.rendering.status_view import render_status
    from exporter.ledger.page_store import PageStore

    with ledger_session.connect_ledger(invocation.settings) as scripts:
        status = ledger_session.read_selected_status(scripts, invocation)
    if as_json:
        listed_status = status._replace(feeds=options.select_feeds(status))
        print_json(serialize_status(listed_status), indent=None if options.is_watching else 2)
    if not status.feeds:
        raise click.ClickException(
            ledger_session.describe_missing_feeds(status, invocation.settings)
        )
    if not as_json:
        print_view(render_status(status, PageStore(scripts), options))
    needs_attention = any(feed.health.needs_attention for feed in status.feeds)
    config_problems = status.deployment.config_problems
    return int(needs_attention or bool(status.unreadable_feed_ids or config_problems))


def _watch_status(invocation: Invocation, options: ViewOptions, as_json: bool) -> int:
    """Continue through a Redis outage. Return the exit code of the last refresh."""
    exit_code = 1
    with suppress(KeyboardInterrupt), _open_screen(as_json) as (print_view, print_error):
        while True:
            try:
                exit_code = _print_status(invocation, options, print_view, as_json)
            except UsageFailure:
                raise
            except click.ClickException as error:
                exit_code = 1
                print_error(build_line((error.message, "red")))
            time.sleep(WATCH_INTERVAL_SECONDS)
    return exit_code


@contextmanager
def _open_screen(as_json: bool) -> Iterator[tuple[Printer, Printer]]:
    """Yield printers for a status and for an error. On a terminal, each replaces the last."""
    from rich.live import Live

    if as_json or not stdout_console.is_interactive:
        yield stdout_console.print, stderr_console.print
        return
    with Live(console=stdout_console, auto_refresh=False) as live:

        def update_screen(renderable: RenderableType) -> None:
            live.update(renderable, refresh=True)

        yield update_screen, update_screen
