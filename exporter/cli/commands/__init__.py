"""The root group. Each module of this package holds one command with its options."""

import click

from exporter.cli.command_classes import Group
from exporter.cli.commands.acknowledge import acknowledge_gaps
from exporter.cli.commands.backfill import start_backfill
from exporter.cli.commands.check import check_setup
from exporter.cli.commands.config import show_config
from exporter.cli.commands.dead_letters import dead_letters_group
from exporter.cli.commands.demo import start_demo
from exporter.cli.commands.export import export_time_range
from exporter.cli.commands.pause import pause_feeds, resume_feeds
from exporter.cli.commands.remove import remove_feeds
from exporter.cli.commands.replay import start_replay
from exporter.cli.commands.report import show_report
from exporter.cli.commands.run import run_exporter
from exporter.cli.commands.slices import slices_group
from exporter.cli.commands.status import show_status
from exporter.cli.commands.tail import show_newest_records

# `--help` lists them in this order.
COMMANDS = [
    start_demo,
    check_setup,
    show_config,
    run_exporter,
    export_time_range,
    show_status,
    show_report,
    show_newest_records,
    slices_group,
    dead_letters_group,
    pause_feeds,
    resume_feeds,
    start_backfill,
    start_replay,
    acknowledge_gaps,
    remove_feeds,
]


@click.group(cls=Group, commands=COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="graph-exporter", message="%(prog)s %(version)s")
def root_group() -> None:
    """Moves Microsoft's security logs to a SIEM: every record, once.

    Each command takes the settings as flags after its name, as GRAPH_* variables, or in the file
    that --app_config names. It exits with 0 on success, 1 if something needs attention, and 2 for
    invalid usage or settings.

    \b
    Examples:
      graph-exporter demo
      graph-exporter check --app_config config.yaml
      graph-exporter run --app_config config.yaml
      graph-exporter status --redis_url redis://redis:6379/0
    """
