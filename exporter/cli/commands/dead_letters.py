"""The `dead-letters` commands: `list`, `retry` and `purge`."""

import json
import math
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

import click

from exporter.cli.command_classes import Group
from exporter.cli.confirmation import confirm_action
from exporter.cli.invocation import Invocation
from exporter.cli.options import add_feed_filters, json_option
from exporter.cli.rendering.console import print_json, print_line, print_notice
from exporter.cli.rendering.json_documents import Document, serialize_feed_name
from exporter.cli.rendering.text import format_count, format_names
from exporter.monitoring.models import FeedStatus
from exporter.settings.flags import UsageFailure
from exporter.time_range import format_timestamp

if TYPE_CHECKING:
    from exporter.ledger.dead_letters import DeadLetterQueue, StoredDeadLetter

output_option = click.option(
    "--output",
    "output_names",
    multiple=True,
    metavar="NAME",
    help="Only this output. May be repeated.",
)


@click.group("dead-letters", cls=Group)
def dead_letters_group() -> None:
    """List, retry or purge records that an output rejected.

    \b
    Examples:
      graph-exporter dead-letters list
      graph-exporter dead-letters retry --output siem
    """


@dead_letters_group.command("list", examples=["", "--output siem --source signins --json"])
@click.option("--page", type=click.IntRange(1), default=1, metavar="N", help="The page to show.")
@click.option(
    "--limit",
    type=click.IntRange(1, 10_000),
    default=50,
    show_default=True,
    metavar="N",
    help="Dead letters on a page.",
)
@output_option
@add_feed_filters
@json_option
def list_dead_letters(
    invocation: Invocation, page: int, limit: int, output_names: Collection[str], as_json: bool
) -> None:
    """List dead letters with their reasons.

    --json includes each record.
    """
    from exporter.cli.ledger_session import open_session
    from exporter.ledger.dead_letters import DeadLetterAdmin

    with open_session(invocation) as session:
        queues = _select_queues(session.feeds, output_names)
        rows = DeadLetterAdmin(session.scripts).list_dead_letters(queues, (page - 1) * limit, limit)
    total = sum(queue.record_count for queue in queues)
    page_count = max(1, math.ceil(total / limit))
    if as_json:
        documents = list(map(_serialize_dead_letter, rows))
        print_json({"total": total, "page": page, "pages": page_count, "dead_letters": documents})
        return
    for index, row in enumerate(rows):
        if not index or row.queue != rows[index - 1].queue:
            print_line((_describe_queue(row.queue), "bold"))
        print_line(
            (f"  {format_timestamp(row.rejected_at)}  {row.record_key}  ", "dim"), row.reason
        )
    summary = format_count(total, "dead letter")
    hint = f" --page {page + 1} shows more." if page < page_count else ""
    print_line(
        f"Page {page} of {page_count}, {summary}.{hint}" if page > 1 or hint else f"{summary}."
    )


@dead_letters_group.command("retry", examples=["", "--output siem --tenant-name contoso"])
@output_option
@add_feed_filters
@json_option
def retry_dead_letters(
    invocation: Invocation, output_names: Collection[str], as_json: bool
) -> None:
    """Send dead letters to their output again.

    A worker sends them. Each stays a dead letter until the output accepts it.
    """
    from exporter.cli.ledger_session import open_session
    from exporter.ledger.dead_letters import DeadLetterAdmin

    with open_session(invocation, is_write=True) as session:
        queues = _select_queues(session.feeds, output_names)
        counts = list(map(DeadLetterAdmin(session.scripts).retry_dead_letters, queues))
    _print_counts(queues, counts, "retried", "to be sent again", as_json=as_json)
    if names := {
        queue.output_name for queue, count in zip(queues, counts, strict=True) if not count
    }:
        raise click.ClickException(
            f"no worker sends these feeds to {format_names(names)}; add that output again, or "
            "run `graph-exporter dead-letters purge`"
        )


@dead_letters_group.command("purge", examples=["--output siem", "--yes"])
@click.option("-y", "--yes", "is_confirmed", is_flag=True, help="Do not ask for confirmation.")
@output_option
@add_feed_filters
@json_option
def purge_dead_letters(
    invocation: Invocation, is_confirmed: bool, output_names: Collection[str], as_json: bool
) -> None:
    """Delete dead letters.

    Their output then never gets these records, unless `replay` reads their time again.
    """
    from exporter.cli.ledger_session import open_session
    from exporter.ledger.dead_letters import DeadLetterAdmin

    with open_session(invocation, is_write=True) as session:
        queues = _select_queues(session.feeds, output_names)
        if queues and not is_confirmed and not _confirm_purge(queues):
            raise click.ClickException("nothing was purged; --yes skips the confirmation")
        counts = list(map(DeadLetterAdmin(session.scripts).purge_dead_letters, queues))
    _print_counts(queues, counts, "purged", "deleted", as_json=as_json)


def _select_queues(
    feeds: Sequence[FeedStatus], output_names: Collection[str]
) -> list[DeadLetterQueue]:
    """Return those that have dead letters. Raises `UsageFailure` for an unknown output."""
    from exporter.ledger.dead_letters import DeadLetterQueue

    known_names = {output.name for feed in feeds for output in feed.outputs}
    if unknown_names := set(output_names) - known_names:
        choices = f"; choose from {format_names(known_names)}" if known_names else ""
        raise UsageFailure(f"no selected feed has the output {min(unknown_names)!r}{choices}")
    return [
        DeadLetterQueue(feed.config, name, state.dead_letter_count)
        for feed in feeds
        for name, state, _ in feed.outputs
        if state.dead_letter_count and name in (output_names or known_names)
    ]


def _confirm_purge(queues: Sequence[DeadLetterQueue]) -> bool:
    for queue in queues:
        print_notice(f"{_describe_queue(queue)}: {format_count(queue.record_count, 'dead letter')}")
    return confirm_action("Delete these records?")


def _print_counts(
    queues: Sequence[DeadLetterQueue],
    counts: Sequence[int],
    key: str,
    result: str,
    *,
    as_json: bool,
) -> None:
    pairs = list(zip(queues, counts, strict=True))
    if as_json:
        print_json({"feeds": [_serialize_queue(queue) | {key: count} for queue, count in pairs]})
        return
    for queue, count in pairs:
        print_line(f"{_describe_queue(queue)}: {format_count(count, 'dead letter')} {result}")
    if not pairs:
        print_line("Nothing to do: there are no dead letters.")


def _describe_queue(queue: DeadLetterQueue) -> str:
    return f"{queue.feed.name} to {queue.output_name}"


def _serialize_queue(queue: DeadLetterQueue) -> Document:
    return serialize_feed_name(queue.feed) | {"output": queue.output_name}


def _serialize_dead_letter(dead_letter: StoredDeadLetter) -> Document:
    text = dead_letter.body.decode(errors="replace")
    try:
        record = json.loads(text)
    except ValueError, RecursionError:
        record = text
    return _serialize_queue(dead_letter.queue) | {
        "rejected_at": format_timestamp(dead_letter.rejected_at),
        "record_key": dead_letter.record_key,
        "reason": dead_letter.reason,
        "record": record,
    }
