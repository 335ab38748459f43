"""Maps the ledger's models to the documented keys and values of `--json`.

Some keys, such as `origin`, `owed_seconds` and `lane`, differ from the terms in the code.
"""

from collections.abc import Iterable, Mapping

from exporter.ledger.models import FeedConfig, Gap, LeaseState, PendingRange
from exporter.monitoring.models import (
    PRIORITY_CLASS_LABELS,
    DeploymentStatus,
    FeedStatus,
    OutputStatus,
)
from exporter.monitoring.retry_time import get_feed_retry_at, get_output_retry_at
from exporter.time_range import TimeRange, format_timestamp

type Document = dict[str, object]


def serialize_feed_name(config: FeedConfig) -> Document:
    return {"tenant": config.tenant_name, "source": config.source_name}


def serialize_time_range(time_range: TimeRange) -> Document:
    return {"since": format_timestamp(time_range.start), "until": format_timestamp(time_range.stop)}


def serialize_setting(value: object, value_source: str) -> Document:
    return {"value": value, "origin": value_source}


def serialize_status(status: DeploymentStatus) -> Document:
    deployment = status.deployment
    return {
        "now": format_timestamp(deployment.now),
        "workers": deployment.worker_count,
        "lost_workers": deployment.lost_worker_count,
        "unserved_queues": deployment.unserved_queues,
        "beat": deployment.is_beat_running,
        "redis_error": deployment.redis_error,
        "config_errors": deployment.config_errors,
        "restart_settings": deployment.restart_settings,
        "unreadable_feeds": status.unreadable_feed_ids,
        "feeds": [_serialize_feed(feed) for feed in status.feeds],
    }


def serialize_slice(config: FeedConfig, pending_range: PendingRange) -> Document:
    return serialize_feed_name(config) | {
        "id": format_timestamp(pending_range.start),
        "until": format_timestamp(pending_range.stop),
        "seconds": pending_range.time_range.seconds,
        "lane": PRIORITY_CLASS_LABELS[pending_range.priority_class],
        "reread_delay": pending_range.delay or None,
        "due_at": format_timestamp(pending_range.due_at_ms // 1000),
        "deliveries": pending_range.attempt_count,
        "nacks": pending_range.failure_count,
        "lease": pending_range.lease and _serialize_lease(pending_range.lease),
        "last_error": pending_range.error,
    }


def serialize_backfill(
    time_range: TimeRange, feeds: Iterable[tuple[FeedStatus, int]], *, is_finished: bool
) -> Document:
    """`feeds` holds `(feed, added_seconds)` pairs."""
    rows = [
        serialize_feed_name(feed.config)
        | {"added_seconds": added_seconds, "origin": format_timestamp(feed.start_time)}
        for feed, added_seconds in feeds
    ]
    return serialize_time_range(time_range) | {"finished": is_finished, "feeds": rows}


def serialize_replay(
    time_range: TimeRange, results: Mapping[FeedConfig, tuple[int, int]], *, is_finished: bool
) -> Document:
    """`results` maps each feed to `(added_seconds, expired_seconds)`."""
    rows = [
        serialize_feed_name(config)
        | {"key": config.queue.key, "added_seconds": added, "expired_seconds": expired}
        for config, (added, expired) in results.items()
    ]
    return serialize_time_range(time_range) | {"finished": is_finished, "feeds": rows}


def _serialize_feed(feed: FeedStatus) -> Document:
    late_counts = feed.get_labeled_counters("late")
    return serialize_feed_name(feed.config) | {
        "key": feed.config.queue.key,
        "temporary": feed.snapshot.state.is_replay_copy,
        "state": feed.health.state,
        "cause": feed.health.cause,
        "detail": feed.health.detail,
        "needs_attention": feed.health.needs_attention,
        "origin": format_timestamp(feed.start_time),
        "complete_until": format_timestamp(feed.complete_until),
        "final_until": format_timestamp(feed.final_until),
        "lag_seconds": feed.lag_seconds,
        "live_lag_seconds": feed.live_lag_seconds,
        "reread_lag_seconds": feed.reread_lag_seconds,
        "consumer_lag_seconds": feed.consumer_lag_seconds,
        "last_record_at": _format_optional_time(feed.get_counter("newest_record_at")),
        "delivered": feed.get_counter("delivered"),
        "late": sum(late_counts.values()),
        "late_by_delay": late_counts,
        "duplicates": feed.get_counter("duplicates"),
        "queue_length": feed.snapshot.queue.length,
        "slices": feed.snapshot.range_count,
        "in_flight": feed.snapshot.lease_count,
        "owed_seconds": feed.pending_seconds_by_label,
        "quota_share": round(feed.quota_share, 3),
        "gaps": [serialize_gap(gap) for gap in feed.gaps],
        "last_error": feed.last_error,
        "retry_at": _format_optional_time(get_feed_retry_at(feed)),
        "outputs": [_serialize_output(output, feed.now) for output in feed.outputs],
    }


def _serialize_output(output: OutputStatus, now: int) -> Document:
    return {
        "name": output.name,
        "state": output.health.state,
        "cause": output.health.cause,
        "pending_count": output.state.pending_count,
        "lag_seconds": output.state.lag_seconds,
        "dead_letter_count": output.state.dead_letter_count,
        "last_error": output.state.error,
        "retry_at": _format_optional_time(get_output_retry_at(output, now)),
    }


def serialize_gap(gap: Gap) -> Document:
    return serialize_time_range(gap.time_range) | {
        "reason": gap.reason,
        "recorded_at": _format_optional_time(gap.recorded_at),
        "acknowledged": gap.is_acknowledged,
    }


def _serialize_lease(lease: LeaseState) -> Document:
    return {
        "holder": lease.worker_id,
        "claimed_at": format_timestamp(lease.claimed_at_ms // 1000),
        "expires_at": format_timestamp(lease.expires_at_ms // 1000),
        "pages": lease.page_count,
        "records": lease.record_count,
    }


def _format_optional_time(epoch_seconds: int | None) -> str | None:
    return format_timestamp(epoch_seconds) if epoch_seconds else None
