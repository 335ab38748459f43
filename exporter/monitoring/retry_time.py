"""Derives when a failing feed or output is next tried. No I/O.

A result equal to `now` means that the attempt is due or in flight.
"""

import math

from exporter.ledger.models import FeedSnapshot
from exporter.monitoring.models import FeedStatus, OutputStatus


def get_feed_retry_at(feed: FeedStatus) -> int | None:
    """Return the epoch second, or None if the feed's cause is not a failed request."""
    if feed.health.cause in {"read_error", "throttled"}:
        return _round_up(_get_read_retry_at_ms(feed.snapshot), feed.now)
    causes = (output for output in feed.outputs if output.health == feed.health)
    return next((get_output_retry_at(output, feed.now) for output in causes), None)


def get_output_retry_at(output: OutputStatus, now: int) -> int | None:
    """Return the epoch second, or None if the output's cause is not a failed request."""
    if output.health.cause != "output_error":
        return None
    return _round_up(output.state.retry_at_ms or 0, now)


def _get_read_retry_at_ms(snapshot: FeedSnapshot) -> float:
    """A read waits for the feed's back-off, its slice's back-off, and the tenant's Retry-After."""
    failed_ranges = [pending for pending in snapshot.ranges if pending.error]
    slice_retry_at_ms = min((pending.retry_at_ms for pending in failed_ranges), default=0)
    return max(snapshot.state.retry_at_ms, slice_retry_at_ms, snapshot.bucket_paused_until_ms)


def _round_up(time_ms: float, now: int) -> int:
    return max(now, math.ceil(time_ms / 1000))
