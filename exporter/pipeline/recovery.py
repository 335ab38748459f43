"""Keeps the ledger's feeds in line with a worker's settings, and restores what Redis has lost."""

import logging
from collections.abc import Collection, Iterable
from contextlib import suppress

import msgspec
from redis import OutOfMemoryError

from exporter.ledger.admin import LedgerAdmin
from exporter.ledger.models import FeedSummary
from exporter.ledger.registry import Registration
from exporter.pipeline.feeds import Feed
from exporter.pipeline.overrides import override_config
from exporter.pipeline.resume_point import ResumePoint
from exporter.pipeline.runtime import Runtime
from exporter.time_range import format_timestamp

REPAIR_MESSAGES = {
    "migrated": "the ledger was migrated from format 1",
    "rebuilt": "a key of the ledger was deleted or overwritten. The ledger is rebuilt",
    "rewound": "Redis's clock has gone back. The ledger is rewound; no records are lost",
    "absent": "the ledger's state was unreadable, and is deleted",
}
DATA_LOSS_HINT = (
    ". If this is not the first start, Redis has lost its data: records may repeat, and unconsumed "
    "ones from before that time are gone unless you run `graph-exporter backfill`"
)
MAX_NAMED_FEEDS = 3

log = logging.getLogger(__name__)


class FeedMonitor:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._feeds: dict[str, Feed] = {}
        self._resume_points: dict[str, ResumePoint] = {}
        self._is_reloaded = False
        self.summaries: dict[str, FeedSummary] = {}
        """By id, every feed of the ledger at the last `sync_feeds`."""

    def apply_runtime(self, runtime: Runtime) -> None:
        """Have the next `sync_feeds` configure every feed from reloaded settings."""
        self._runtime, self._is_reloaded = runtime, True

    def sync_feeds(self) -> None:
        """Repair, create, configure and restore the feeds that need it."""
        runtime = self._runtime
        feeds = runtime.tenant_resolver.apply_aliases()
        new_ids = feeds.keys() - self._feeds.keys()
        if new_ids or self._is_reloaded:
            unaliased_ids = {feed.config.id for feed in runtime.feeds}
            runtime.registry.delete_unused_feeds(unaliased_ids - feeds.keys())
            self._log_aliases([feeds[key] for key in new_ids - unaliased_ids])
        summaries = self._read_summaries({*runtime.scripts.list_feed_ids(), *feeds})

        outdated_ids = [
            feed_id
            for feed_id, feed in feeds.items()
            if feed_id in new_ids
            or self._is_reloaded
            or self._needs_configuring(feed, summaries.get(feed_id))
        ]
        if outdated_ids:
            summaries |= self._configure_feeds([feeds[key] for key in outdated_ids], new_ids)
        self._retry_changed_tenants(feeds, summaries)
        self._feeds, self._is_reloaded = feeds, False
        # After `graph-exporter remove`, a feed that is added again must not count as lost.
        self._resume_points = {
            key: each for key, each in self._resume_points.items() if key in feeds
        }
        self._restore_lost_feeds([summaries[key] for key in feeds if key in summaries])
        if runtime.is_follower:
            self._override_configs(summaries.values())
        self.summaries = summaries

    def unconfigure_feeds(self) -> None:
        """End the leases of the feeds that no running worker has, and let their digests expire."""
        feed_ids = [
            feed_id
            for feed_id, summary in self.summaries.items()
            if not (summary.is_active or summary.is_unconfigured or feed_id in self._feeds)
        ]
        if feed_ids and self._feeds:  # A follower cannot tell them from an outage of the others.
            self._runtime.registry.unconfigure_feeds(feed_ids)
            self.summaries |= self._read_summaries(feed_ids)

    def _log_aliases(self, aliased_feeds: list[Feed]) -> None:
        """Correct the log line about the ledger that was created under a tenant's new spelling."""
        known_names = {feed.config.name for feed in self._feeds.values()}
        if names := [feed.config.name for feed in aliased_feeds if feed.config.name in known_names]:
            log.warning(
                "%s: the tenant has a ledger under another spelling, which continues; the new "
                "ledger is deleted",
                format_feed_names(names),
            )

    def _retry_changed_tenants(self, feeds: dict[str, Feed], ledger_ids: Collection[str]) -> None:
        """End the back-off of the feeds whose credential or endpoint may have been corrected."""
        if feed_ids := [
            feed_id
            for feed_id, old_feed in self._feeds.items()
            if feed_id in feeds
            and feed_id in ledger_ids
            and feeds[feed_id].tenant != old_feed.tenant
        ]:
            with suppress(OutOfMemoryError):  # The back-off then runs its course.
                LedgerAdmin(self._runtime.scripts).retry_ranges(feed_ids)

    def _read_summaries(self, feed_ids: Collection[str]) -> dict[str, FeedSummary]:
        registry = self._runtime.registry
        summaries, damaged_ids = registry.summarize_feeds(feed_ids)
        if damaged_ids:
            results = registry.repair_feeds(damaged_ids)
            for result, message in REPAIR_MESSAGES.items():
                if repaired_ids := [key for key in results if results[key] == result]:
                    log.warning("%s: %s", format_feed_names(repaired_ids), message)
            summaries |= registry.summarize_feeds(damaged_ids)[0]
        return summaries

    def _needs_configuring(self, feed: Feed, summary: FeedSummary | None) -> bool:
        if summary is None or not summary.is_active or summary.is_unconfigured:
            return True
        if summary.config_id == self._runtime.config_id or summary.has_conflict:
            return False
        # Other running workers own the feed. Configuring it records the conflict.
        ours, theirs = feed.config.queue, summary.config.queue
        return (ours.type, ours.key) != (theirs.type, theirs.key)

    def _configure_feeds(
        self, feeds: list[Feed], new_ids: Collection[str]
    ) -> dict[str, FeedSummary]:
        runtime, registrations = self._runtime, []
        now = runtime.scripts.get_time()
        for feed in feeds:
            identity = feed.source_spec.format_1_identity or feed.source_spec.identity
            registration = Registration(feed.config, msgspec.json.encode(identity).decode())
            if resume_point := self._resume_points.get(feed.config.id):
                registration = registration._replace(start_time=resume_point.resume_from)
            else:
                start_time = feed.start_from.resolve_time(now) if feed.start_from else None
                registration = registration._replace(start_time=start_time, start_kind="backfill")
            registrations.append(registration)
        created_ids = runtime.registry.configure_feeds(registrations)
        summaries = self._read_summaries([feed.config.id for feed in feeds])
        if created := [
            summaries[key] for key in created_ids if key in new_ids and key in summaries
        ]:
            log.warning(
                "%s: created a new ledger, which starts at %s%s",
                format_feed_names([summary.config.name for summary in created]),
                format_timestamp(max(summary.start_time for summary in created)),
                "" if self._is_reloaded else DATA_LOSS_HINT,
            )
        return summaries

    def _restore_lost_feeds(self, summaries: Iterable[FeedSummary]) -> None:
        """Another worker may have created a lost feed again, without knowing what this one does."""
        for summary in summaries:
            point = self._resume_points.get(summary.config.id)
            if point and point.summary.generation_id == summary.generation_id:
                point.observe_summary(summary)
                continue
            successor = ResumePoint(summary)
            if point:
                self._runtime.registry.restore_feed(point.summary, point.resume_from)
                successor.inherit_from(point)
                log.warning(
                    "%s: Redis has lost the ledger. Resuming from %s; later records may repeat",
                    summary.config.name,
                    format_timestamp(point.resume_from),
                )
            self._resume_points[summary.config.id] = successor

    def _override_configs(self, summaries: Iterable[FeedSummary]) -> None:
        for summary in summaries:
            config = override_config(summary.config, self._runtime.settings)
            if summary.is_active and config != summary.config:
                self._runtime.registry.override_config(config, summary.config_id)


def format_feed_names(names: list[str]) -> str:
    """Name the feeds that one log line is about."""
    other_count = len(names) - MAX_NAMED_FEEDS
    listed = ", ".join(sorted(names)[:MAX_NAMED_FEEDS])
    return f"{listed} and {other_count} more" if other_count > 0 else listed
