"""Waits, with a progress bar, until the workers have read a time range."""

import time
from collections.abc import Sequence

import click

from exporter.cli.ledger_poller import LedgerPoller
from exporter.cli.rendering.console import print_notice
from exporter.cli.rendering.progress import create_progress_bar
from exporter.cli.rendering.text import format_count, format_names
from exporter.ledger.admin import LedgerAdmin
from exporter.ledger.keys import FETCH_QUEUE, STORE_QUEUE
from exporter.ledger.scripts import ScriptRunner
from exporter.monitoring.models import DeploymentState, FeedStatus
from exporter.monitoring.status import read_status
from exporter.time_range import TimeRange, format_duration

POLL_SECONDS = 0.25


class ReadWaiter:
    """Create it before the range is enqueued, so that it counts every record delivered since."""

    def __init__(self, scripts: ScriptRunner) -> None:
        self._scripts = scripts
        self.feeds = self._read_feeds()[1]
        """The latest status of each feed, by id."""
        self.is_finished = False
        self._initial_counts = {
            feed_id: feed.get_counter("delivered") for feed_id, feed in self.feeds.items()
        }
        self._started_at = time.monotonic()
        self._poller = LedgerPoller()
        self._reported_states: set[tuple[str, str]] = set()

    def refresh_feeds(self, feed_ids: Sequence[str]) -> DeploymentState:
        """Update `feeds`. Raises `ClickException` if one of `feed_ids` no longer exists."""
        deployment, feeds = self._poller.read_with_retry(self._read_feeds)
        self.feeds |= feeds
        if missing_ids := set(feed_ids) - feeds.keys():
            raise click.ClickException(
                f"ledger for feed {format_names(missing_ids)} not found; run the command again"
            )
        return deployment

    def wait_until_read(self, feed_ids: Sequence[str], time_range: TimeRange) -> None:
        """Raises `ClickException` if the wait is interrupted, or would never end."""
        try:
            self._show_progress(feed_ids, time_range)
        except KeyboardInterrupt:
            raise click.ClickException(
                "stopped waiting; the workers continue, and `graph-exporter status` shows progress"
            ) from None
        self.is_finished = True
        record_count = format_count(self._count_delivered(feed_ids), "record")
        print_notice(f"Done: {record_count} delivered in {format_duration(self._elapsed_seconds)}.")
        for feed in (self.feeds[feed_id] for feed_id in feed_ids):
            if gap_seconds := sum(time_range.count_overlap(gap.time_range) for gap in feed.gaps):
                print_notice(
                    f"{feed.config.name}: {format_duration(gap_seconds)} of that time is a gap "
                    f"({feed.gaps[-1].reason})"
                )

    @property
    def _elapsed_seconds(self) -> float:
        return time.monotonic() - self._started_at

    def _read_feeds(self) -> tuple[DeploymentState, dict[str, FeedStatus]]:
        status = read_status(self._scripts, include_finished=True)
        return status.deployment, {feed.config.id: feed for feed in status.feeds}

    def _count_delivered(self, feed_ids: Sequence[str]) -> int:
        return sum(
            self.feeds[feed_id].get_counter("delivered") - self._initial_counts.get(feed_id, 0)
            for feed_id in feed_ids
        )

    def _show_progress(self, feed_ids: Sequence[str], time_range: TimeRange) -> None:
        with create_progress_bar() as progress:
            task_id, total_seconds = progress.add_task(""), 0
            while unread_seconds := self._poll_unread_seconds(feed_ids, time_range):
                total_seconds = max(total_seconds, unread_seconds)
                record_count = self._count_delivered(feed_ids)
                rate = record_count / self._elapsed_seconds
                progress.update(
                    task_id,
                    total=total_seconds,
                    completed=total_seconds - unread_seconds,
                    description=f"{format_count(record_count, 'record')}, {rate:,.0f}/s",
                )
                time.sleep(POLL_SECONDS)

    def _poll_unread_seconds(self, feed_ids: Sequence[str], time_range: TimeRange) -> int:
        """Return the sum over all feeds. Raises `ClickException` if a blocker persists."""
        unread_seconds = self._poller.read_with_retry(
            lambda: LedgerAdmin(self._scripts).count_unread_seconds(feed_ids, time_range)
        )
        deployment = self.refresh_feeds(feed_ids)
        pending_feeds = [
            self.feeds[feed_id]
            for feed_id, seconds in zip(feed_ids, unread_seconds, strict=True)
            if seconds
        ]
        self._report_errors(pending_feeds)
        blocker = find_blocker(deployment, pending_feeds) if pending_feeds else None
        if blocker := self._poller.find_lasting_blocker(blocker):
            raise click.ClickException(blocker)
        return sum(unread_seconds)

    def _report_errors(self, feeds: Sequence[FeedStatus]) -> None:
        """Report each error once. It may be transient, so the wait continues."""
        for feed in feeds:
            name, (state, cause, detail) = feed.config.name, feed.health
            delays_reads = state in {"failing", "blocked"} and cause != "gap"
            if delays_reads and (name, state) not in self._reported_states:
                self._reported_states.add((name, state))
                print_notice(f"{name} is {state}: {detail}. Still waiting.")


def find_blocker(deployment: DeploymentState, feeds: Sequence[FeedStatus]) -> str | None:
    """Return what prevents every read of `feeds` until an operator acts."""
    if not deployment.worker_count:
        return "no worker is running; the time remains pending until one starts"
    if queues := [
        name for name in (FETCH_QUEUE, STORE_QUEUE) if name in deployment.unserved_queues
    ]:
        return f"no worker serves {' or '.join(queues)}; the time remains pending until one does"
    if all(feed.health.state == "paused" for feed in feeds):
        names = format_names([feed.config.name for feed in feeds])
        return f"the time remains pending in {names}: {feeds[0].health.detail}"
    return None
