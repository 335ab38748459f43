"""Runs or resumes an export. gevent must have patched the standard library before this."""

import logging
import shutil
import time
from collections.abc import Sequence
from pathlib import Path

import click
from msgspec.structs import replace

from exporter.celery.background import BackgroundWorker
from exporter.cli.export.manifest import (
    ExportRequest,
    Manifest,
    ManifestFeed,
    build_request,
    list_files,
    read_manifest,
    write_manifest,
)
from exporter.cli.export.monitor import ExportMonitor
from exporter.cli.export.settings import STATE_DIRECTORY_NAME
from exporter.cli.ledger_session import connect_ledger
from exporter.cli.options import resolve_time_range
from exporter.cli.rendering.console import print_notice
from exporter.cli.rendering.json_documents import serialize_gap
from exporter.cli.state_directory import open_state_directory
from exporter.ledger.admin import LedgerAdmin
from exporter.ledger.models import FeedConfig
from exporter.ledger.scripts import ScriptRunner
from exporter.monitoring.models import FeedStatus
from exporter.pipeline.feeds import MIN_TIMELAG, build_feeds
from exporter.settings import Settings
from exporter.settings.flags import UsageFailure
from exporter.settings.parsers import TimeSpec
from exporter.time_range import TimeRange, format_duration, format_timestamp

MAX_STARTUP_EXPIRY_SECONDS = 600
"""With `--since 30d`, the first seconds leave a retention of 30 days before any request is sent.

This also covers a source's `retention_margin_seconds`.
"""


def run_export(
    settings: Settings, directory: Path, since: TimeSpec, until: TimeSpec | None
) -> Manifest:
    """Return the manifest as written. `settings` is from `load_export_settings`."""
    configs = [feed.config for feed in build_feeds(settings)]
    request, state_directory = (
        build_request(since, until, settings),
        directory / STATE_DIRECTORY_NAME,
    )
    manifest = read_manifest(directory, request)
    if manifest and manifest.complete:
        shutil.rmtree(state_directory, ignore_errors=True)  # It may have been killed before that.
        return _validate_complete_export(directory, manifest)
    if not manifest:
        time_range = _resolve_time_range(since, until, settings)
        _refuse_existing_files(directory, configs)

    directory.mkdir(parents=True, exist_ok=True)
    with open_state_directory(settings, f"another export is writing to {directory}"):
        # Before this process had the lock, another one may have written the manifest.
        if manifest := read_manifest(directory, request) or manifest:
            print_notice(f"Resuming the export from {manifest.since} until {manifest.until}.")
        else:
            with connect_ledger(settings) as scripts:
                scripts.redis.flushdb()  # `rm DIR/*` leaves the state of an earlier export.
            manifest = _build_initial_manifest(request, time_range, configs)
            write_manifest(directory, manifest)
        if not manifest.complete:
            manifest = _export_feeds(settings, directory, manifest, configs)
            write_manifest(directory, manifest)
    if manifest.complete:
        shutil.rmtree(state_directory, ignore_errors=True)
    return manifest


def _resolve_time_range(since: TimeSpec, until: TimeSpec | None, settings: Settings) -> TimeRange:
    now, timelag = int(time.time()), max(settings.timelag, MIN_TIMELAG)
    if not until and now - timelag <= since.resolve_time(now) < now:
        raise UsageFailure(f"--since must be more than timelag ({timelag} s) in the past")
    time_range = resolve_time_range(since, until or TimeSpec(timelag, is_relative=True), now)
    if time_range.stop > now:
        raise UsageFailure(f"--until must not be in the future; it is {format_timestamp(now)}")
    if time_range.stop > now - timelag:
        print_notice(
            f"The source may not have the records of the last {format_duration(timelag)} yet."
        )
    return time_range


def _build_initial_manifest(
    request: ExportRequest, time_range: TimeRange, configs: Sequence[FeedConfig]
) -> Manifest:
    since, until = map(format_timestamp, time_range)
    feeds = [ManifestFeed(config.tenant_name, config.source_name) for config in configs]
    return Manifest(since, until, False, request, feeds)


def _refuse_existing_files(directory: Path, new_configs: Sequence[FeedConfig]) -> None:
    """A feed without a ledger would write its records a second time."""
    for config in new_configs:
        if list_files(directory, config.tenant_name, config.source_name):
            raise UsageFailure(
                f"{directory} has files of {config.name}, but not the state with which to resume "
                "their export; choose another --output-dir"
            )


def _validate_complete_export(directory: Path, manifest: Manifest) -> Manifest:
    for feed in manifest.feeds:
        if list_files(directory, feed.tenant, feed.source) != feed.files:
            raise click.ClickException(
                f"the files of {feed.tenant}/{feed.source} in {directory} differ from the "
                "manifest; export again to another --output-dir"
            )
    print_notice("This export was complete already. Its files match the manifest.")
    return manifest


def _export_feeds(
    settings: Settings, directory: Path, manifest: Manifest, configs: Sequence[FeedConfig]
) -> Manifest:
    with connect_ledger(settings) as scripts:
        _prepare_feeds(scripts, directory, configs, manifest.time_range)
        monitor = ExportMonitor(scripts, [config.id for config in configs])
        logging.disable()  # The monitor reports the errors, from the ledger.
        with BackgroundWorker(settings) as worker:
            feeds = monitor.wait_for_feeds(worker, manifest.time_range)
    described_feeds = [
        _describe_feed(directory, manifest, feed, monitor.errors.get(feed.config.id))
        for feed in feeds
    ]
    is_complete = all(feed.complete for feed in described_feeds)
    return replace(manifest, complete=is_complete, feeds=described_feeds)


def _prepare_feeds(
    scripts: ScriptRunner, directory: Path, configs: Sequence[FeedConfig], time_range: TimeRange
) -> None:
    admin, existing_ids = LedgerAdmin(scripts), scripts.list_feed_ids()
    new_configs = [config for config in configs if config.id not in existing_ids]
    _refuse_existing_files(directory, new_configs)
    for config in new_configs:
        admin.create_bounded_feed(config, time_range)
    admin.set_paused(existing_ids, is_paused=False)  # The last attempt may have given up on some.


def _describe_feed(
    directory: Path, manifest: Manifest, feed: FeedStatus, error: str | None
) -> ManifestFeed:
    config, gaps, covered_since = feed.config, feed.gaps, feed.start_time
    since = manifest.time_range.start
    is_since_relative = manifest.request.since != manifest.since
    max_stop = since + MAX_STARTUP_EXPIRY_SECONDS
    if is_since_relative and gaps and gaps[0].reason == "expired" and gaps[0].stop <= max_stop:
        covered_since = max(covered_since, gaps.pop(0).stop)
    files = list_files(directory, config.tenant_name, config.source_name)
    record_count = sum(file.record_count for file in files)
    if not error and record_count != (delivered_count := feed.get_counter("delivered")):
        error = (
            f"its files hold {record_count:,} of {delivered_count:,} records, so files were "
            "deleted or added; export again to another --output-dir"
        )
    return ManifestFeed(
        config.tenant_name,
        config.source_name,
        record_count,
        complete=not error and not gaps,
        error=error,
        covered_since=format_timestamp(covered_since) if covered_since > since else None,
        gaps=[serialize_gap(gap) for gap in gaps],
        files=files,
    )
