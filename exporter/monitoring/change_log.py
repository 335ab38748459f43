"""Logs one line when a feed starts or stops needing attention, and one for each gap."""

import logging
from collections import defaultdict

from exporter.monitoring.models import Cause, DeploymentState, DeploymentStatus, FeedStatus
from exporter.pipeline.recovery import format_feed_names

RECENT_GAP_SECONDS = 3600
"""An acknowledged gap that is older than this is not logged again by a new worker."""
LEASE_EXPIRY_ERROR_PREFIX = "the lease of a slice keeps expiring"
"""Starts the error that lua/claim_slices.lua records. No task nacks it, so no task logs it."""

log = logging.getLogger(__name__)


class ChangeLog:
    def __init__(self) -> None:
        self._causes: dict[str, Cause | None] = {}
        self._known_gaps: dict[str, set[tuple[int, str]]] = {}
        self._output_causes: dict[tuple[str, str], Cause | None] = {}
        self._lost_worker_count = 0

    def log_changes(self, status: DeploymentStatus) -> None:
        if status.deployment.redis_error:  # The command that Redis refused has logged it.
            return
        self._log_lost_workers(status.deployment)
        names_by_message = defaultdict(list)
        for feed in status.feeds:
            if message := self._describe_change(feed):
                names_by_message[message].append(feed.config.name)
            for detail in self._list_new_output_details(feed) - {message}:
                names_by_message[detail].append(feed.config.name)
            self._log_new_gaps(feed)
        for message, names in names_by_message.items():
            log.warning("%s: %s", format_feed_names(names), message)

    def _log_lost_workers(self, deployment: DeploymentState) -> None:
        """If the loss leaves a task queue unserved, the feeds' own line reports it."""
        is_new_loss = deployment.lost_worker_count > self._lost_worker_count
        self._lost_worker_count = deployment.lost_worker_count
        if is_new_loss and not deployment.unserved_queues:
            log.warning(
                "A worker has stopped without a shutdown; check its log and its memory limit. "
                "The other workers read its slices. No records are lost."
            )

    def _describe_change(self, feed: FeedStatus) -> str | None:
        cause = feed.health.cause if feed.health.needs_attention else None
        if cause == self._causes.get(feed.config.id):
            return None
        self._causes[feed.config.id] = cause
        is_nack = cause == "read_error" and not feed.health.detail.startswith(
            LEASE_EXPIRY_ERROR_PREFIX
        )
        if feed.health.cause == "unconfigured":  # Its error has ended, but it does not work again.
            return None
        if is_nack or cause in {"gap", "ledger_damaged"}:
            # The failed task, `_log_new_gaps` or the repair logs these.
            return None
        return feed.health.detail if cause else "works again"

    def _list_new_output_details(self, feed: FeedStatus) -> set[str]:
        """The feed's own cause shows only one output, or none while another cause comes first."""
        details = set()
        for name, _, health in feed.outputs:
            # The feed's own line reports a missing worker.
            is_reported = health.needs_attention and health.cause != "output_unserved"
            cause = health.cause if is_reported else None
            if cause and cause != self._output_causes.get((feed.config.id, name)):
                details.add(health.detail)
            self._output_causes[feed.config.id, name] = cause
        return details

    def _log_new_gaps(self, feed: FeedStatus) -> None:
        known_gaps = self._known_gaps.get(feed.config.id, set())
        self._known_gaps[feed.config.id] = {(gap.start, gap.reason) for gap in feed.gaps}
        for gap in feed.gaps:
            is_recent = feed.now - (gap.recorded_at or 0) < RECENT_GAP_SECONDS
            if (gap.start, gap.reason) not in known_gaps and (is_recent or not gap.is_acknowledged):
                log.warning(
                    "%s %s: recorded as a gap (%s); see `graph-exporter status`",
                    *(feed.config.name, gap.time_range, gap.reason),
                )
