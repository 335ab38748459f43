"""Estimates how much of its rate limits a deployment needs to keep up. No I/O."""

from collections import defaultdict
from collections.abc import Sequence

from exporter.ledger.models import FeedSnapshot, FeedState

USABLE_QUOTA = 0.975
"""The rate limiter's share of a documented limit."""
LIVE_PAGE_FILL, REREAD_PAGE_FILL = 0.88, 0.97
"""The share of a page that holds a slice's records, after its padding and its last page."""
REREAD_BATCH_SHARE = 0.2
"""A re-read covers this share of its delay; see REREAD_DELAY_FACTOR in lua/shared/ranges.lua."""


def estimate_request_rate(state: FeedState) -> float:
    """Return the requests per second of a feed's live reads and last re-reads.

    An empty slice costs a request too. Intermediate re-reads only use the quota that is left.
    """
    config, volume = state.config, state.volume
    if config.max_arrival_delay_seconds:  # A re-read skips the pages that have a receipt.
        measured = state.request_volume
        return measured.record_count / measured.seconds if measured else 1 / config.period
    page_rate = volume.record_count / volume.seconds / config.page_size if volume.seconds else 0
    request_rate = max(page_rate / LIVE_PAGE_FILL, 1 / config.period)
    if last_delay := config.read_delays[-1]:
        batch_seconds = max(REREAD_BATCH_SHARE * last_delay, config.period)
        request_rate += max(page_rate / REREAD_PAGE_FILL, 1 / batch_seconds)
    return request_rate


def compute_quota_shares(feeds: Sequence[FeedSnapshot]) -> dict[str, float]:
    """Return by feed id the demand on its most loaded bucket, where 1 is the bucket's limit."""
    bucket_shares: dict[str, float] = defaultdict(float)
    for feed in feeds:
        if feed.is_active and not feed.state.is_paused and not feed.state.is_replay_copy:
            request_rate = estimate_request_rate(feed.state) / USABLE_QUOTA
            for bucket in feed.state.config.buckets:
                bucket_shares[bucket.id] += (
                    request_rate * bucket.window_seconds / bucket.request_count
                )
    return {
        feed.state.config.id: max(bucket_shares[bucket.id] for bucket in feed.state.config.buckets)
        for feed in feeds
    }
