"""Sends a backlog and live traffic through the pipeline, and audits what arrives."""

import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import click
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from exporter.cli.demo.deployment import DemoDeployment, open_deployment
from exporter.cli.rendering.console import print_notice, stderr_console
from exporter.emulator import Audit
from exporter.ledger.admin import LedgerAdmin
from exporter.ledger.history import read_histories
from exporter.monitoring.day_report import DayReport, build_day_reports
from exporter.monitoring.models import FeedStatus
from exporter.monitoring.status import read_status
from exporter.time_range import TimeRange, format_timestamp

BACKLOG_SECONDS, BACKLOG_RATE = 3600, 5
LIVE_RATE, LATE_FRACTION, LATE_SECONDS = 200, 0.05, 4
BLOB_SOURCE, BLOB_RATE, DUPLICATE_FRACTION = "m365_exchange", 2, 0.05
TIMEOUT_SECONDS = 60
"""For the worker to start, and again for it to finish after the live traffic."""
POLL_SECONDS = 0.1

# Intervals are seconds instead of minutes, and the emulator enforces no quota.
SETTINGS = {
    "sources": f"signins,{BLOB_SOURCE}",
    "timelag": "1s",
    "streams": "2",
    "stream_frame": "1s",
    "rereads": "2s,5s",
    "rate_limit": "off",
    "max_queue_length": "off",
    "consumer_timeout": "off",
}


class DemoResult(NamedTuple):
    audit: Audit
    arrived_count: int
    duplicate_count: int
    paths: list[Path]
    """The files that were written, relative to the output's directory."""
    day_reports: list[DayReport]


def run_demo(live_seconds: int) -> DemoResult:
    with open_deployment() as deployment:
        emulator = deployment.emulator
        print_notice(
            f"Started a Graph emulator at {emulator.api_url} and Redis at {deployment.redis_url}"
        )
        now = int(time.time())
        backlog_range = TimeRange(now - BACKLOG_SECONDS, now)
        emulator.add_traffic(*backlog_range, BACKLOG_RATE)
        emulator.add_traffic(
            *backlog_range, BLOB_RATE, source=BLOB_SOURCE, duplicate_fraction=DUPLICATE_FRACTION
        )
        deployment.start_celery(SETTINGS | {"start_from": format_timestamp(backlog_range.start)})

        live_start = _wait_for_celery(deployment) + 1
        print_notice(f"Started a Celery worker and beat, writing to {deployment.output_directory}")
        live_range = TimeRange(live_start, live_start + live_seconds)
        emulator.add_traffic(
            *live_range, LIVE_RATE, late_fraction=LATE_FRACTION, late_seconds=LATE_SECONDS, seed=1
        )
        feeds = _wait_until_final(deployment, backlog_range, live_range)

        paths = sorted(deployment.output_directory.rglob("*.ndjson"))
        time_range = TimeRange(backlog_range.start, live_range.stop)
        histories = read_histories(
            deployment.scripts, [feed.config.id for feed in feeds], time_range
        )
        audit, arrived_count = Audit(), 0
        day_reports: list[DayReport] = []
        for feed in feeds:
            source = feed.config.source_name
            contents = [path.read_bytes() for path in paths if path.parts[-3] == source]
            records = [line for content in contents for line in content.splitlines()]
            audit = _add_audits(audit, emulator.audit_records(records, source=source))
            arrived_count += len(records)
            day_reports += build_day_reports(feed, histories[feed.config.id], time_range)
        deployment.raise_if_stopped()
    return DemoResult(
        audit,
        arrived_count,
        _sum_counters(feeds, "duplicates"),
        [path.relative_to(deployment.output_directory) for path in paths],
        day_reports,
    )


def _add_audits(first: Audit, second: Audit) -> Audit:
    names = "expected", "missing", "repeated", "unexpected", "late"
    return replace(first, **{name: getattr(first, name) + getattr(second, name) for name in names})


def _sum_counters(feeds: list[FeedStatus], name: str) -> int:
    return sum(feed.get_counter(name) for feed in feeds)


def _wait_for_celery(deployment: DemoDeployment) -> int:
    """Return the second in which the worker and beat were both running."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while True:
        state, feeds, _ = read_status(deployment.scripts)
        is_forwarding = feeds and all(feed.outputs for feed in feeds)
        if is_forwarding and state.worker_count and state.is_beat_running:
            return state.now
        _wait_for_next_poll(deployment, deadline, "the worker and beat did not start")


def _wait_until_final(
    deployment: DemoDeployment, backlog_range: TimeRange, live_range: TimeRange
) -> list[FeedStatus]:
    """Show progress until the traffic has had its last re-read.

    Later time may stay pending, because the end of the traffic is an abnormal silence.
    """
    deadline = time.monotonic() + live_range.seconds + TIMEOUT_SECONDS
    with Progress(
        TextColumn("{task.description}"),
        BarColumn(24),
        TaskProgressColumn(),
        TextColumn("{task.fields[counts]}"),
        console=stderr_console,
    ) as progress:
        backlog_task = progress.add_task("An hour's backlog", total=BACKLOG_SECONDS, counts="")
        live_task = progress.add_task("Live", total=live_range.seconds, counts="")
        reread_task = progress.add_task("Re-reads", total=live_range.seconds, counts="")
        while not progress.finished:
            feeds = read_status(deployment.scripts).feeds
            for feed in feeds:
                if feed.snapshot.state.silence_start and feed.complete_until >= live_range.stop:
                    # The traffic has ended.
                    LedgerAdmin(deployment.scripts).acknowledge_gaps([feed.config.id])
            reason = max(feed.health.detail for feed in feeds) or "ok"
            _wait_for_next_poll(deployment, deadline, f"the demo did not finish ({reason})")
            late_count = sum(sum(feed.get_labeled_counters("late").values()) for feed in feeds)
            progress.update(
                backlog_task,
                completed=min(_count_read_seconds(feed, backlog_range) for feed in feeds),
            )
            progress.update(
                live_task,
                completed=min(_count_read_seconds(feed, live_range) for feed in feeds),
                counts=f"{_sum_counters(feeds, 'forwarded:files'):,} in files",
            )
            progress.update(
                reread_task,
                completed=max(0, min(feed.final_until for feed in feeds) - live_range.start),
                counts=f"{late_count:,} late, {_sum_counters(feeds, 'duplicates'):,} duplicates",
            )
    return feeds


def _count_read_seconds(feed: FeedStatus, time_range: TimeRange) -> int:
    """Return the seconds of `time_range` that have had their first read."""
    enqueued_range = TimeRange(time_range.start, feed.snapshot.state.watermark)
    return time_range.count_overlap(enqueued_range) - sum(
        time_range.count_overlap(pending.time_range)
        for pending in feed.snapshot.ranges
        if not pending.delay
    )


def _wait_for_next_poll(deployment: DemoDeployment, deadline: float, timeout_message: str) -> None:
    time.sleep(POLL_SECONDS)
    deployment.raise_if_stopped()
    deployment.emulator.get_tokens()  # Any call raises if the emulator has exited.
    if time.monotonic() > deadline:
        raise click.ClickException(f"{timeout_message} in time; the machine may be overloaded")
