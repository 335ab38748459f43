"""Counts what a source has now, and compares that with what its feed has delivered.

The workers read the time through a temporary feed that discards the records. It shares the quota of
its live feed at the priority of a backfill.
"""

import secrets
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import click
from msgspec.structs import replace

from exporter.cli.failure_detector import FailureDetector
from exporter.cli.ledger_poller import LedgerPoller
from exporter.cli.read_waiter import POLL_SECONDS, find_blocker
from exporter.cli.rendering.progress import create_progress_bar
from exporter.cli.rendering.text import format_count
from exporter.ledger.admin import LedgerAdmin
from exporter.ledger.history import HOUR_SECONDS, FeedHistory, read_histories
from exporter.ledger.models import FeedConfig, QueueConfig
from exporter.ledger.scripts import ScriptRunner
from exporter.monitoring.day_report import get_arrival_range
from exporter.monitoring.models import FeedStatus
from exporter.monitoring.status import read_status
from exporter.time_range import DAY_SECONDS, TimeRange


class Difference(NamedTuple):
    """Adjacent hours of one day, each with more records at the source than were delivered."""

    time_range: TimeRange
    missing_count: int


@dataclass
class Verification:
    feed: FeedStatus
    """The live feed before the read."""
    history: FeedHistory
    """Its counts before the read."""
    time_range: TimeRange
    """The time whose counts are compared. It may be empty."""
    source_history: FeedHistory | None = None
    """Set once the read is complete."""
    error: str | None = None
    differences: list[Difference] = field(default_factory=list)

    def get_source_count(self, day: TimeRange) -> int | None:
        if self.source_history and day.count_overlap(self.time_range):
            return self.source_history.get_day_count(day.start)
        return None


def verify_feeds(
    scripts: ScriptRunner, feeds: Sequence[FeedStatus], days: TimeRange
) -> dict[str, Verification]:
    """Return the results by feed id. Raises `ClickException` if no worker can read."""
    admin, suffix = LedgerAdmin(scripts), f"@verify-{secrets.token_hex(4)}"
    histories = read_histories(scripts, [feed.config.id for feed in feeds], days)
    results, running = {}, {}
    try:
        for feed in feeds:
            start = max(days.start, feed.start_time)
            stop = get_arrival_range(feed.config, days).stop
            stop = min(stop, feed.snapshot.oldest_live_unread or feed.snapshot.state.watermark)
            result = Verification(feed, histories[feed.config.id], TimeRange(start, start))
            results[feed.config.id] = result
            if not feed.snapshot.is_active:
                result.error = "no running worker has this feed in its settings"
            elif start < stop:
                config = _build_verification_config(feed.config, suffix)
                added_seconds, expired_seconds = admin.start_replay_copy(
                    config, TimeRange(start, stop)
                )
                start += expired_seconds
                stop = min(start + added_seconds, max(start, days.stop))
                result.time_range = TimeRange(start, stop)
                if added_seconds:
                    running[config.id] = result
        _wait_for_reads(scripts, dict(running))
    finally:
        admin.delete_replay_copies(list(running))
    return results


def _build_verification_config(config: FeedConfig, suffix: str) -> FeedConfig:
    return replace(
        config,
        id=config.id + suffix,
        name=f"{config.name} (verification)",
        queue=QueueConfig(type="discard", key=config.queue.key + suffix),
        read_delays=(0,),
    )


def _wait_for_reads(scripts: ScriptRunner, running: dict[str, Verification]) -> None:
    """Complete each result as soon as its temporary feed ends, because that feed then expires."""
    detector, poller, record_counts = FailureDetector(), LedgerPoller(), {}
    total_seconds = sum(result.time_range.seconds for result in running.values())
    with create_progress_bar() as progress:
        task_id = progress.add_task("", total=total_seconds)
        while running:
            time.sleep(POLL_SECONDS)
            status = poller.read_with_retry(lambda: read_status(scripts, include_finished=True))
            feeds = {feed.config.id: feed for feed in status.feeds}
            for copy_id, result in list(running.items()):
                copy, feed = feeds.get(copy_id), feeds.get(result.feed.config.id)
                if not copy or not feed:
                    result.error = "its ledger was deleted; run the command again"
                elif not copy.snapshot.range_count:
                    poller.read_with_retry(
                        partial(_complete_verification, scripts, result, feed, copy)
                    )
                else:
                    result.error = detector.find_lasting_error(copy)
                record_counts[copy_id] = copy.get_counter("delivered") if copy else 0
                if result.error or result.source_history:
                    del running[copy_id]

            copies = [feeds[copy_id] for copy_id in running]
            blocker = find_blocker(status.deployment, copies) if copies else None
            if blocker := poller.find_lasting_blocker(blocker):
                raise click.ClickException(f"cannot verify: {blocker.partition(';')[0]}")
            pending_seconds = sum(copy.get_counter("pending:backlog") for copy in copies)
            description = f"{format_count(sum(record_counts.values()), 'record')} read again"
            progress.update(
                task_id, completed=max(0, total_seconds - pending_seconds), description=description
            )


def _complete_verification(
    scripts: ScriptRunner, result: Verification, feed: FeedStatus, copy: FeedStatus
) -> None:
    histories = read_histories(scripts, [feed.config.id, copy.config.id], result.time_range)
    result.source_history = histories[copy.config.id]
    for hour in _find_differences(result, feed, histories[feed.config.id]):
        start = hour.time_range.start
        is_adjacent = result.differences and result.differences[-1].time_range.stop == start
        if is_adjacent and start % DAY_SECONDS:
            (start, _), missing_count = result.differences.pop()
            hour = Difference(
                TimeRange(start, hour.time_range.stop), missing_count + hour.missing_count
            )
        result.differences.append(hour)


def _find_differences(
    result: Verification, feed: FeedStatus, history: FeedHistory
) -> Iterator[Difference]:
    """Compare by hour. The source has only a record's last version, so a surplus is no error."""
    assert result.source_history
    start, stop = result.time_range
    if start == stop:
        return
    for hour_start in range(start - start % HOUR_SECONDS, stop, HOUR_SECONDS):
        # A replay corrects the count of an hour only if it covers all of its records.
        hour = TimeRange(max(hour_start, feed.start_time), hour_start + HOUR_SECONDS)
        if hour.count_overlap(history.uncounted_range):
            continue
        delivered_count = history.get_hour_count(hour_start)
        if hour.stop > stop and result.feed.complete_until >= stop:
            # Live records from after `stop` have joined this hour, and would hide a difference.
            late_count = _count_late_records(feed) - _count_late_records(result.feed)
            initial_count = result.history.get_hour_count(hour_start)
            delivered_count = min(delivered_count, initial_count + late_count)
        missing_count = result.source_history.get_hour_count(hour_start) - delivered_count
        if missing_count > 0:
            yield Difference(hour, missing_count)


def _count_late_records(feed: FeedStatus) -> int:
    return sum(feed.get_labeled_counters("late").values())
