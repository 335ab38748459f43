"""Renders pending slices as text."""

from collections.abc import Sequence

from rich.table import Table

from exporter.cli.rendering.console import build_line, create_table, print_line, print_table
from exporter.cli.rendering.text import format_count
from exporter.ledger.models import PendingRange
from exporter.time_range import format_duration, format_timestamp


def print_feed_slices(feed_name: str, pending_ranges: Sequence[PendingRange], now: int) -> None:
    table = create_table("id", "length", "read", "state", "attempts", "failures")
    for pending in pending_ranges:
        table.add_row(
            format_timestamp(pending.start),
            format_duration(pending.time_range.seconds),
            _describe_read(pending),
            _describe_state(pending, now),
            str(pending.attempt_count),
            str(pending.failure_count),
        )
    print_line((feed_name, "bold"))
    print_table(table)
    for pending in pending_ranges:  # An error is too long for a column.
        if pending.error:
            print_line((f"{format_timestamp(pending.start)}  last error: {pending.error}", "red"))
    print_line()


def render_slice(feed_name: str, pending: PendingRange, now: int) -> Table:
    duration = format_duration(pending.time_range.seconds)
    fields = {
        "feed": feed_name,
        "id": format_timestamp(pending.start),
        "until": f"{format_timestamp(pending.stop)} ({duration})",
        "read": _describe_read(pending),
        "state": _describe_state(pending, now),
        "attempts": str(pending.attempt_count),
        "failures": str(pending.failure_count),
    }
    if lease := pending.lease:
        fields["lease"] = (
            f"worker {lease.worker_id}, until {format_timestamp(lease.expires_at_ms // 1000)}; "
            f"{format_count(lease.page_count, 'page')} and "
            f"{format_count(lease.record_count, 'record')} so far"
        )
    if pending.error:
        fields["last error"] = pending.error
    table = create_table("", "")
    for name, value in fields.items():
        table.add_row(build_line((name, "dim")), build_line(value))
    return table


def _describe_read(pending: PendingRange) -> str:
    return f"{format_duration(pending.delay)} re-read" if pending.delay else pending.priority_class


def _describe_state(pending: PendingRange, now: int) -> str:
    if pending.lease:
        return "leased" if pending.lease.expires_at_ms // 1000 >= now else "lease expired"
    wait_seconds = pending.due_at_ms // 1000 - now
    return f"due in {format_duration(wait_seconds)}" if wait_seconds > 0 else "due"
