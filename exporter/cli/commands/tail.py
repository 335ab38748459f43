"""The `tail` command."""

import click
from rich.highlighter import JSONHighlighter

from exporter.cli.command_classes import Command
from exporter.cli.flag_validation import validate_queue_flags
from exporter.cli.invocation import Invocation
from exporter.cli.options import add_feed_filters
from exporter.cli.rendering.console import build_line, print_line, print_notice, stdout_console
from exporter.cli.rendering.text import escape_controls, format_count
from exporter.monitoring.models import FeedStatus
from exporter.settings.flags import UsageFailure


@click.command(
    "tail", cls=Command, examples=["", "-n 100 --source signins | jq .userPrincipalName"]
)
@click.option(
    "-n",
    "--lines",
    "record_count",
    type=click.IntRange(1, 10_000),
    default=10,
    show_default=True,
    metavar="N",
    help="Records to show of each key.",
)
@add_feed_filters
@click.option("--json", "as_json", is_flag=True, help="Print only the records, as in a pipe.")
def show_newest_records(invocation: Invocation, record_count: int, as_json: bool) -> None:
    """Show the newest records without consuming them.

    Works on a list or a stream. A channel and the log store no records.
    """
    from exporter.cli.ledger_session import open_session
    from exporter.ledger.page_store import PageStore
    from exporter.monitoring.health import describe_queue_error
    from exporter.queues import create_queue
    from exporter.queues.base import QueueNotReadableError

    with open_session(invocation) as session:
        validate_queue_flags(invocation, [feed.config for feed in session.feeds])
        feeds_by_key = {
            feed.config.queue.key: feed for feed in session.feeds
        }  # A key may be shared.
        refusals = []
        for feed in feeds_by_key.values():
            if queue_error := describe_queue_error(feed.snapshot):
                raise click.ClickException(queue_error)
            queue = create_queue(feed.config.queue, PageStore(session.scripts))
            try:
                records = queue.read_newest(record_count)
            except QueueNotReadableError as error:
                refusals.append(str(error))
            else:
                _print_records(feed, records, as_json)
    if len(refusals) == len(feeds_by_key):
        raise UsageFailure(refusals[0])


def _print_records(feed: FeedStatus, records: list[bytes], as_json: bool) -> None:
    key = feed.config.queue.key
    texts = [record.decode(errors="backslashreplace") for record in records]
    if not texts:
        reason = "the outputs have confirmed" if feed.outputs else "the consumer has taken"
        print_notice(f"{key} is empty: no record has arrived, or {reason} them all")
    elif as_json or not stdout_console.is_terminal:
        for text in texts:
            click.echo(escape_controls(text).encode())  # JSON is UTF-8 in every locale.
    else:
        total = format_count(feed.snapshot.queue.length, "record")
        print_line((key, "bold"), (f"  the newest {len(texts):,} of {total}", "dim"))
        for text in texts:
            stdout_console.print(JSONHighlighter()(build_line(text)), soft_wrap=True, end="\n\n")
