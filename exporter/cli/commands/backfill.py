"""The `backfill` command."""

import click

from exporter.cli.command_classes import Command
from exporter.cli.flag_validation import validate_flags
from exporter.cli.invocation import Invocation
from exporter.cli.options import (
    add_feed_filters,
    json_option,
    no_wait_option,
    resolve_since,
    since_option,
)
from exporter.cli.rendering.console import print_json, print_line, print_notice
from exporter.cli.rendering.json_documents import serialize_backfill
from exporter.monitoring.models import FeedStatus
from exporter.settings.parsers import TimeSpec
from exporter.time_range import TimeRange, format_duration, format_timestamp


@click.command(
    "backfill",
    cls=Command,
    examples=["--since 7d", "--since 2027-01-01 --source signins --no-wait"],
)
@since_option
@no_wait_option
@add_feed_filters
@json_option
def start_backfill(invocation: Invocation, since: TimeSpec, no_wait: bool, as_json: bool) -> None:
    """Export older time too, without repeating the rest.

    Moves the start of each feed back, and waits until the workers have read that time. Ctrl-C ends
    the wait, not the backfill.
    """
    from exporter.cli.ledger_session import open_live_session
    from exporter.cli.read_waiter import ReadWaiter

    with open_live_session(invocation) as session:
        start, feed_ids = resolve_since(since, session.scripts.get_time()), session.feed_ids
        validate_flags(invocation, [feed.config for feed in session.feeds])
        waiter = ReadWaiter(session.scripts)
        added_seconds = session.admin.start_backfill(feed_ids, start)
        # Waiting for all time since `start` lets the same command resume an interrupted wait.
        watermark = max(feed.snapshot.state.watermark for feed in session.feeds)
        time_range = TimeRange(start, max(start, watermark))
        try:
            waiter.refresh_feeds(feed_ids)
            if not as_json:
                for feed_id, seconds in zip(feed_ids, added_seconds, strict=True):
                    print_line(_describe_result(waiter.feeds[feed_id], seconds))
            if not no_wait:
                waiter.wait_until_read(feed_ids, time_range)
        finally:  # The ledger has changed, so report that however the wait ends.
            feeds = [waiter.feeds[feed_id] for feed_id in feed_ids]
            _report_later_starts(feeds, start)
            if as_json:
                results = zip(feeds, added_seconds, strict=True)
                print_json(serialize_backfill(time_range, results, is_finished=waiter.is_finished))


def _describe_result(feed: FeedStatus, added_seconds: int) -> str:
    start_clause = f"starts at {format_timestamp(feed.start_time)}"
    if added_seconds:
        return f"{feed.config.name}: now {start_clause}; {format_duration(added_seconds)} to read"
    return f"{feed.config.name}: {start_clause} already"


def _report_later_starts(feeds: list[FeedStatus], requested_start: int) -> None:
    for feed in feeds:
        if (excess_seconds := feed.start_time - requested_start) > 0:
            print_notice(
                f"{feed.config.name}: starts at {format_timestamp(feed.start_time)}, "
                f"{format_duration(excess_seconds)} later than --since, because the source does "
                "not retain older records"
            )
