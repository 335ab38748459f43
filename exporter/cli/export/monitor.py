"""Waits, with a progress bar, until each feed of an export is written or has failed."""

import time
from collections.abc import Sequence

import click

from exporter.celery.background import BackgroundWorker
from exporter.cli.export.settings import OUTPUT_NAME
from exporter.cli.failure_detector import FailureDetector
from exporter.cli.rendering.console import print_notice
from exporter.cli.rendering.progress import create_progress_bar
from exporter.cli.rendering.text import format_count, format_names
from exporter.ledger.admin import LedgerAdmin
from exporter.ledger.scripts import ScriptRunner
from exporter.ledger.subscription_models import OutputState
from exporter.monitoring.models import FeedStatus
from exporter.monitoring.status import read_status
from exporter.time_range import TimeRange

MIN_POLL_SECONDS = 0.05
MAX_POLL_SECONDS = 0.5
POLLED_FEEDS_PER_SECOND = 200
MAX_WRITE_ERROR_SECONDS = 5


class ExportMonitor:
    def __init__(self, scripts: ScriptRunner, feed_ids: Sequence[str]) -> None:
        self._scripts = scripts
        self._feed_ids = feed_ids
        self._detector = FailureDetector()
        self._write_failed_at: dict[str, float] = {}
        self._reported_ids: set[str] = set()
        self.errors: dict[str, str] = {}
        """By id, why each feed that the export has given up on is incomplete."""

    def wait_for_feeds(self, worker: BackgroundWorker, time_range: TimeRange) -> list[FeedStatus]:
        """Return the last status of each feed. Raises `ClickException`."""
        total_seconds, started_at = time_range.seconds * len(self._feed_ids), time.monotonic()
        initial_count = _count_records(self._read_feeds())
        with create_progress_bar() as progress:
            task_id = progress.add_task("", total=total_seconds)
            while True:
                feeds = self._read_feeds()
                if not [feed for feed in feeds if not self._check_feed(feed)]:
                    return feeds
                if not worker.is_running:
                    raise click.ClickException("the worker has stopped; run the command again")
                record_count, seconds = _count_records(feeds), time.monotonic() - started_at
                rate = (record_count - initial_count) / seconds
                pending_seconds = sum(feed.get_counter("pending:backlog") for feed in feeds)
                progress.update(
                    task_id,
                    completed=total_seconds - pending_seconds,
                    description=f"{format_count(record_count, 'record')}, {rate:,.0f}/s",
                )
                poll_seconds = min(max(seconds / 50, MIN_POLL_SECONDS), MAX_POLL_SECONDS)
                time.sleep(max(poll_seconds, len(feeds) / POLLED_FEEDS_PER_SECOND))

    def _read_feeds(self) -> list[FeedStatus]:
        status = read_status(self._scripts)
        if status.deployment.redis_error:
            raise click.ClickException(status.deployment.redis_error)
        if missing_ids := set(self._feed_ids) - {feed.config.id for feed in status.feeds}:
            raise click.ClickException(
                f"the export has lost the ledger of {format_names(missing_ids)}. If `tenants` has "
                "that tenant twice, list its sources in one entry; then use another --output-dir"
            )
        return status.feeds

    def _check_feed(self, feed: FeedStatus) -> bool:
        """Return whether the export no longer waits for the feed."""
        feed_id, snapshot, state = feed.config.id, feed.snapshot, feed.snapshot.state
        if feed_id not in self.errors and snapshot.range_count:
            if error := self._detector.find_lasting_error(feed):
                self.errors[feed_id] = error
                LedgerAdmin(self._scripts).set_paused([feed_id], is_paused=True)
            elif state.error and state.error_scope == "slice" and feed_id not in self._reported_ids:
                self._reported_ids.add(feed_id)
                print_notice(f"{feed.config.name}: {state.error}. Retrying.")

        output = snapshot.outputs.get(OUTPUT_NAME)
        if output and self._has_lasting_error(feed_id, output):
            self.errors[feed_id] = str(output.error)
            return True
        if snapshot.range_count and feed_id not in self.errors:
            return False
        return output is not None and not output.pending_count

    def _has_lasting_error(self, feed_id: str, output: OutputState) -> bool:
        if not output.error:
            self._write_failed_at.pop(feed_id, None)
            return False
        failed_at = self._write_failed_at.setdefault(feed_id, time.monotonic())
        return time.monotonic() - failed_at > MAX_WRITE_ERROR_SECONDS


def _count_records(feeds: Sequence[FeedStatus]) -> int:
    return sum(feed.get_counter("delivered") for feed in feeds)
