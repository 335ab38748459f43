"""The `run` command."""

import signal
import sys
from contextlib import nullcontext
from typing import TYPE_CHECKING

import click

from exporter.cli.command_classes import Command
from exporter.cli.invocation import Invocation
from exporter.cli.rendering.text import escape_controls, format_count, format_names

if TYPE_CHECKING:
    from exporter.pipeline.runtime import Runtime


@click.command(
    "run",
    cls=Command,
    examples=["--app_config config.yaml", "--app_config config.yaml --start_from 30d -l info"],
    settings_help="full",
)
@click.option(
    "-c",
    "--concurrency",
    type=click.IntRange(1, 10_000),
    default=128,
    show_default=True,
    metavar="N",
    help="Maximum number of concurrent tasks.",
)
@click.option(
    "-l",
    "--loglevel",
    type=click.Choice(["debug", "info", "warning", "error", "critical"], case_sensitive=False),
    default="warning",
    show_default=True,
    metavar="LEVEL",
    help="debug, info, warning, error or critical.",
)
def run_exporter(invocation: Invocation, concurrency: int, loglevel: str) -> int:
    """Export, with a worker and beat in one process.

    Runs until Ctrl-C or SIGTERM. The next run continues where this one stopped. The config file is
    reloaded when it changes, and on SIGHUP.
    """
    for signal_number in (signal.SIGINT, signal.SIGTERM):  # Until the worker installs its own.
        signal.signal(signal_number, lambda *_: sys.exit(0))
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    from gevent import monkey

    monkey.patch_all()  # Must precede the first import of ssl.
    from exporter.celery.embedded import EmbeddedWorker
    from exporter.cli.state_directory import open_state_directory
    from exporter.pipeline.feeds import build_feeds

    settings = invocation.settings
    build_feeds(settings)  # Invalid settings must not create a state_dir.
    locked_message = f"another `graph-exporter run` is using state_dir {settings.state_dir}"
    with open_state_directory(settings, locked_message) if settings.state_dir else nullcontext():
        worker = EmbeddedWorker(concurrency, loglevel.upper(), settings, invocation.flags)
        click.echo(escape_controls(_describe_export(worker.runtime)), file=sys.__stdout__)
        return worker.run_until_stopped()


def _describe_export(runtime: Runtime) -> str:
    from exporter.queues import create_queue

    configs = [feed.config for feed in runtime.feeds]
    sources = format_names({config.source_name for config in configs})
    tenant_names = {config.tenant_name for config in configs}
    tenants = (
        format_count(len(tenant_names), "tenant") if len(tenant_names) > 1 else min(tenant_names)
    )
    destinations = {
        create_queue(config.queue, runtime.page_store).describe_destination() for config in configs
    }
    if outputs := runtime.settings.outputs:
        names = format_names([f"{output.name} ({output.type})" for output in outputs])
        destination = f"the output{'s' if len(outputs) > 1 else ''} {names}"
    elif len(destinations) > 1:
        destination = format_count(len(destinations), configs[0].queue.type)
    else:
        destination = min(destinations)
    return (
        f"Exporting {sources} of {tenants} to {destination}, "
        f"with Redis at {runtime.settings.redis_url}. Ctrl-C stops."
    )
