"""The `slices` commands: `list`, `show`, `retry` and `drop`."""

import math
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Literal

import click

from exporter.cli.command_classes import Group
from exporter.cli.confirmation import confirm_action
from exporter.cli.invocation import Invocation
from exporter.cli.options import TIME, add_feed_filters, json_option
from exporter.cli.rendering.console import (
    print_json,
    print_line,
    print_table,
    stderr_console,
)
from exporter.cli.rendering.json_documents import (
    serialize_feed_name,
    serialize_slice,
    serialize_time_range,
)
from exporter.cli.rendering.slice_view import print_feed_slices, render_slice
from exporter.cli.rendering.text import format_count, format_names
from exporter.ledger.keys import KeySpace
from exporter.ledger.models import PendingRange
from exporter.monitoring.models import FeedStatus
from exporter.settings.flags import UsageFailure
from exporter.settings.parsers import TimeSpec
from exporter.time_range import format_duration, format_timestamp

if TYPE_CHECKING:
    from exporter.cli.ledger_session import LedgerSession

SLICE_EXAMPLE = "2027-01-31T08:00:00Z --source signins"


@click.group("slices", cls=Group)
def slices_group() -> None:
    """List, inspect, retry or drop pending slices.

    A slice's ID is its start time, as `list` shows it. Any other second inside it works too.

    \b
    Examples:
      graph-exporter slices list --only failed
      graph-exporter slices show 2027-01-31T08:00:00Z
    """


@slices_group.command("list", examples=["", "--only failed", "--source signins --page 2"])
@click.option("--only", type=click.Choice(["failed", "leased"]), help="List only these slices.")
@click.option("--page", type=click.IntRange(1), default=1, metavar="N", help="The page to show.")
@click.option(
    "--limit",
    type=click.IntRange(1, 1000),
    default=50,
    show_default=True,
    metavar="N",
    help="Slices on a page.",
)
@add_feed_filters
@json_option
def list_slices(
    invocation: Invocation,
    only: Literal["failed", "leased"] | None,
    page: int,
    limit: int,
    as_json: bool,
) -> None:
    """List the pending slices, by feed and oldest first."""
    from exporter.cli.ledger_session import open_session

    with open_session(invocation) as session:
        offset = (page - 1) * limit
        total, rows = session.admin.list_ranges(session.feed_ids, only or "all", offset, limit)
        now = session.scripts.get_time()
    configs = {feed.config.id: feed.config for feed in session.feeds}
    page_count = max(1, math.ceil(total / limit))
    if as_json:
        slices = [serialize_slice(configs[feed_id], pending) for feed_id, pending in rows]
        print_json({"total": total, "page": page, "pages": page_count, "slices": slices})
        return
    for feed_id, feed_rows in groupby(rows, key=itemgetter(0)):
        print_feed_slices(configs[feed_id].name, [pending for _, pending in feed_rows], now)
    summary = format_count(total, f"{only or 'pending'} slice")
    hint = f" --page {page + 1} shows more." if page < page_count else ""
    print_line(
        f"Page {page} of {page_count}, {summary}.{hint}" if page > 1 or hint else f"{summary}."
    )


@slices_group.command("show", examples=[SLICE_EXAMPLE])
@click.argument("slice_id", metavar="ID", type=TIME)
@add_feed_filters
@json_option
def show_slice(invocation: Invocation, slice_id: TimeSpec, as_json: bool) -> None:
    """Show one slice, with its lease and its last error."""
    from exporter.cli.ledger_session import open_session

    with open_session(invocation) as session:
        feed, pending = _find_slice(session, slice_id)
        if as_json:
            print_json(serialize_slice(feed.config, pending))
        else:
            print_table(render_slice(feed.config.name, pending, session.scripts.get_time()))


@slices_group.command("retry", examples=["", SLICE_EXAMPLE])
@click.argument("slice_id", metavar="[ID]", type=TIME, required=False)
@add_feed_filters
@json_option
def retry_slices(invocation: Invocation, slice_id: TimeSpec | None, as_json: bool) -> None:
    """End the back-off of one failed slice, or of all."""
    from exporter.cli.ledger_session import open_session

    with open_session(invocation, is_write=True) as session:
        configs, start = [feed.config for feed in session.feeds], None
        if slice_id is not None:
            feed, pending = _find_slice(session, slice_id)
            configs, start = [feed.config], pending.start
        counts = session.admin.retry_ranges([config.id for config in configs], start)
    results = list(zip(configs, counts, strict=True))
    if as_json:
        rows = [serialize_feed_name(config) | {"retried": count} for config, count in results]
        print_json({"feeds": rows})
    elif not any(counts):
        print_line("Nothing to retry: no such slice is in back-off after a failure.")
    else:
        for config, count in results:
            if count:
                print_line(f"{config.name}: {format_count(count, 'failed slice')} due again now")


@slices_group.command("drop", examples=[SLICE_EXAMPLE])
@click.argument("slice_id", metavar="ID", type=TIME)
@click.option("-y", "--yes", "is_confirmed", is_flag=True, help="Do not ask for confirmation.")
@add_feed_filters
@json_option
def drop_slice(
    invocation: Invocation, slice_id: TimeSpec, is_confirmed: bool, as_json: bool
) -> None:
    """Skip a slice, and record it as a gap.

    `replay` reads it again, for as long as the source retains it.
    """
    from exporter.cli.ledger_session import open_session

    with open_session(invocation, is_write=True) as session:
        feed, pending = _find_slice(session, slice_id)
        config = feed.config
        if not is_confirmed:
            stderr_console.print(render_slice(config.name, pending, session.scripts.get_time()))
            if not confirm_action("Drop this slice, and record it as a gap?"):
                raise click.ClickException("nothing was dropped; --yes skips the confirmation")
        # By its bounds, not its id: it may have merged with adjacent ranges since it was shown.
        dropped_seconds = session.admin.drop_range(config.id, pending.time_range)
    if as_json:
        document = serialize_feed_name(config) | serialize_time_range(pending.time_range)
        print_json(document | {"dropped_seconds": dropped_seconds})
    elif dropped_seconds:
        print_line(
            f"{config.name}: dropped {format_duration(dropped_seconds)}, and recorded the gap"
        )
        print_line(f"To undo: {_format_replay_command(feed, pending, session.scripts.keys)}")
    else:
        print_line(f"{config.name}: nothing to drop; the slice has been read meanwhile")


def _format_replay_command(feed: FeedStatus, pending: PendingRange, keys: KeySpace) -> str:
    config = feed.config
    queue_name = keys.get_queue_name(config.queue.key)
    key_flag = f" --queue_key {queue_name}" if feed.snapshot.state.is_replay_copy else ""
    return (
        f"graph-exporter replay --tenant-name {config.tenant_name} --source {config.source_name} "
        f"--since {format_timestamp(pending.start)} --until {format_timestamp(pending.stop)}"
        f"{key_flag}"
    )


def _find_slice(session: LedgerSession, slice_id: TimeSpec) -> tuple[FeedStatus, PendingRange]:
    second = slice_id.resolve_time(session.scripts.get_time())
    pending_ranges = session.admin.find_ranges(session.feed_ids, second)
    matches = [
        (feed, pending)
        for feed, pending in zip(session.feeds, pending_ranges, strict=True)
        if pending
    ]
    # A live feed takes precedence, since `--queue_key` can select the temporary feed of a replay.
    matches = [match for match in matches if not match[0].snapshot.state.is_replay_copy] or matches
    if not matches:
        raise click.ClickException(
            f"no pending slice contains {format_timestamp(second)}; "
            "see `graph-exporter slices list`"
        )
    if len(matches) > 1:
        names = format_names([feed.config.name for feed, _ in matches])
        raise UsageFailure(
            f"{format_timestamp(second)} is pending in {names}; "
            "choose one with --tenant-name or --source"
        )
    return matches[0]
