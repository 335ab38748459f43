"""The `export` command."""

import signal
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from exporter.cli.command_classes import Command
from exporter.cli.invocation import Invocation
from exporter.cli.options import TIME, add_feed_filters, json_option, since_option
from exporter.cli.rendering.console import print_json, print_line, print_notice
from exporter.cli.rendering.text import format_count
from exporter.settings.outputs import FORMAT_NAMES
from exporter.settings.parsers import TimeSpec

if TYPE_CHECKING:
    from exporter.cli.export.manifest import Manifest


@click.command(
    "export",
    cls=Command,
    examples=[
        "--app_config config.yaml --since 7d --output-dir last-week",
        "--since 2027-01-01 --until 2027-01-15 --source signins --output-dir case42",
    ],
)
@since_option
@click.option("--until", type=TIME, help="The first second not to export. [now less timelag]")
@click.option(
    "--output-dir",
    "--output_dir",
    "output_directory",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    required=True,
    help="Where the files and manifest.json go.",
)
@click.option(
    "--format", "format_name", type=click.Choice(FORMAT_NAMES), default="raw", show_default=True
)
@add_feed_filters
@json_option
def export_time_range(
    invocation: Invocation,
    since: TimeSpec,
    until: TimeSpec | None,
    output_directory: Path,
    format_name: str,
    as_json: bool,
) -> int:
    """Write a time range to files, and exit.

    Runs on a private Redis, and touches no deployment. After an interruption, the same command
    resumes. Exits with 1 unless the export is complete.
    """
    import gevent
    from gevent import monkey

    monkey.patch_all()  # Must precede the first import of ssl.
    from exporter.cli.export.settings import isolate_environment, load_export_settings

    isolate_environment()
    settings = load_export_settings(invocation, output_directory, format_name)
    from exporter.cli.export.runner import run_export

    # Python's own handler would raise in whichever greenlet is running, such as a task's.
    main_greenlet = gevent.getcurrent()
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(signal_number) != signal.SIG_IGN:  # As under nohup.
            gevent.signal_handler(signal_number, gevent.kill, main_greenlet, KeyboardInterrupt)
    try:
        manifest = run_export(settings, output_directory, since, until)
    except KeyboardInterrupt:
        raise click.ClickException("interrupted; the same command resumes the export") from None
    except OSError as error:
        path = error.filename or output_directory
        raise click.ClickException(f"cannot use {path}: {error.strerror}") from None
    if as_json:
        print_json(msgspec.to_builtins(manifest))
    else:
        _print_summary(manifest, output_directory)
    if problems := _list_problems(manifest):
        for problem in problems:
            print_notice(problem)
        raise click.ClickException(
            "the export is incomplete"
            + "; the same command resumes it" * any(feed.error for feed in manifest.feeds)
        )
    return 0


def _print_summary(manifest: Manifest, directory: Path) -> None:
    for feed in manifest.feeds:
        counts = format_count(feed.record_count, "record"), format_count(len(feed.files), "file")
        note = f"; the source has none before {feed.covered_since}" if feed.covered_since else ""
        print_line(f"{feed.tenant}/{feed.source}: {' in '.join(counts)}{note}")
    if manifest.complete:
        print_line(
            ("Complete", "bold green"),
            f" from {manifest.since} until {manifest.until}: {directory / 'manifest.json'}",
        )


def _list_problems(manifest: Manifest) -> list[str]:
    return [
        f"{feed.tenant}/{feed.source}: {problem}"
        for feed in manifest.feeds
        for problem in (
            *(
                f"a gap from {gap['since']} until {gap['until']} ({gap['reason']})"
                for gap in feed.gaps
            ),
            *filter(None, [feed.error]),
        )
    ]
